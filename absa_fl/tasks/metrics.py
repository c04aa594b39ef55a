"""Scores from counts that add up over examples and nodes.

A confusion matrix has a row for each true class, and a column for each predicted one. Found aspects
are counted by three kinds of exact match:

    terms       the aspect's span is right
    pairs       and so is its polarity
    triplets    and so is the span of one of its opinions

An aspect without one polarity, such as SemEval's "conflict", is a term. It is no pair, and to find
it is neither right nor wrong as a pair.

Whole opinions are counted by three more:

    complaints  a text, or in training one of its sentences, has a negative opinion
    categories  it has an opinion with this category, and with this polarity if the text has any
    quads       an opinion's aspect, words, category and polarity are all right, or rightly missing
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.validation import JsonModel
from absa_fl.data.aspects import Span
from absa_fl.data.document import NEGATIVE, Document
from absa_fl.tasks.found import NO_SPAN, Found

THRESHOLDS: Floats = np.arange(1, 10) / 10  # Dev data chooses one of these.
USUAL_THRESHOLD = 0.5  # For a run without dev data.
MATCHES = "terms", "pairs", "triplets", "complaints", "categories", "quads"
TERMS, PAIRS, TRIPLETS, COMPLAINTS, CATEGORIES, QUADS = range(len(MATCHES))
# Models are compared by the first of these that the data marks, and else by macro-F1.
MAIN_MATCHES = PAIRS, CATEGORIES, COMPLAINTS
RIGHT, PREDICTED, GOLD = range(3)
COUNTS_SHAPE = len(THRESHOLDS), len(MATCHES), 3  # By threshold, kind of match and kind of count.

_DEVIATIONS = 2  # Another threshold must beat the usual one by so many standard deviations.
_NO_LABEL = -1
_PREFIX = "gold_"  # Of the names of `GoldSpans.arrays`.


class Scores(JsonModel):
    """A model's scores on some data, from 0 to 1."""

    accuracy: float
    macro_f1: float
    confusion: list[list[int]]

    @property
    def f1(self) -> float:
        """The score by which models are compared."""
        return self.macro_f1

    @property
    def overall_f1(self) -> float:
        """The score by which the best epoch is chosen."""
        return self.f1

    @property
    def rows(self) -> int:
        """The number of labelled aspects that were scored."""
        return int(np.sum(self.confusion))

    @staticmethod
    def of(confusion: Ints) -> "Scores":
        return Scores(
            accuracy=float(confusion.trace() / max(confusion.sum(), 1)),
            macro_f1=float(macro_f1s(confusion)),
            confusion=confusion.tolist(),
        )


class SpanScores(JsonModel):
    """Exact-match scores, and the counts that they come from."""

    precision: float
    recall: float
    f1: float
    right: int
    predicted: int
    gold: int

    @staticmethod
    def of(right: int, predicted: int, gold: int) -> "SpanScores | None":
        """Return None if there was nothing to find, and nothing was found."""
        if not predicted + gold:
            return None
        return SpanScores(
            precision=right / max(predicted, 1),
            recall=right / max(gold, 1),
            f1=2 * right / (predicted + gold),
            right=right,
            predicted=predicted,
            gold=gold,
        )


class ExtractionScores(Scores):
    """The scores of a model that finds aspects. The inherited ones are for the true aspects.

    A score is None if the data does not mark what it needs.
    """

    terms: SpanScores | None
    pairs: SpanScores | None
    triplets: SpanScores | None
    complaints: SpanScores | None = None
    categories: SpanScores | None = None
    quads: SpanScores | None = None
    threshold: float  # The least confidence of an aspect.

    @property
    def f1(self) -> float:
        main: list[SpanScores | None] = [getattr(self, MATCHES[kind]) for kind in MAIN_MATCHES]
        return next((scores.f1 for scores in main if scores and scores.gold), self.macro_f1)

    @property
    def overall_f1(self) -> float:
        """Categories count as much as pairs, since they go on improving after pairs have peaked."""
        if self.categories and self.categories.gold:
            return (self.f1 + self.categories.f1) / 2
        return self.f1

    @staticmethod
    def of_counts(confusion: Ints, counts: Ints, threshold: float) -> "ExtractionScores":
        """`counts` [6, 3] has the right, predicted and gold number of each of the `MATCHES`."""
        matches: dict[str, Any] = {
            name: SpanScores.of(*row) for name, row in zip(MATCHES, counts.tolist(), strict=True)
        }
        return ExtractionScores(**vars(Scores.of(confusion)), **matches, threshold=threshold)


