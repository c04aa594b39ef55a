"""Exact-match scores of found aspects, from counts that add up over examples and nodes.

    terms       the aspect's span is right
    pairs       and so is its polarity
    triplets    and so is the span of one of its opinions

An aspect without one polarity, such as SemEval's "conflict", is a term. It is no pair, and to
find it is neither right nor wrong as a pair.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Floats, Ints
from absa_fl.data.aspects import Span
from absa_fl.data.document import Document
from absa_fl.tasks.found import Found

NO_LABEL = -1
THRESHOLDS: Floats = np.arange(1, 10) / 10  # Dev data chooses one of these.
USUAL_THRESHOLD = 0.5  # For a run without dev data.
TERMS, PAIRS, TRIPLETS = range(3)
RIGHT, PREDICTED, GOLD = range(3)
COUNTS_SHAPE = len(THRESHOLDS), 3, 3  # By threshold, by kind of match, and by kind of count.

_PREFIX = "gold_"


class Places(Protocol):
    """Turns the characters of one text into the places by which found spans are given."""

    def exactly(self, span: Span) -> Span: ...
    def owned(self, text: Document) -> Span: ...


@dataclass(frozen=True)
class GoldSpans:
    """The true marks of B examples. Spans count tokens, and are -1 if no words make them up."""

    windows: Ints  # [B, 4] the tokens that it owns, and whether its terms and triplets are scored
    aspects: Ints  # [M, 4] the example, the span, the label
    triplets: Ints  # [K, 6] the example, the aspect's span, the opinion's span, the label

    @classmethod
    def of(cls, texts: Sequence[Document], places: Iterable[Places]) -> Self:
        windows, aspects, triplets = [], [], []
        for row, (text, place) in enumerate(zip(texts, places, strict=True)):
            scores_triplets = text.complete and text.has_words
            windows.append((*place.owned(text), text.complete, scores_triplets))
            aspects += [
                (row, *place.exactly(span), NO_LABEL if label is None else label)
                for span, label in text.aspects
                if text.complete and text.owns(span)
            ]
            triplets += [
                (row, *place.exactly(aspect), *place.exactly(opinion), label)
                for aspect, opinion, label in text.triplets
                if scores_triplets and aspect and label is not None and text.owns(aspect)
            ]
        return cls(_table(windows, 4), _table(aspects, 4), _table(triplets, 6))

    def arrays(self) -> dict[str, Ints]:
        return {_PREFIX + name: table for name, table in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self | None:
        own = {k.removeprefix(_PREFIX): v for k, v in arrays.items() if k.startswith(_PREFIX)}
        return cls(**own) if own else None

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
        pairs = [aspect for aspect in aspects if aspect[-1] != NO_LABEL]
        for kind, marks in ((TERMS, aspects), (PAIRS, pairs), (TRIPLETS, triplets)):
            owners = np.array([group_of[row] for row, *_ in marks], dtype=np.int64)
            counts[:, :, kind, GOLD] = np.bincount(owners, minlength=len(counts))[:, None]
        polarities = found.polarity_logits.argmax(axis=1).tolist()
        for index, (place, first, after) in enumerate(found.aspects.tolist()):
            row, polarity = int(rows[place]), polarities[index]
            first_own, after_own, scores_terms, scores_triplets = self.windows[row].tolist()
            if not (scores_terms and first_own <= first < after_own):
                continue
            label, own = labels.get((row, first, after)), opinions.get(index, []) * scores_triplets
            right = sum((row, first, after, *span, polarity) in true_triplets for span in own)
            added = (
                [label is not None, 1],
                [label == polarity, label != NO_LABEL],
                [right, len(own)],
            )
            passed = found.confidences[index] >= thresholds
            counts[groups[place], passed, :, :GOLD] += np.array(added)
        return counts


def best_threshold(counts: Sequence[Ints]) -> float:
    """Return the threshold with the best mean pair F1 over these data sets' counts.

    Of equal ones, that nearest to the usual threshold is taken.
    """
    total = np.zeros(len(THRESHOLDS))
    for right, predicted, gold in (one[:, PAIRS].T for one in counts):
        total += 2 * right / np.maximum(predicted + gold, 1)
    return float(THRESHOLDS[np.lexsort([np.abs(THRESHOLDS - USUAL_THRESHOLD), -total])[0]])


def _table(rows: Sequence[Sequence[int]], columns: int) -> Ints:
    return np.array(rows, dtype=np.int32).reshape(-1, columns)
