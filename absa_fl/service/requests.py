"""The JSON of requests, and the wording of their faults."""

import codecs
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from absa_fl.data.reviews import Review
from absa_fl.data.rows import MAX_TEXT_CHARACTERS, Row, cell
from absa_fl.service.limits import MAX_ASPECT_CHARACTERS, MAX_ITEMS
from absa_fl.service.refusal import Refusal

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
