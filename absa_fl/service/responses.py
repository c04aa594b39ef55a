"""The JSON of responses, for the OpenAPI description.

Results are written by their own `to_json`, as on the command line. A test holds these models to it.
"""

from typing import Literal

from pydantic import BaseModel, ConfigDict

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
