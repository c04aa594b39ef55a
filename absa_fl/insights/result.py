"""What `insights` reports. docs/insights.md explains the keys of its JSON."""

from typing import Any, Self

from absa_fl.core.arrays import Ints
from absa_fl.core.validation import JsonModel
from absa_fl.insights.dates import Unit
from absa_fl.insights.findings import Kind
from absa_fl.insights.tallies import score_interval
from absa_fl.insights.theme_file import term_key

FORMAT_VERSION = 1


class Sentiment(JsonModel):
    """How many reviews are of each polarity. Without any, there is no score."""

    reviews: int
    negative: int
    neutral: int
    positive: int
    score: float | None  # The positive share less the negative one, from -1 to 1.
    interval: list[float] | None

    @classmethod
    def of(cls, tally: Ints, **more: object) -> Self:
        """Return the sentiment of a tally. A subclass takes its own fields as keywords."""
        negative, neutral, positive = tally.tolist()
        reviews = negative + neutral + positive
        interval = [round(edge, 4) for edge in score_interval(negative, neutral, positive)]
        return cls.model_validate(
            {
                "reviews": reviews,
                "negative": negative,
                "neutral": neutral,
                "positive": positive,
                "score": round((positive - negative) / reviews, 4) if reviews else None,
                "interval": interval if reviews else None,
                **more,
            }
        )


class Rate(JsonModel):
    """How many reviews make a complaint, `among` how many."""

    reviews: int
    among: int
    share: float

    @classmethod
    def of(cls, reviews: Any, among: Any, **more: object) -> Self:
        """Return the rate of two counts. A subclass takes its own fields as keywords."""
        share = round(int(reviews) / max(int(among), 1), 4)
        counts = {"reviews": int(reviews), "among": int(among), "share": share}
        return cls.model_validate(counts | more)


class CountedPhrase(JsonModel):
    term: str
    opinion: str
    reviews: int


class Quote(JsonModel):
    """A sentence. Its aspect and its opinions are each a start and an end within `text`.

    If it names no aspect, that span is empty.
    """

    text: str
    polarity: str
    aspect: list[int]
    opinions: list[list[int]]
    column: str | None
    row: int
    line: int


class Complaint(Rate):
    """A theme's reviews that have a complaint in it."""

    theme: str
    candidate: bool
    stars_lost: float | None
    stars_lost_interval: list[float] | None
    trend: str | None  # The headline of a change in how often it is made.
    concentrated_in: str | None
    quotes: list[Quote]
    groups: dict[str, Rate]
    periods: dict[str, Rate]


class Stars(JsonModel):
    """The reviews' own ratings, and whether the model's polarities agree with them."""

    column: str
    reviews: int  # Those that have a rating.
    mean: float | None
    agreement: float | None  # Both are None if there are too few low or high ratings.
    trusted: bool | None


class ThemeResult(Sentiment):
    name: str
    candidate: bool  # Whether it was found among what fits none of the user's categories.
    terms: list[str]
    share: float  # Of all reviews.
    praise: list[CountedPhrase]
    complaints: list[CountedPhrase]
    quotes: list[Quote]
    groups: dict[str, Sentiment]  # Only those that have a review in this theme, as with `periods`.
    periods: dict[str, Sentiment]

    @property
    def other_terms(self) -> list[str]:
        """The terms that the name does not show, each in one spelling."""
        spellings = {term_key(part): "" for part in self.name.split(" and ")}
        for term in self.terms:
            spellings.setdefault(term_key(term), term)
        return [term for term in spellings.values() if term]


class Change(Sentiment):
    """A finding. Its own figures are those of the theme in the `group` and the `periods`."""

    text: str
    kind: Kind
    theme: str
    also: list[str]  # The other themes that show the same.
    group: str | None
    periods: list[str] | None  # None stands for all times.
    baseline: Sentiment
    complaints: Rate
    baseline_complaints: Rate
    p: float

    @property
    def counts_complaints(self) -> bool:
        return self.kind in ("more", "fewer")


class Period(JsonModel):
    name: str
    start: str
    reviews: int


class Insights(JsonModel):
    version: int
    reviews: int
    with_complaint: int
    complaints: list[Complaint]
    changes: list[Change]
    themes: list[ThemeResult]
    themes_left_out: int
    without_theme: int  # The reviews that are in none of `themes`.
    stars: Stars | None
    by: str | None
    groups: dict[str, int]
    date: str | None
    unit: Unit | None
    periods: list[Period]
    text_columns: list[str]
    unread_columns: list[str]  # These have text too.
    skipped: dict[str, int]
    warnings: list[str]


def points(score: float | None) -> str:
    """Write a score as people read it, from -100 to +100."""
    return "" if score is None else f"{round(100 * score):+d}".replace("+0", "0")


def percent(share: float) -> str:
    """Write a share as people read it, with a decimal where it is small."""
    return f"{share:.0%}" if share >= 0.095 or not share else f"{max(share, 0.001):.1%}"
