"""Chooses the texts that are most worth labelling.

A text's worth is the number of mistakes that the model expects to make in it: for each word span
that may be an aspect, the chance that it is wrong about the span, or about its polarity. Each time
a term has been chosen, further doubts about it count half, so that the texts differ.

The worth is divided by the root of the text's length in words. On dev data that taught more than
the plain sum, which picks the longest texts, and than the worth per word, which picks the shortest.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from absa_fl.config.manifest import check_finds_aspects
from absa_fl.data.aspects import Span, words
from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row
from absa_fl.data.splits import sentence_key
from absa_fl.tasks.base import Decision

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.inference.predictor import Predictor

_FAINTEST = 0.1  # The least confidence of a span that counts as a doubt.
_REPEAT = 0.5


class Mark(NamedTuple):
    """What the model says of one aspect. It has no `span` if its text lacks it."""

    aspect: str
    span: Span | None
    polarity: str
    opinions: tuple[Span, ...] = ()


class Candidate(NamedTuple):
    line: int  # In the user's file.
    id: str
    text: str
    marks: list[Mark]
    doubts: list[tuple[str, float]]  # Each term, with the chance of a mistake about it.


def choose(candidates: Iterable[Candidate], count: int) -> list[Candidate]:
    """Return up to `count` different texts, with the most valuable first."""
    distinct: dict[str, Candidate] = {}
    for candidate in candidates:
        distinct.setdefault(sentence_key(candidate.text), candidate)
    pool, times_chosen = [*distinct.values()], Counter[str]()
    costs = [math.sqrt(len(words(one.text)) or 1) for one in pool]

    def entry(index: int) -> tuple[float, int]:
        worth = sum(doubt * _REPEAT ** times_chosen[term] for term, doubt in pool[index].doubts)
        return -worth / costs[index], index

    # A worth can only fall, so only the text on top has to be valued again.
    heap, chosen = sorted(map(entry, range(len(pool)))), list[Candidate]()
    while heap and len(chosen) < count:
        stale = heapq.heappop(heap)
        if (fresh := entry(stale[1])) != stale:
            heapq.heappush(heap, fresh)
            continue
        chosen.append(pool[stale[1]])
        times_chosen.update({term for term, _ in chosen[-1].doubts})
    return chosen


def among_reviews(predictor: "Predictor", reviews: Iterable[Row]) -> Iterator[Candidate]:
    """Yield each readable review with the aspects that the model finds in it."""
    from absa_fl.inference.finder import AspectFinder

    threshold = check_finds_aspects(predictor.bundle.extraction).threshold
    finder = AspectFinder(predictor.bundle, min(_FAINTEST, threshold))
    for result in finder.extract(map(Review, reviews)):
        row, marks, doubts = result.review.row, [], []
        for one in result.aspects:
            term, right = result.words(one.span), one.confidence * _sureness(one.decision)
            if one.confidence >= threshold:
                written = row.text[slice(*one.span)]
                marks.append(Mark(written, one.span, one.decision.label, tuple(one.opinions)))
            doubts.append((term.casefold(), min(1 - right, one.confidence)))
        if not result.skipped:
            yield Candidate(row.line, row.id, row.text, marks, doubts)


def among_named_aspects(predictor: "Predictor", rows: Iterable[Row]) -> Iterator[Candidate]:
    """Yield each text with the polarities of the aspects that its rows name."""
    in_order = sorted(predictor.predict(rows), key=lambda one: one.text)
    candidates = []
    for text, predictions in groupby(in_order, key=lambda one: one.text):
        own, marks, doubts = list(predictions), [], []
        for one in own:
            if one.decision:
                span = None if one.start is None else (one.start, one.start + len(one.aspect))
                marks.append(Mark(one.aspect, span, one.decision.label))
                doubts.append((one.aspect.casefold(), 1 - _sureness(one.decision)))
        if marks:
            candidates.append(Candidate(own[0].line, own[0].id, text, marks, doubts))
    return iter(sorted(candidates, key=lambda one: one.line))


def _sureness(decision: Decision) -> float:
    return decision.probabilities[decision.label]
