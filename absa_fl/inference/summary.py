"""Sums over plain reviews: of the mentions of listed aspects, and of the opinions found."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import JsonModel
from absa_fl.data.aspects import Span, occurrences
from absa_fl.data.categories import Categories
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import Prose
from absa_fl.data.python_inputs import items_of
from absa_fl.data.rows import EMPTY_ROW, Row, cell
from absa_fl.inference.notes import Notes
from absa_fl.inference.results import ExtractedText, Prediction


class FoundMention(NamedTuple):
    aspect: str  # The name under which it is counted, whatever its spelling here.
    row: Row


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


class AspectSummary:
    """The aspects to look for, and their running sums.

    An aspect may list its other spellings, as in "battery|batteries".
    """

    def __init__(self, aspects: str | Sequence[str]) -> None:
        self.terms = _terms_by_aspect(aspects)
        self._polarities: dict[str, Counter[str]] = {name: Counter() for name in self.terms}
        self._reviews_with: Counter[str] = Counter()
        self._reviews = self._without_mention = 0
        self._skipped, self.notes = Counter[str](), Notes()

    def mentions(
        self, reviews: Iterable[Row], why_unreadable: Callable[[str], str] = lambda text: ""
    ) -> Iterator[FoundMention]:
        """Yield each whole-word occurrence of an aspect, in the order of the text."""
        for review in reviews:
            if reason := review.unusable(needs_aspect=False) or why_unreadable(review.text):
                if reason != EMPTY_ROW:
                    self._skipped[reason] += 1
                    self.notes.add(f"skipped, {reason}", review.file, review.line)
                continue
            prose = Prose.of(review.text)
            places = sorted(
                (*prose.span_as_given(span), name)
                for name, terms in self.terms.items()
                for span in _without_overlaps(
                    s for term in terms for s in occurrences(prose.text, term)
                )
            )
            self._reviews += 1
            self._without_mention += not places
            self._reviews_with.update({name for _, _, name in places})
            for start, end, name in places:
                term = review.text[start:end]
                row = replace(review, aspect=term, start=str(start), ordinal="", note="", fault="")
                yield FoundMention(name, row)

    def count(self, prediction: Prediction) -> None:
        if prediction.decision:
            self._polarities[prediction.aspect][prediction.decision.label] += 1

    def result(self) -> ReviewSummary:
        """Return the sums of all that has been counted so far."""
        by_aspect = {}
        for name, counts in self._polarities.items():
            lead = counts["positive"] - counts["negative"]
            by_aspect[name] = AspectCounts(
                reviews=self._reviews_with[name],
                mentions=counts.total(),
                **{polarity: counts[polarity] for polarity in POLARITIES},
                score=lead / counts.total() if counts else None,
            )
        return ReviewSummary(
            summary=by_aspect,
            reviews=self._reviews,
            without_mention=self._without_mention,
            skipped=dict(self._skipped),
        )


@dataclass
class ReviewCounts:
    """A number of reviews, and how many of them have a complaint, and praise. One may have both."""

    reviews: int = 0
    complaints: int = 0
    praise: int = 0

    def add(self, polarities: Collection[str]) -> None:
        """Count one review, whose opinions have these `polarities`."""
        self.reviews += 1
        self.complaints += "negative" in polarities
        self.praise += "positive" in polarities

    def merge(self, other: "ReviewCounts") -> None:
        self.reviews += other.reviews
        self.complaints += other.complaints
        self.praise += other.praise


class OpinionSummary:
    """The running sums of `extract`. With a list, None is the key of opinions that fit none."""

    def __init__(self, categories: Categories, finds_implicit: bool) -> None:
        names = [*(category.name for category in categories), None] if categories else []
        self.total, self.finds_implicit = ReviewCounts(), finds_implicit
        self.by_category = {name: ReviewCounts() for name in names}

    def count(self, result: ExtractedText) -> None:
        if result.skipped:
            return
        opinions = result.opinions
        self.total.add([opinion.polarity for opinion in opinions])
        for name in self.by_category.keys() & {opinion.category for opinion in opinions}:
            polarities = [opinion.polarity for opinion in opinions if opinion.category == name]
            self.by_category[name].add(polarities)

    def merge(self, other: "OpinionSummary") -> None:
        """Add the sums of further reviews, which were filed under the same list."""
        self.total.merge(other.total)
        for name, counts in other.by_category.items():
            self.by_category[name].merge(counts)


def _terms_by_aspect(aspects: str | Sequence[str]) -> dict[str, list[str]]:
    """Read aspects such as "battery|batteries,screen". An aspect's first term is its name."""
    listed = aspects.split(",") if isinstance(aspects, str) else items_of(aspects, "aspects")
    by_name: dict[str, list[str]] = {}
    names: dict[str, str] = {}
    for aspect in listed:
        if terms := [term.strip() for term in cell(aspect).split("|") if term.strip()]:
            name = names.setdefault(terms[0].casefold(), terms[0])
            by_name.setdefault(name, []).extend(terms)
    if not by_name:
        raise AbsaError("No aspect is named. List some, as in --aspects battery,screen")
    return by_name


def _without_overlaps(spans: Iterable[Span]) -> Iterator[Span]:
    """Keep the longer of two spellings that overlap, as "battery" and "battery life" do."""
    reached = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= reached:
            yield start, (reached := end)
