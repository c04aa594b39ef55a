"""One sentence, one aspect, one polarity."""

from dataclasses import dataclass, field
from typing import Literal

POLARITIES = ("negative", "neutral", "positive")

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
HELD_OUT_SHARE = 0.1  # Of the training examples, for a split that has no file.


@dataclass(frozen=True)
class Mention:
    """`start` is the aspect's offset in `text`, or None when the text does not contain it."""

    text: str
    aspect: str
    start: int | None


@dataclass(frozen=True)
class Example(Mention):
    """`label` indexes `POLARITIES`. `person` is who wrote the text, if a column says so."""

    label: int
    person: str = field(default="", kw_only=True, repr=False)
