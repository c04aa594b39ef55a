"""What a model says about a user's rows. docs/prediction.md explains the keys of their JSON."""

from dataclasses import asdict, dataclass
from typing import Any

from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.base import Decision
from absa_fl.tasks.metrics import Scores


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
    id: str
    text: str
    aspect: str
    start: int | None = None
    decision: Decision | None = None
    skipped: str = ""
    note: str = ""
    explanation: Explanation | None = None

    def to_json(self) -> dict[str, Any]:
        polarity, probabilities = self.decision or (None, None)
        return {
            "line": self.line,
            **({"id": self.id} if self.id else {}),
            "text": self.text,
            "aspect": self.aspect,
            "start": self.start,
            "polarity": polarity,
            "probabilities": probabilities,
            **({"skipped": self.skipped} if self.skipped else {}),
            **({"note": self.note} if self.note else {}),
            **(asdict(self.explanation) if self.explanation else {}),
        }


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
    skipped: dict[str, int]
    warnings: list[str]
