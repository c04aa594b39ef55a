"""The JSON of requests, and the wording of their faults."""

import codecs
from typing import Annotated, Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import models_json_schema
from pydantic_core import ErrorDetails

from absa_fl.data.reviews import Review
from absa_fl.data.rows import MAX_TEXT_CHARACTERS, Row, cell
from absa_fl.service.limits import MAX_ASPECT_CHARACTERS, MAX_ITEMS, Refusal
from absa_fl.service.middleware import NEED_THE_TOKEN

# MERGED absa_fl.service.requests:
# (the docstring above is this part's)

_FAULTS_SHOWN, _KEY_SHOWN = 10, 40
_EXAMPLE = "The soup was lovely but the waiter was rude."

Text = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS, examples=[_EXAMPLE])]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Input(_Strict):
    """A text, and the aspect to judge in it."""

    text: Text
    aspect: str = Field(max_length=MAX_ASPECT_CHARACTERS, examples=["soup"])
    start: int | None = Field(default=None, ge=0, le=MAX_TEXT_CHARACTERS)
    """The aspect's offset in code points, to choose among several occurrences."""


class PredictRequest(_Strict):
    inputs: list[Input] = Field(max_length=MAX_ITEMS)

    def items(self) -> list[Row]:
        return [
            Row(place, one.text, one.aspect, start=cell(one.start))
            for place, one in enumerate(self.inputs, start=1)
        ]


class ExtractRequest(_Strict):
    texts: list[Text] = Field(max_length=MAX_ITEMS)

    def items(self) -> list[Review]:
        return [Review(Row(place, text)) for place, text in enumerate(self.texts, start=1)]


AnyRequest = PredictRequest | ExtractRequest

_FORMS = {
    PredictRequest: '{"inputs": [{"text": "...", "aspect": "..."}]}',
    ExtractRequest: '{"texts": ["..."]}',
}


def parse(body: bytes, kind: type[AnyRequest]) -> AnyRequest:
    """Read a request's `body`, or refuse it with the place and the cause of each fault.

    Unlike Python's own parser, pydantic's rejects deep nesting and halves of surrogate pairs.
    """
    try:
        return kind.model_validate_json(body.removeprefix(codecs.BOM_UTF8))
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)
    form = f"Send {_FORMS[kind]}"
    if faults[0]["type"] == "json_invalid":
        cause = faults[0]["msg"]
        if "surrogate" in cause or "hex escape" in cause:
            cause += ". A string may have been cut in the middle of an emoji's surrogate pair"
        raise Refusal(400, f"{cause}. {form} in UTF-8.")
    worded = [_worded(fault) for fault in faults[:_FAULTS_SHOWN]]
    if len(faults) > _FAULTS_SHOWN:
        worded.append(f"There are {len(faults) - _FAULTS_SHOWN:,} more faults.")
    if all(fault["type"].endswith("too_long") for fault in faults):
        raise Refusal(413, " ".join(worded))
    raise Refusal(422, " ".join([*worded, f"{form}."]))


def _worded(fault: ErrorDetails) -> str:
    """Word a fault, as in "inputs[2].text: Input should be a valid string."."""
    steps = (f"[{at}]" if isinstance(at, int) else f".{at[:_KEY_SHOWN]}" for at in fault["loc"])
    place = "".join(steps).removeprefix(".") or "The body"
    causes = {
        "extra_forbidden": "There is no such key",
        "too_long": f"A request may have {MAX_ITEMS} items. Divide them among several",
    }
    return f"{place}: {causes.get(fault['type'], fault['msg'])}."


# MERGED absa_fl.service.responses:
# The JSON of responses, for the OpenAPI description.
#
# Results are written by their own `to_json`, as on the command line. A test holds these models to it.

Polarity = Literal["negative", "neutral", "positive"]


class _Described(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Probabilities(_Described):
    """The calibrated probability of each polarity."""

    negative: float
    neutral: float
    positive: float


class _Result(_Described):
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


class Opinion(_Described):
    """Words that give an opinion on an aspect."""

    text: str
    start: int
    end: int


class Aspect(_Described):
    """An aspect that was found. Offsets count code points from 0, and `end` is exclusive."""

    aspect: str
    start: int
    end: int
    confidence: float
    """The model's probability that exactly this span is an aspect."""
    polarity: Polarity
    probabilities: Probabilities
    opinions: list[Opinion]
    sentence: str
    sentence_start: int


class Extraction(_Result):
    """The aspects of one text, from left to right."""

    aspects: list[Aspect]


class PredictResponse(_Described):
    results: list[Prediction]


class ExtractResponse(_Described):
    results: list[Extraction]


class Health(_Described):
    status: Literal["ok"]
    finds_aspects: bool
    """Whether the model can answer /extract."""


class Error(_Described):
    detail: str
    """The cause, and what to do about it."""


# MERGED absa_fl.service.openapi:
# The parts of the OpenAPI description that FastAPI cannot derive.
#
# The routes read their bodies themselves, to bound them, so FastAPI does not see their models.

Responses = dict[int | str, dict[str, Any]]  # As FastAPI takes them.

_REFERENCE = "#/components/schemas/{model}"


def _errors(causes: dict[int, str]) -> Responses:
    return {status: {"model": Error, "description": cause} for status, cause in causes.items()}


REFUSALS = _errors(
    {
        400: "The body is not JSON.",
        401: "The token is missing or wrong.",
        403: "A service without a token was called under another name, or by another site.",
        408: "The body came too slowly.",
        413: "The body, a text, the number of items or the results are too large.",
        415: "The body is not declared as application/json, or is compressed.",
        422: "A key is missing or unknown, or a value has the wrong type.",
        500: "The service failed on this request.",
        503: "The queue is full. Retry-After says when to try again.",
    }
)
CANNOT_FIND = _errors({409: "This model cannot find aspects."})
UNHEALTHY = _errors({503: "The model fails."})


def request_body(kind: type[AnyRequest]) -> dict[str, Any]:
    """Return the `openapi_extra` of a route whose body is of this `kind`."""
    schema = {"$ref": _REFERENCE.format(model=kind.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def complete_openapi(app: FastAPI, has_token: bool) -> None:
    """Add the models of requests, and the token, to the description of a finished `app`."""
    description = app.openapi()
    _, requests = models_json_schema(
        [(PredictRequest, "validation"), (ExtractRequest, "validation")], ref_template=_REFERENCE
    )
    description["components"]["schemas"] |= requests["$defs"]
    if has_token:
        bearer = {"type": "http", "scheme": "bearer"}
        description["components"]["securitySchemes"] = {"token": bearer}
        for path in NEED_THE_TOKEN:
            for operation in description["paths"][path].values():
                operation["security"] = [{"token": []}]
