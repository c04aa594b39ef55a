"""One sentence, one aspect, one polarity."""

import re
from dataclasses import dataclass
from typing import Literal

POLARITIES = ("negative", "neutral", "positive")

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")


@dataclass(frozen=True)
class Mention:
    """`start` is the aspect's offset in `text`, or None when the text does not contain it."""

    text: str
    aspect: str
    start: int | None


@dataclass(frozen=True)
class Example(Mention):
    """`label` indexes `POLARITIES`."""

    label: int


def find_aspect(text: str, aspect: str) -> int | None:
    """The first whole-word match in any case, else the first inside a word ("battery" in
    "batterylife", or any match in a script without spaces)."""
    literal = re.escape(aspect)
    for pattern in (rf"(?<!\w){literal}(?!\w)", literal):
        if match := re.search(pattern, text, re.IGNORECASE):
            return match.start()
    return None
