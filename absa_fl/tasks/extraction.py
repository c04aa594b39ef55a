"""The task of `--find-aspects`: find a text's opinions, their aspects and their categories."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.core.errors import AbsaError, ReportableError
from absa_fl.data.document import POLARITIES, Document, Mention
from absa_fl.privacy.options import NO_NOISE_ON_SPANS
from absa_fl.tasks.base import LabelledInputs, PolarityTask
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.found import NO_SPAN, OUTSIDE
from absa_fl.tasks.heads import BUILT_IN_HEADS, Head, Words
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.tasks.metrics import (
    COUNTS_SHAPE,
    GOLD,
    PREDICTED,
    RIGHT,
    THRESHOLDS,
    USUAL_THRESHOLD,
    ExtractionScores,
    GoldSpans,
    Scores,
    best_threshold,
)

_CELLS = len(POLARITIES) ** 2
# These come first, so that `max_units` cuts off no word and no part of a list of categories.
_FIRST_HEADS = HeadNumber.ASPECT_TAG, HeadNumber.OPINION_TAG, HeadNumber.CATEGORY
_FILLER_UNIT = (0, 1, 0, 0, HeadNumber.ASPECT_TAG, OUTSIDE)


class ExtractionTask(PolarityTask):
    """An example is a window of a text, and each of its units belongs to one of the `heads`.

    Those are the built-in heads and then the `added` ones. All share one table of logits, so their
    joint loss is the plain sum. The task's `classes` and its scores are those of the polarity head.
    """

    finds_aspects = True
    max_units = 2048  # An ordinary window has about 40.
    most_examples = 4096

    def __init__(self, *added: Head) -> None:
        self.heads = (*BUILT_IN_HEADS, *added)

    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        """Encode given aspects, for `predict`. The model reads the text alone, as in training."""
        return featurizer.encode(mentions, with_aspect=False).with_heads(HeadNumber.POLARITY)

    def encode_labelled(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        return self._encode(featurizer, rows, self._units)

    def encode_to_score(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        """Give every word a unit, marked or not, and of the true marks only the aspects."""

        def units(text: Document, words: Words) -> Iterator[tuple[int, ...]]:
            for span in words.tokens:
                yield *span, *NO_SPAN, HeadNumber.ASPECT_TAG, OUTSIDE
            yield from self._units(text, words, [HeadNumber.POLARITY])

        return self._encode(featurizer, rows, units)

    def _encode(
        self,
        featurizer: Featurizer,
        rows: Sequence[Document],
        units_of: Callable[[Document, Words], Iterator[tuple[int, ...]]],
    ) -> LabelledInputs:
        inputs, characters = encode_words(featurizer, [row.text for row in rows])
        edges = [slice(*edge) for edge in pairwise([0, *np.cumsum(inputs.unit_counts).tolist()])]

        def words() -> Iterator[Words]:
            return (Words(inputs.spans[edge], characters[edge]) for edge in edges)

        # An example needs a unit, even if its marks were cut off.
        by_text = [
            np.array([*islice(units, self.max_units)] or [_FILLER_UNIT], np.int32)
            for units in map(units_of, rows, words())
        ]
        names = featurizer.category_names([name for row in rows for name in row.categories])
        units = np.concatenate([np.empty((0, 6), np.int32), *by_text])
        labelled = replace(
            inputs,
            spans=units[:, :2],
            unit_counts=np.array([*map(len, by_text)], dtype=np.int32),
            partners=units[:, 2:4],
            heads=units[:, 4].astype(np.int8),
            name_tokens=names[0],
            name_lengths=names[1],
            name_counts=np.array([len(row.categories) for row in rows], dtype=np.int32),
        )
        return LabelledInputs(labelled, units[:, 5], GoldSpans.of(rows, words()))

    def _units(
        self, text: Document, words: Words, numbers: Sequence[int] = ()
    ) -> Iterator[tuple[int, ...]]:
        """Yield each unit's span, its partner's span, its head's number and its label."""
        for number in numbers or dict.fromkeys([*_FIRST_HEADS, *range(len(self.heads))]):
            head = self.heads[number]
            for span, label, partner in head.units(text, words):
                if not 0 <= label < len(head.classes):
                    raise AbsaError(
                        f"The head {head.name} must give labels from 0 to {len(head.classes) - 1}."
                    )
                yield *span, *partner, number, label

    def noise_rate(self, label_epsilon: float | None) -> float:
        if label_epsilon is not None:
            raise ReportableError(NO_NOISE_ON_SPANS)
        return 0

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (1 + _CELLS + int(np.prod(COUNTS_SHAPE)),)

    def could_count(self, statistics: Ints, examples: int) -> bool:
        reported_examples, _, counts = Statistics.of(statistics)
        most_right = np.minimum(counts[..., PREDICTED], counts[..., GOLD])
        return reported_examples == examples and bool((counts[..., RIGHT] <= most_right).all())

    def best_threshold(self, statistics: Sequence[Ints]) -> float:
        return best_threshold([Statistics.of(vector).counts for vector in statistics])

    def scores(
        self,
        statistics: Sequence[Ints],
        noise_rates: Sequence[float],
        threshold: float = USUAL_THRESHOLD,
    ) -> Scores:
        total = Statistics.of(np.sum(statistics, axis=0))
        counts = total.counts[np.abs(THRESHOLDS - threshold).argmin()]
        return ExtractionScores.of_counts(total.confusion, counts, threshold)


EXTRACTION = ExtractionTask()


class Statistics(NamedTuple):
    """What a node reports about its dev or test data, as the parts of one vector."""

    examples: int
    confusion: Ints  # [3, 3] of the polarities of the true aspects
    counts: Ints  # of `COUNTS_SHAPE`

    def vector(self) -> Ints:
        return np.concatenate([[self.examples], self.confusion.ravel(), self.counts.ravel()])

    @classmethod
    def of(cls, vector: Ints) -> "Statistics":
        confusion = vector[1 : 1 + _CELLS].reshape(len(POLARITIES), -1)
        return cls(int(vector[0]), confusion, vector[1 + _CELLS :].reshape(COUNTS_SHAPE))
