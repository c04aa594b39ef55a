"""What a model has found in some examples, and how spans follow from the tags of words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.core.arrays import Floats, Ints, starts
from absa_fl.data.document import POLARITIES

TAGS = "O", "B", "I"  # A word is outside a span, begins one, or is inside one.
OUTSIDE, BEGIN, INSIDE = range(len(TAGS))
NO, YES = range(2)  # The classes of a question, such as whether an opinion is about an aspect.
NO_SPAN = (0, 0)
OPINION_THRESHOLD = 0.4  # For an opinion's confidence, times that of its link to the aspect.

_LONGEST_SPAN = 16  # In words.


class Whole(IntEnum):
    """The columns of `Found.whole`. A span takes two, and is `NO_SPAN` if it is missing."""

    EXAMPLE, THRESHOLD, ASPECT, WORDS, POLARITY = 0, 1, 2, 4, 6
    CATEGORY = 7  # A place in the example's list, or -1 for none.


WHOLE_COLUMNS = Whole.CATEGORY + 1


@dataclass(frozen=True)
class Found:
    """M aspects with K opinion words in all, and J whole opinions. Spans count tokens.

    The whole opinions depend on the least confidence of an aspect, so they are given for each of
    the thresholds that were asked for.
    """

    aspects: Ints  # [M, 3] the example, its first token, and the one after its last
    confidences: Floats  # [M]
    polarity_logits: Floats  # [M, 3]
    opinions: Ints  # [K, 3] the index of its aspect, its first token, and the one after its last
    whole: Ints  # [J, 8] with the columns of `Whole`
    whole_confidences: Floats  # [J]

    def renumbered(self, numbers: Ints) -> "Found":
        """Give each example its number in `numbers`, and leave out those that have -1."""
        examples = numbers[self.aspects[:, 0]]
        kept = examples >= 0
        opinions = self.opinions[kept[self.opinions[:, 0]]]
        owners = numbers[self.whole[:, Whole.EXAMPLE]]
        return Found(
            np.column_stack([examples, self.aspects[:, 1:]])[kept],
            self.confidences[kept],
            self.polarity_logits[kept],
            np.column_stack([np.cumsum(kept)[opinions[:, 0]] - 1, opinions[:, 1:]]),
            np.column_stack([owners, self.whole[:, 1:]])[owners >= 0],
            self.whole_confidences[owners >= 0],
        )

    def take(self, examples: Ints, total: int) -> "Found":
        """Return what was found in these `examples` of so many, numbered in their order."""
        numbers = np.full(total, -1)
        numbers[examples] = np.arange(len(examples))
        return self.renumbered(numbers)

    def arrays(self) -> dict[str, NDArray[Any]]:
        return dict(vars(self))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(**{name: arrays[name] for name in vars(_NOTHING_FOUND)})

    @classmethod
    def join(cls, parts: Sequence["Found"]) -> Self:
        """Lay `parts` end to end. Their examples keep their numbers."""
        parts = [_NOTHING_FOUND, *parts]
        firsts = starts(np.array([len(part.aspects) for part in parts]))
        moved = [
            part.opinions + np.array([first, 0, 0])
            for part, first in zip(parts, firsts, strict=True)
        ]
        arrays = {name: [vars(part)[name] for part in parts] for name in vars(_NOTHING_FOUND)}
        return cls(**{k: np.concatenate(v) for k, v in (arrays | {"opinions": moved}).items()})


_NO_SPANS = np.empty((0, 3), dtype=np.int64)
_NO_OPINIONS = np.empty((0, WHOLE_COLUMNS), dtype=np.int64), np.empty(0)
_NOTHING_FOUND = Found(
    _NO_SPANS, np.empty(0), np.empty((0, len(POLARITIES))), _NO_SPANS, *_NO_OPINIONS
)


class WordSpans(NamedTuple):
    """Spans of words in the order of the text. No two overlap."""

    first: Ints
    last: Ints
    confidences: Floats


def likely_spans(tags: Floats, examples: Ints, floor: float) -> WordSpans:
    """Return the spans whose confidence is at least `floor`.

    `tags` [W, 3] are the words' probabilities, and `examples` [W] says whose each word is. A span's
    confidence is the probability that it begins at its first word, goes on, and ends at its last:

        (P_first(B) + P_first(I) P_before(O)) x P(I) of each later word x (1 - P_after(I))

    Of two spans that overlap, the likelier one stays. So a higher floor only takes spans away.
    """
    continues = np.append(False, examples[1:] == examples[:-1])[: len(tags)]
    after_outside = np.where(continues, np.roll(tags[:, OUTSIDE], 1), 1)
    goes_on = np.append(tags[:, INSIDE] * continues, 0)
    so_far, first = tags[:, BEGIN] + tags[:, INSIDE] * after_outside, np.arange(len(tags))
    candidates: list[tuple[float, int, int]] = []
    for length in range(1, _LONGEST_SPAN + 1):
        so_far, first = so_far[so_far >= floor], first[so_far >= floor]
        confidence = so_far * (1 - goes_on[first + length])
        begins, likely = first[confidence >= floor], confidence[confidence >= floor]
        candidates += zip((-likely).tolist(), begins.tolist(), begins + length - 1, strict=True)
        so_far = so_far * goes_on[first + length]

    taken, chosen = bytearray(len(tags)), []
    for negated, begin, last in sorted(candidates):
        if not any(taken[begin : last + 1]):
            taken[begin : last + 1] = b"\1" * (last + 1 - begin)
            chosen.append((begin, last, -negated))
    table = np.array(sorted(chosen)).reshape(-1, 3)
    return WordSpans(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2])


def rough_spans(tags: Floats, examples: Ints, floor: float) -> WordSpans:
    """Return each run of words that all have a probability of at least `floor` to be in a span.

    Where the edges of a long span are unsure, its likeliest exact form is one word, such as "Got"
    in "Got locked out". A run has them all. Its confidence is their mean probability.
    """
    inside = 1 - tags[:, OUTSIDE]
    likely = inside >= floor
    joined = likely[1:] & likely[:-1] & (examples[1:] == examples[:-1])
    first = np.flatnonzero(likely & ~np.append(False, joined))
    last = np.flatnonzero(likely & ~np.append(joined, False))
    sums = np.append(0, np.cumsum(inside, dtype=np.float64))
    return WordSpans(first, last, (sums[last + 1] - sums[first]) / (last + 1 - first))
