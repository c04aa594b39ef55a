"""The JSON of requests and responses, and its OpenAPI description.

The routes read their bodies themselves, to bound them, so FastAPI has to be told their models.
Results are written by their own `to_json`, as on the command line. The response models only
describe that JSON, and a test checks that they agree with it.
"""

import codecs
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, get_args

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, SkipValidation, ValidationError
from pydantic.json_schema import models_json_schema
from pydantic_core import ErrorDetails

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import MOST_CATEGORIES, Categories, read_categories
from absa_fl.data.rows import MAX_TEXT_CHARACTERS, Row, cell
from absa_fl.inference.summary import AspectSummary
from absa_fl.service.access import PATHS_WITH_TOKEN
from absa_fl.service.limits import (
    MAX_ASPECT_CHARACTERS,
    MAX_ITEMS,
    MAX_LIST_CHARACTERS,
    MAX_SPELLINGS,
    Refusal,
)
from absa_fl.service.mentions import NamedAspects

REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "A service without a token was called under another name, or by another site.",
    408: "The body came too slowly.",
    413: "The body, a text, a list or the results are too large.",
    415: "The body is not declared as application/json, or is compressed.",
    422: "A key is missing or unknown, or a value has the wrong type.",
    500: "The service failed on this request.",
    503: "The queue is full. Retry-After says when to try again.",
}
EXTRACT_REFUSALS = REFUSALS | {409: "This model cannot find aspects, or cannot read categories."}

_FAULTS_SHOWN, _KEY_CHARACTERS_SHOWN = 10, 40
_EXAMPLE = "The soup was lovely but the waiter was rude."
_REFERENCE = "#/components/schemas/{model}"

Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS, examples=[_EXAMPLE])]
AspectName = Annotated[str, Field(max_length=MAX_ASPECT_CHARACTERS, examples=["soup"])]
Polarity = Literal["negative", "neutral", "positive"]


@dataclass(frozen=True, eq=False)
class RequestedList:
    """The categories that one request brings. All of its reviews share this object."""

    categories: Categories

    @cached_property
    def characters(self) -> int:
        """The length of all that the model reads of them, with one more for each text."""
        texts = (text for item in self.categories for text in (*item.wordings(), *item.examples))
        return sum(len(text) + 1 for text in texts)


@dataclass(frozen=True, slots=True)
class Review(Row):
    """A row of /extract. Its type tells it from a row of /predict in a batch."""

    listed: RequestedList | None = None  # None takes the service's own list.


