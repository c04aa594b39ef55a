"""The labelled texts that a run can start from, which belong to no node.

They are public reviews, and sentences that are composed from the patterns in `patterns.toml`.
"""

import random
import re
import tomllib
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import POLARITIES, Document, Opinion
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import SAMPLE, is_present, pinned_files
from absa_fl.data.sentences import document_windows
from absa_fl.data.splits import short_digest

# This file lists the `short_digest` of each sentence that any split of a benchmark has too.
# It is fixed, because a start that read the benchmarks' files would depend on the nodes' data.
_OVERLAPS = Path(__file__).parent / "public_overlaps.txt"
MAMS_DEV = "spans/mams/val.xml"

PATTERNS = Path(__file__).parent / "patterns.toml"
_DRAWS = 12  # Of each pattern, for each polarity that it can have.
_SLOT = re.compile(r"(\[\w+\]|\{[+-]?\w+\})")
_SINGULAR = {"is": "is", "was": "was", "has": "has", "it": "it", "them": "it"}
_PLURAL = {"is": "are", "was": "were", "has": "have", "it": "they", "them": "them"}

_Polarity = Literal["negative", "positive"]


class PublicFiles(NamedTuple):
    source: Literal["public", "sample"]
    files: list[Path]


def private_start_files(folder: Path) -> PublicFiles:
    """Return the files that a private run starts from: MAMS and DMASTE, or else the sample."""
    # DMASTE alone may be there for another purpose.
    if (folder / "spans/mams").exists() and is_present("public_start", folder):
        return PublicFiles("public", [folder / file.name for file in pinned_files("public_start")])
    return PublicFiles("sample", sorted((SAMPLE / "spans").glob("*/train.*")))


def public_start_files(folder: Path) -> list[Path]:
    """Return the files of `--public-start`, for which the sample cannot stand in.

    MAMS's dev file is left out, so that it can score any model of split mode.
    """
    source, files = private_start_files(folder)
    if source != "public":
        raise AbsaError(
            f"public-start needs MAMS and DMASTE, which are not in {folder}. Add --download."
        )
    return [file for file in files if file != folder / MAMS_DEV]


def public_sentences(files: list[Path]) -> list[Document]:
    """Return the windows of the files' texts, less those that a benchmark has."""
    overlaps = set(_OVERLAPS.read_text(encoding="ascii").split())
    return [
        window
        for file in files
        for text in read_labelled([file], ReadOptions(), whole_texts=True)[0].documents
        if short_digest(text.text) not in overlaps
        for window in document_windows(text)
        if short_digest(window.text) not in overlaps
    ]


def composed_sentences() -> list[Document]:
    """Return sentences composed from patterns of which the public reviews have too few.

    They are distinct, and the same at every call.
    """
    patterns = _Patterns(**tomllib.loads(PATTERNS.read_text(encoding="utf-8")))
    generator = random.Random(0)
    drawn = (
        _compose(pattern, polarity, patterns, generator)
        for polarity in patterns.polar
        for pattern in (patterns.either + getattr(patterns, polarity)) * _DRAWS
    )
    return list(dict.fromkeys(drawn))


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


def _compose(
    pattern: str, polarity: _Polarity, patterns: _Patterns, generator: random.Random
) -> Document:
    """Fill the slots of a pattern, so that its aspect has this polarity.

    "The [aspect] used to be {-quality}." gives "The food used to be great.", in which "food" is
    negative, and "The servers used to be rude.", in which "servers" is positive.

    A `[rival]` is another aspect with the opposite polarity, and a `[mentioned]` one is neutral.
    `{+slot}` is a word of the aspect's polarity, and `{-slot}` one of the opposite. Any other
    `{slot}` is a word without a polarity, or one that agrees with the aspect in number.
    """
    opposite: _Polarity = "negative" if polarity == "positive" else "positive"
    subject = generator.choice(patterns.subjects)
    aspect, *others = generator.sample(subject.aspects, len(subject.aspects))
    fixed = {name: generator.choice(words) for name, words in patterns.words.items()}
    fixed |= _PLURAL if aspect.endswith("s") else _SINGULAR
    labels = {"[aspect]": polarity, "[rival]": opposite, "[mentioned]": "neutral"}

    def word(slot: str) -> str:
        if slot in fixed:
            return fixed[slot]
        side = polarity if slot[0] == "+" else opposite
        words = patterns.polar[side]
        quality = words["fine"] + getattr(subject, side)
        return generator.choice((words | {"quality": quality})[slot[1:]])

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
