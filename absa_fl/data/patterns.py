"""Labelled sentences, composed from patterns of which the public reviews have too few.

"The [aspect] used to be {-quality}." gives "The food used to be great.", in which "food" is
negative, and "The servers used to be rude.", in which "servers" is positive.

A `[rival]` is another aspect with the opposite polarity, and a `[mentioned]` one is neutral.
`{+slot}` is a word of the aspect's polarity, and `{-slot}` one of the opposite. Any other `{slot}`
is a word without a polarity, or one that agrees with the aspect in number.
"""

import random
import re
import tomllib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from absa_fl.data.document import POLARITIES, Document, Opinion

PATTERNS = Path(__file__).parent / "patterns.toml"
_DRAWS = 12  # Of each pattern, for each polarity that it can have.
_SLOT = re.compile(r"(\[\w+\]|\{[+-]?\w+\})")
_SINGULAR = {"is": "is", "was": "was", "has": "has", "it": "it", "them": "it"}
_PLURAL = {"is": "are", "was": "were", "has": "have", "it": "they", "them": "them"}

_Polarity = Literal["negative", "positive"]


class _Subject(BaseModel):
    aspects: list[str]
    negative: list[str]
    positive: list[str]


class _Patterns(BaseModel):
    either: list[str]
    negative: list[str]
    positive: list[str]
    words: dict[str, list[str]]
    polar: dict[_Polarity, dict[str, list[str]]]
    subjects: list[_Subject]


def composed_sentences() -> list[Document]:
    """Return the same distinct sentences at every call."""
    known = _Patterns(**tomllib.loads(PATTERNS.read_text(encoding="utf-8")))
    chance = random.Random(0)
    drawn = (
        _compose(pattern, polarity, known, chance)
        for polarity in known.polar
        for pattern in (known.either + getattr(known, polarity)) * _DRAWS
    )
    return list(dict.fromkeys(drawn))


def _compose(
    pattern: str, polarity: _Polarity, known: _Patterns, chance: random.Random
) -> Document:
    opposite: _Polarity = "negative" if polarity == "positive" else "positive"
    subject = chance.choice(known.subjects)
    aspect, *others = chance.sample(subject.aspects, len(subject.aspects))
    fixed = {name: chance.choice(words) for name, words in known.words.items()}
    fixed |= _PLURAL if aspect.endswith("s") else _SINGULAR
    labels = {"[aspect]": polarity, "[rival]": opposite, "[mentioned]": "neutral"}

    def word(slot: str) -> str:
        if slot in fixed:
            return fixed[slot]
        side = polarity if slot[0] == "+" else opposite
        words = known.polar[side]
        quality = words["fine"] + getattr(subject, side)
        return chance.choice((words | {"quality": quality})[slot[1:]])

    text, opinions = "", []
    for part in _SLOT.split(pattern):
        if part in labels:
            label, part = labels[part], aspect if part == "[aspect]" else others.pop()
            opinions.append(Opinion(POLARITIES.index(label), (len(text), len(text) + len(part))))
        elif part.startswith("{"):
            part = word(part[1:-1])
        begins_sentence = not text or text.endswith(". ")
        text += part[:1].upper() + part[1:] if begins_sentence else part
    return Document(text, tuple(opinions), complete=False)  # A slot's words have no marks.
