"""What a model says about a user's rows. docs/prediction.md explains the keys of their JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import JsonValue

from absa_fl.core.validation import JsonModel
from absa_fl.data.aspects import Span
from absa_fl.data.labelled import Lines
from absa_fl.data.prose import words_at
from absa_fl.data.reviews import Review
from absa_fl.data.rows import TOO_LONG, Part, Row
from absa_fl.tasks.base import Decision
from absa_fl.tasks.metrics import ExtractionScores, Scores
from absa_fl.tasks.readability import CANNOT_READ, OTHER_ENCODER

# MERGED absa_fl.prediction.results:
# (the docstring above is this part's)


@dataclass(frozen=True)
class LeadingTopic:
    topic: int  # Counted from 1.
    attention: float
    words: list[str]


@dataclass(frozen=True)
class InfluentialWord:
    word: str
    start: int
    effect: float  # What the predicted polarity's probability loses without the word.


@dataclass(frozen=True)
class Explanation:
    topics: list[LeadingTopic]
    words: list[InfluentialWord]

    def topic_lines(self) -> list[str]:
        return [
            f"topic {t.topic} ({t.attention:.1%}): {' '.join(t.words[:6])}" for t in self.topics
        ]

    def word_line(self) -> str:
        return ", ".join(f"{one.word} {one.effect:+.3f}" for one in self.words)


@dataclass(frozen=True)
class Prediction:
    """The result for one row. If the row was `skipped`, that says why, and it has no decision."""

    line: int
    row: int
    id: str
    text: str
    aspect: str
    columns: Mapping[str, JsonValue]  # The row's other cells.
    start: int | None = None
    decision: Decision | None = None
    skipped: str = ""
    note: str = ""
    explanation: Explanation | None = None
    part: Part | None = None  # That of the review in which the aspect stands.

    @property
    def in_columns(self) -> bool:
        return bool(self.part and self.part.one_of_several)

    def to_json(self) -> dict[str, Any]:
        polarity, probabilities = self.decision or (None, None)
        return {
            "line": self.line,
            "row": self.row,
            **({"id": self.id} if self.id else {}),
            "text": self.text,
            "aspect": self.aspect,
            "start": self.start,
            **place_in_column(self.part, self.start or 0),
            "polarity": polarity,
            "probabilities": probabilities,
            **({"columns": dict(self.columns)} if self.columns else {}),
            **({"skipped": self.skipped} if self.skipped else {}),
            **({"note": self.note} if self.note else {}),
            **(asdict(self.explanation) if self.explanation else {}),
        }


@dataclass(frozen=True)
class FoundAspect:
    """An aspect that a model has found. Its spans count the characters of the text as given."""

    span: Span
    confidence: float
    decision: Decision
    opinions: Sequence[Span]
    sentence: Span = (0, 0)

    def to_json(self, row: Row) -> dict[str, Any]:
        text, (start, end) = row.text, self.span
        return {
            "aspect": words_at(text, self.span),
            "start": start,
            "end": end,
            **place_in_column(row.part_at(start), start),
            "confidence": self.confidence,
            "polarity": self.decision.label,
            "probabilities": self.decision.probabilities,
            "opinions": [
                {"text": words_at(text, (first, after)), "start": first, "end": after}
                for first, after in self.opinions
            ],
            "sentence": text[slice(*self.sentence)],
            "sentence_start": self.sentence[0],
        }


@dataclass(frozen=True)
class ExtractedText:
    """The aspects of one review. If it was `skipped`, that says why, and it has none."""

    review: Review
    aspects: Sequence[FoundAspect]
    skipped: str = ""

    @property
    def line(self) -> int:
        return self.review.row.line

    @property
    def in_columns(self) -> bool:
        return any(part.one_of_several for part in self.review.row.parts)

    def words(self, *spans: Span) -> str:
        return "; ".join(words_at(self.review.row.text, span) for span in spans)

    def to_json(self) -> dict[str, Any]:
        row, columns = self.review.row, self.review.columns
        return {
            "line": row.line,
            "row": row.row,
            **({"id": row.id} if row.id else {}),
            "text": row.text,
            "aspects": [one.to_json(row) for one in self.aspects],
            **({"columns": columns} if columns else {}),
            **({"skipped": self.skipped} if self.skipped else {}),
        }


def place_in_column(part: Part | None, start: int) -> dict[str, Any]:
    """Return the column of an offset and the offset in its cell, if the review has several."""
    if not (part and part.one_of_several):
        return {}
    return {"column": part.column, "column_start": start - part.span[0]}


class AspectCounts(JsonModel):
    """How often an aspect is mentioned, and with which polarity."""

    reviews: int
    mentions: int
    negative: int
    neutral: int
    positive: int
    score: float | None  # The positive share less the negative one, from -1 to 1.


class ReviewSummary(JsonModel):
    summary: dict[str, AspectCounts]  # By aspect.
    reviews: int
    without_mention: int
    skipped: dict[str, int]


class FileScores(Scores):
    """A model's scores on a labelled file."""

    polarities: list[str]
    calibration_error: float
    examples: int
    split: str  # That which was scored, or "all".
    skipped: dict[str, int]
    warnings: list[str]


class FoundFileScores(FileScores, ExtractionScores):
    """The same for a model that finds aspects."""


# MERGED absa_fl.prediction.notes:
# What a result says when the model cannot be trusted with its question.

CANNOT_TELL = (
    "aspect occurs again, and this model (sentence pooling, as in the paper preset) cannot tell "
    "occurrences apart"
)
NOT_LEARNT = "aspect not in its text, and this model learnt from no such example"

# What the user can do about a reason that ends in these words, which a command says once.
_REMEDIES = {
    NOT_LEARNT: "--absent-aspects scores these anyway.",
    CANNOT_READ: f"To read such texts, train with {OTHER_ENCODER}.",
    TOO_LONG: "Divide it into shorter ones.",
}


def remedy_for(reason: str) -> str:
    return next((remedy for end, remedy in _REMEDIES.items() if reason.endswith(end)), "")


def with_languages_together(notes: Lines) -> Lines:
    """Make one reason of those that name a language, if there are several."""
    foreign = sorted(
        (why for why in notes if why.endswith(CANNOT_READ)), key=lambda w: -len(notes[w])
    )
    if len(foreign) < 2:
        return notes
    commonest = foreign[0].removesuffix(CANNOT_READ).rstrip(", ")
    lines = sorted(line for why in foreign for line in notes[why])
    others = {why: own for why, own in notes.items() if why not in foreign}
    return others | {f"{commonest} and in other languages, {CANNOT_READ}": lines}