AnyScores = ExtractionScores | Scores  # A stored field needs this type to keep the further keys.


def macro_f1s(confusions: Ints) -> Floats:
    """Return the macro-F1 of each matrix: [..., C, C] -> [...].

    As in scikit-learn, a class that is neither present nor predicted is left out of the mean.
    """
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    f1 = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, 1)
    macro: Floats = f1.sum(axis=-1) / np.maximum(np.count_nonzero(seen, axis=-1), 1)
    return macro


class Places(Protocol):
    """Turns the characters of one text into the places by which found spans are given."""

    def exactly(self, span: Span) -> Span: ...
    def owned(self, text: Document) -> Span: ...


@dataclass(frozen=True)
class GoldSpans:
    """The true marks of B examples. Spans count tokens, and are -1 if no words make them up."""

    windows: Ints  # [B, 2 + 6] the tokens that it owns, and whether it counts for each of `MATCHES`
    aspects: Ints  # [M, 4] the example, the span, the label
    triplets: Ints  # [K, 6] the example, the aspect's span, the opinion's span, the label
    whole: Ints  # [J, 7] the example, and then the columns of `Whole` from the aspect on

    @classmethod
    def of(cls, texts: Sequence[Document], places: Iterable[Places]) -> Self:
        windows, aspects, triplets, whole = [], [], [], []
        for row, (text, place) in enumerate(zip(texts, places, strict=True)):
            scores_triplets = text.complete and text.has_words
            of_aspects = text.complete, text.complete, scores_triplets
            windows.append((*place.owned(text), *of_aspects, *_scores_whole_opinions(text)))
            whole += [
                (
                    row,
                    *(place.exactly(aspect) if aspect else NO_SPAN),
                    *(place.exactly(words) if words else NO_SPAN),
                    _NO_LABEL if polarity is None else polarity,
                    text.categories.index(category) if category in text.categories else -1,
                )
                for polarity, aspect, words, category, *_ in text.opinions
            ]
            aspects += [
                (row, *place.exactly(span), _NO_LABEL if label is None else label)
                for span, label in text.aspects
                if text.complete and text.owns(span)
            ]
            triplets += [
                (row, *place.exactly(aspect), *place.exactly(opinion), label)
                for aspect, opinion, label in text.triplets
                if scores_triplets and aspect and label is not None and text.owns(aspect)
            ]
        return cls(_table(windows, 8), _table(aspects, 4), _table(triplets, 6), _table(whole, 7))

    def arrays(self) -> dict[str, Ints]:
        return {_PREFIX + name: table for name, table in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self | None:
        tables = {k.removeprefix(_PREFIX): v for k, v in arrays.items() if k.startswith(_PREFIX)}
        return cls(**tables) if tables else None

    def counts(self, rows: Ints, found: Found, thresholds: Floats = THRESHOLDS) -> Ints:
        """Count the matches in these `rows` at each threshold. `found` numbers the rows from 0."""
        total: Ints = self.counts_by(np.zeros_like(rows), rows, found, thresholds).sum(axis=0)
        return total

    def counts_by(self, groups: Ints, rows: Ints, found: Found, thresholds: Floats) -> Ints:
        """Do as `counts` for each group of rows. `groups` has a number from 0 for each row."""
        aspects = self.aspects[np.isin(self.aspects[:, 0], rows)].tolist()
        triplets = self.triplets[np.isin(self.triplets[:, 0], rows)].tolist()
        labels = {(row, first, after): label for row, first, after, label in aspects}
        true_triplets = set(map(tuple, triplets))
        opinions: dict[int, list[list[int]]] = {}
        for index, *span in found.opinions.tolist():
            opinions.setdefault(index, []).append(span)

        shape = groups.max(initial=-1) + 1, len(thresholds), *COUNTS_SHAPE[1:]
        counts = np.zeros(shape, dtype=np.int64)
        group_of = dict(zip(rows.tolist(), groups.tolist(), strict=True))
        pairs = [aspect for aspect in aspects if aspect[-1] != _NO_LABEL]
        for kind, marks in ((TERMS, aspects), (PAIRS, pairs), (TRIPLETS, triplets)):
            owners = np.array([group_of[row] for row, *_ in marks], dtype=np.int64)
            counts[:, :, kind, GOLD] = np.bincount(owners, minlength=len(counts))[:, None]
        polarities = found.polarity_logits.argmax(axis=1).tolist()
        for index, (place, first, after) in enumerate(found.aspects.tolist()):
            row, polarity = int(rows[place]), polarities[index]
            first_own, after_own, scores_terms, _, scores_triplets = self.windows[row, :5].tolist()
            if not (scores_terms and first_own <= first < after_own):
                continue
            label = labels.get((row, first, after))
            spans = opinions.get(index, []) if scores_triplets else []
            right = sum((row, first, after, *span, polarity) in true_triplets for span in spans)
            added = (
                [label is not None, 1],
                [label == polarity, label != _NO_LABEL],
                [right, len(spans)],
            )
            passed = found.confidences[index] >= thresholds
            counts[groups[place], passed, :COMPLAINTS, :GOLD] += np.array(added)
        np.add.at(counts[:, :, COMPLAINTS:], groups, self._whole_counts(rows, found, thresholds))
        return counts

    def _whole_counts(self, rows: Ints, found: Found, thresholds: Floats) -> Ints:
        """Count each row's complaints, categories and quads: [rows, thresholds, 3, 3]."""
        true: dict[int, list[list[int]]] = {}
        for row, *opinion in self.whole[np.isin(self.whole[:, 0], rows)].tolist():
            true.setdefault(row, []).append(opinion)
        predicted: dict[tuple[int, int], list[list[int]]] = {}
        for place, threshold, *opinion in found.whole.tolist():
            predicted.setdefault((place, threshold), []).append(opinion)

        scored = self.windows[rows, 2 + COMPLAINTS :]
        counts = np.zeros((len(rows), len(thresholds), scored.shape[1], 3), dtype=np.int64)
        for place in np.flatnonzero(scored.any(axis=1)).tolist():
            marks = true.get(int(rows[place]), [])
            judged = all(polarity != _NO_LABEL for *_, polarity, _category in marks)
            gold = _matchable(marks, judged)
            for threshold in range(len(thresholds)):
                given = _matchable(predicted.get((place, threshold), []), judged)
                pairs = zip(given, gold, strict=True)
                counts[place, threshold] = [(len(a & b), len(a), len(b)) for a, b in pairs]
        return counts * scored[:, None, :, None]


def _scores_whole_opinions(text: Document) -> tuple[bool, bool, bool]:
    """Return whether a text's marks can score complaints, categories and quads."""
    judged = [opinion.polarity is not None for opinion in text.opinions]
    filed = [opinion.category is not None for opinion in text.opinions]
    categories = bool(text.categories) and (any(filed) or (text.all_opinions and not filed))
    if not all(judged):
        return False, categories and not any(judged), False
    return text.all_opinions, categories, categories and text.has_words and all(filed)


def _matchable(opinions: Sequence[Sequence[int]], judged: bool) -> tuple[set[object], ...]:
    """Return what a sentence's opinions are compared by, for complaints, categories and quads."""
    return (
        {NEGATIVE for *_, polarity, _category in opinions if polarity == NEGATIVE},
        {(judged and polarity, category) for *_, polarity, category in opinions if category >= 0},
        set(map(tuple, opinions)),
    )


def best_threshold(counts: Sequence[Ints]) -> float:
    """Return the threshold with the best mean pair F1 over these data sets' counts.

    It must beat the usual one by more than chance, or a few dev texts would choose a poor one by
    luck. If two are equally good, an answer that only one gives is right with the probability F1/2.
    """
    total, variance = np.zeros((2, len(THRESHOLDS)))
    distance = np.abs(THRESHOLDS - USUAL_THRESHOLD)
    for right, predicted, gold in (of_dataset[:, PAIRS].T for of_dataset in counts):
        answers, usual = np.maximum(predicted + gold, 1), distance.argmin()
        total += (f1 := 2 * right / answers)
        variance += np.abs(predicted - predicted[usual]) * f1[usual] * (2 - f1[usual]) / answers**2
    return float(THRESHOLDS[np.lexsort([distance, _DEVIATIONS * np.sqrt(variance) - total])[0]])


def _table(rows: Sequence[Sequence[int]], columns: int) -> Ints:
    return np.array(rows, dtype=np.int32).reshape(-1, columns)