class _Request(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Input(_Request):
    """A text, and the aspect to judge in it."""

    text: Text
    aspect: AspectName
    start: int | None = Field(default=None, ge=0, le=MAX_TEXT_CHARACTERS)
    """The aspect's offset in code points, to choose among several occurrences."""


class PredictRequest(_Request):
    FORM: ClassVar = '{"inputs": [{"text": "...", "aspect": "..."}]}'

    inputs: list[Input] = Field(max_length=MAX_ITEMS)

    def items(self) -> list[Row]:
        return [
            Row(line, item.text, item.aspect, start=cell(item.start))
            for line, item in enumerate(self.inputs, start=1)
        ]


class MentionsRequest(_Request):
    FORM: ClassVar = '{"text": "...", "aspects": ["..."]}'

    text: Text
    aspects: list[AspectName]
    """An aspect may list its other spellings, as in "battery|batteries"."""

    def items(self) -> list[NamedAspects]:
        if sum(aspect.count("|") + 1 for aspect in self.aspects) > MAX_SPELLINGS:
            raise Refusal(
                413, f"aspects: A request may have {MAX_SPELLINGS}, counting each spelling."
            )
        try:
            terms = AspectSummary(self.aspects).terms
        except AbsaError:
            raise Refusal(422, 'aspects: Name at least one, as in ["soup"].') from None
        return [NamedAspects(1, self.text, spellings=tuple(map(tuple, terms.values())))]


class CategoryDetails(_Request):
    """What a category is about."""

    description: str = ""
    synonyms: list[str] = []
    examples: list[str] = []
    """Sentences from reviews that belong to it."""


class ExtractRequest(_Request):
    FORM: ClassVar = '{"texts": ["..."]}'

    texts: list[Text] = Field(max_length=MAX_ITEMS)
    # `read_categories` checks these, as it does for the command line.
    categories: SkipValidation[list[str] | dict[str, str | CategoryDetails] | None] = None
    """Names, or each name with its description. Without it, the service's own list is used."""

    def items(self) -> list[Review]:
        listed = None if self.categories is None else _requested_list(self.categories)
        return [Review(line, text, listed=listed) for line, text in enumerate(self.texts, start=1)]


AnyRequest = PredictRequest | MentionsRequest | ExtractRequest


class _Response(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Probabilities(_Response):
    """The calibrated probability of each polarity."""

    negative: float
    neutral: float
    positive: float


class _Result(_Response):
    line: int
    """The item's place in its request, from 1."""
    row: int
    """The same, from 0."""
    text: str
    skipped: str = ""
    """Only on an item that was not scored: the reason."""


class Prediction(_Result):
    """The polarity of one aspect. It and its probabilities are null if the item was skipped."""

    aspect: str
    start: int | None
    """The offset of the occurrence that was judged, in code points."""
    polarity: Polarity | None
    probabilities: Probabilities | None
    note: str = ""
    """Only on a doubtful result: the reason."""


class Mention(_Response):
    """One mention of a named aspect. Offsets count code points from 0, and `end` is exclusive."""

    aspect: str
    """The aspect's name, whatever its spelling here."""
    start: int | None
    """It and `end` are null for an aspect that has no mention, or that was skipped."""
    end: int | None
    polarity: Polarity | None
    probabilities: Probabilities | None
    skipped: str = ""
    """Only on an aspect that was not scored: the reason."""
    note: str = ""
    """Only on a doubtful result: the reason."""


class Opinion(_Response):
    """A span of an opinion. Offsets count code points from 0, and `end` is exclusive."""

    text: str
    start: int
    end: int


class Aspect(_Response):
    """An aspect that was found. Offsets count code points from 0, and `end` is exclusive."""

    aspect: str
    start: int
    end: int
    confidence: float
    """The model's probability that exactly this span is an aspect."""
    polarity: Polarity
    probabilities: Probabilities
    opinions: list[Opinion]
    """The words that judge it."""
    sentence: str
    sentence_start: int


class WholeOpinion(_Response):
    """An opinion that was found. Its category, its aspect and its words may each be null."""

    polarity: Polarity
    confidence: float
    """That of its aspect, or without one, the probability that its sentence has such an opinion."""
    category: str | None
    aspect: Opinion | None
    words: Opinion | None
    sentence: str
    sentence_start: int


class Extraction(_Result):
    """The named aspects of one text and all its opinions, each from left to right."""

    aspects: list[Aspect]
    opinions: list[WholeOpinion]


class PredictResponse(_Response):
    results: list[Prediction]


class MentionsResponse(_Response):
    results: list[Mention]


class ExtractResponse(_Response):
    results: list[Extraction]


class Health(_Response):
    status: Literal["ok"]
    finds_aspects: bool
    """Whether the model can answer /extract."""


class Error(_Response):
    detail: str
    """The cause, and what to do about it."""


def parse(body: bytes, kind: type[AnyRequest]) -> AnyRequest:
    """Read a request's `body`, or refuse it with the location and the cause of each fault.

    Unlike Python's own parser, pydantic's rejects deep nesting and halves of surrogate pairs.
    """
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
    form = f"Send {kind.FORM}"
    if faults[0]["type"] == "json_invalid":
        cause = faults[0]["msg"]
        if "surrogate" in cause or "hex escape" in cause:
            cause += ". A string may have been cut in the middle of an emoji's surrogate pair"
        raise Refusal(400, f"{cause}. {form} in UTF-8.")
    messages = [_describe_fault(fault) for fault in faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        messages.append(f"There are {len(faults) - _FAULTS_SHOWN:,} more faults.")
    if all(fault["type"].endswith("too_long") for fault in faults):
        raise Refusal(413, " ".join(messages))
    raise Refusal(422, " ".join([*messages, f"{form}."]))


def request_body(kind: type[AnyRequest]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route whose body is of this `kind`."""
    schema = {"$ref": _REFERENCE.format(model=kind.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def error_responses(causes: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` of a route that can fail with these statuses."""
    return {status: {"model": Error, "description": cause} for status, cause in causes.items()}


def complete_openapi(app: FastAPI, has_token: bool) -> None:
    """Add the models of requests, and the token, to the description of a finished `app`."""
    description = app.openapi()
    _, requests = models_json_schema(
        [(kind, "validation") for kind in get_args(AnyRequest)], ref_template=_REFERENCE
    )
    description["components"]["schemas"] |= requests["$defs"]
    if has_token:
        bearer = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": bearer}
        for path in PATHS_WITH_TOKEN:
            for operation in description["paths"][path].values():
                operation["security"] = [{"token": []}]


def _requested_list(given: object) -> RequestedList:
    """Read a request's categories. A string is refused, since it could name a file of this host."""
    if not isinstance(given, list | dict):
        raise Refusal(
            422, 'categories: Send names, as in ["Fees"], or descriptions, as in {"Fees": "..."}.'
        )
    try:
        listed = RequestedList(read_categories(given, "The list of categories"))
    except AbsaError as error:
        raise Refusal(413 if len(given) > MOST_CATEGORIES else 422, str(error)) from None
    if listed.characters > MAX_LIST_CHARACTERS:
        raise Refusal(
            413,
            f"categories: A request's list may have {MAX_LIST_CHARACTERS:,} characters. Send fewer "
            "examples, or give the list to the service with --categories.",
        )
    return listed


def _describe_fault(fault: ErrorDetails) -> str:
    """Describe a fault, as in "inputs[2].text: Input should be a valid string."."""
    steps = (
        f"[{at}]" if isinstance(at, int) else f".{at[:_KEY_CHARACTERS_SHOWN]}"
        for at in fault["loc"]
    )
    location = "".join(steps).removeprefix(".") or "The body"
    causes = {
        "extra_forbidden": "There is no such key",
        "too_long": f"A request may have {MAX_ITEMS} items. Divide them among several",
    }
    return f"{location}: {causes.get(fault['type'], fault['msg'])}."
