"""The task of `--find-aspects`: find a text's aspects, their polarities and their opinions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.data.document import POLARITIES, Document, Mention
from absa_fl.errors import ReportableError
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Head, Inputs
from absa_fl.privacy.options import NO_NOISE_ON_SPANS
from absa_fl.tasks import span_metrics
from absa_fl.tasks.base import LabelledInputs
from absa_fl.tasks.metrics import ExtractionScores, Scores
from absa_fl.tasks.polarity import PolarityTask
from absa_fl.tasks.span_labels import MAX_UNITS, encode_marked
from absa_fl.tasks.span_metrics import COUNTS_SHAPE, GOLD, PREDICTED, RIGHT, THRESHOLDS

_CELLS = len(POLARITIES) ** 2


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


class ExtractionTask(PolarityTask):
    """An example is a window of a text. span_labels.py shows its units.

    Each of the four kinds of unit has three classes, so all share one table of logits, and their
    joint loss is the plain sum. The `classes` are those of the polarity units.
    """

    finds_aspects = True
    max_units = MAX_UNITS
    most_examples = 4096

    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        """Encode given aspects, for `predict`. The model reads the text alone, as in training."""
        return featurizer.encode(mentions, with_aspect=False).with_heads(Head.POLARITY)

    def encode_labelled(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        return encode_marked(featurizer, rows)

    def noise_rate(self, label_epsilon: float | None) -> float:
        if label_epsilon is not None:
            raise ReportableError(NO_NOISE_ON_SPANS)
        return 0

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (1 + _CELLS + int(np.prod(COUNTS_SHAPE)),)

    def could_count(self, statistics: Ints, examples: int) -> bool:
        told = Statistics.of(statistics)
        most_right = np.minimum(told.counts[..., PREDICTED], told.counts[..., GOLD])
        return told.examples == examples and bool((told.counts[..., RIGHT] <= most_right).all())

    def best_threshold(self, statistics: Sequence[Ints]) -> float:
        return span_metrics.best_threshold([Statistics.of(one).counts for one in statistics])

    def scores(
        self,
        statistics: Sequence[Ints],
        noise_rates: Sequence[float],
        threshold: float = span_metrics.USUAL_THRESHOLD,
    ) -> Scores:
        total = Statistics.of(np.sum(statistics, axis=0))
        counts = total.counts[np.abs(THRESHOLDS - threshold).argmin()]
        return ExtractionScores.of_counts(total.confusion, counts, threshold)


EXTRACTION = ExtractionTask()
