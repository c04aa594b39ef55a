"""What a model says about a user's rows. docs/prediction.md explains the keys of their JSON."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field
from typing import Any

from absa_fl.core.arrays import Floats
from absa_fl.data.aspects import Span
from absa_fl.data.prose import words_at
from absa_fl.data.rows import TOO_LONG, Row
from absa_fl.tasks.base import Decision
from absa_fl.tasks.readability import CANNOT_READ, OTHER_ENCODER

NOT_LEARNT = "aspect not in its text, and this model learnt from no such example"

# What the user can do about a reason that ends in these words, which a command says once.
_REMEDIES = {
    NOT_LEARNT: "--absent-aspects scores these anyway.",
    CANNOT_READ: f"To read such texts, train with {OTHER_ENCODER}.",
    TOO_LONG: "Divide it into shorter ones.",
}


@dataclass(frozen=True)
class Result(ABC):
    """What `predict` or `extract` gives for one row of its input."""

    review: Row
    _: KW_ONLY
    skipped: str = ""  # Why the model was not asked, if it was not.
    note: str = ""  # Why its answer is doubtful, if it is.

    @property
    def line(self) -> int:
        return self.review.line

    @property
    def text(self) -> str:
        return self.review.text

    @property
    @abstractmethod
    def in_columns(self) -> bool:
        """Whether its aspects stand in a text that was joined from several columns."""

    @abstractmethod
    def _answer(self) -> dict[str, Any]:
        """Return the JSON keys that hold the model's answer."""

    def to_json(self) -> dict[str, Any]:
        row = self.review
        return {
            **({"file": row.file} if row.file else {}),
            "line": row.line,
            "row": row.row,
            **({"id": row.id} if row.id else {}),
            "text": row.text,
            **self._answer(),
            **({"columns": dict(row.columns)} if row.columns else {}),
            **({"skipped": self.skipped} if self.skipped else {}),
            **({"note": self.note} if self.note else {}),
        }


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
    """Why a prediction came out as it did: the memory's topics, and the sentence's words."""

    topics: list[LeadingTopic]
    words: list[InfluentialWord]

    def topic_lines(self) -> list[str]:
        return [
            f"topic {topic.topic} ({topic.attention:.1%}): {' '.join(topic.words[:6])}"
            for topic in self.topics
        ]

    def word_line(self) -> str:
        return ", ".join(f"{word.word} {word.effect:+.3f}" for word in self.words)


@dataclass(frozen=True)
class Prediction(Result):
    """The polarity of an aspect that the user has named. A skipped row has no `decision`."""

    aspect: str
    start: int | None = None  # It is None if the text lacks the aspect.
    decision: Decision | None = None
    explanation: Explanation | None = None

    @property
    def in_columns(self) -> bool:
        return bool(self._place())

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | (asdict(self.explanation) if self.explanation else {})

    def _answer(self) -> dict[str, Any]:
        polarity, probabilities = self.decision or (None, None)
        return {
            "aspect": self.aspect,
            "start": self.start,
            **self._place(),
            "polarity": polarity,
            "probabilities": probabilities,
        }

    def _place(self) -> dict[str, Any]:
        return {} if self.start is None else _place_in_column(self.review, self.start)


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
            **_place_in_column(row, start),
            "confidence": self.confidence,
            "polarity": self.decision.label,
            "probabilities": self.decision.probabilities,
            "opinions": [_span_json(text, span) for span in self.opinions],
            "sentence": text[slice(*self.sentence)],
            "sentence_start": self.sentence[0],
        }


@dataclass(frozen=True)
class FoundOpinion:
    """An opinion that a model has found. Any part but its polarity may be missing.

    Its `confidence` is its aspect's, or without one, that its sentence has such an opinion.
    """

    polarity: str
    confidence: float
    category: str | None
    aspect: Span | None
    words: Span | None
    sentence: Span
    vector: Floats | None = field(default=None, compare=False)  # See `AspectFinder`.

    @property
    def start(self) -> int:
        """Where it begins in the text: at its aspect, its words or else its sentence."""
        return (self.aspect or self.words or self.sentence)[0]

    def to_json(self, row: Row) -> dict[str, Any]:
        return {
            "polarity": self.polarity,
            "confidence": self.confidence,
            "category": self.category,
            "aspect": self.aspect and _span_json(row.text, self.aspect),
            "words": self.words and _span_json(row.text, self.words),
            **_place_in_column(row, self.start),
            "sentence": row.text[slice(*self.sentence)],
            "sentence_start": self.sentence[0],
        }


@dataclass(frozen=True)
class ExtractedText(Result):
    """What a model has found in one review, in the order of its text. A skipped one has nothing."""

    aspects: Sequence[FoundAspect] = ()
    opinions: Sequence[FoundOpinion] = ()  # Each aspect has at least one.

    @property
    def in_columns(self) -> bool:
        return any(part.one_of_several for part in self.review.parts)

    def words(self, *spans: Span) -> str:
        return "; ".join(words_at(self.text, span) for span in spans)

    def grouped_opinions(self) -> list[list[FoundOpinion]]:
        """Put together the opinions on one aspect that differ only in their words.

        "Slow and rude waiter" then counts as one complaint, and "cheap but bland soup" as two
        opinions.
        """
        groups: dict[object, list[FoundOpinion]] = {}
        for opinion in self.opinions:
            key = (opinion.aspect, opinion.polarity, opinion.category)
            groups.setdefault(key if opinion.aspect else opinion, []).append(opinion)
        return [*groups.values()]

    def _answer(self) -> dict[str, Any]:
        return {
            "aspects": [aspect.to_json(self.review) for aspect in self.aspects],
            "opinions": [opinion.to_json(self.review) for opinion in self.opinions],
        }


def remedy_for(reason: str) -> str:
    """Return what the user can do about a skipped row, or "" if its reason says enough."""
    return next((remedy for end, remedy in _REMEDIES.items() if reason.endswith(end)), "")


def counted_together(skipped: Mapping[str, int]) -> dict[str, int]:
    """Make one reason of those that name a language, if there are several."""
    foreign, joined = language_reasons(skipped)
    others = {reason: rows for reason, rows in skipped.items() if reason not in foreign}
    return others | {joined: sum(skipped[reason] for reason in foreign)} if foreign else others


def language_reasons(counts: Mapping[str, int]) -> tuple[list[str], str]:
    """Return the reasons that name a language, if there are several, and one for them all."""
    foreign = [reason for reason in counts if reason.endswith(CANNOT_READ)]
    if len(foreign) < 2:
        return [], ""
    commonest = max(foreign, key=lambda reason: counts[reason])
    in_language = commonest.removesuffix(CANNOT_READ).rstrip(", ")
    return foreign, f"{in_language} and in other languages, {CANNOT_READ}"


def _span_json(text: str, span: Span) -> dict[str, Any]:
    return {"text": words_at(text, span), "start": span[0], "end": span[1]}


def _place_in_column(row: Row, start: int) -> dict[str, Any]:
    """Return the column of an offset and the offset in its cell, if the review has several."""
    part = row.part_at(start)
    if not (part and part.one_of_several):
        return {}
    return {"column": part.column, "column_start": start - part.span[0]}
