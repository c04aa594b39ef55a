"""What the rest of the code knows about a task. CONTRIBUTING.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.data.document import Document, Example, Mention, polarity_examples
from absa_fl.errors import AbsaError
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Inputs
from absa_fl.privacy.label_noise import unbiased_counts, whole_counts
from absa_fl.tasks.loss import Loss, cross_entropy
from absa_fl.tasks.metrics import Scores
from absa_fl.tasks.span_metrics import USUAL_THRESHOLD, GoldSpans


class Decision(NamedTuple):
    """The model's answer for one unit: the likeliest class, and every class's probability."""

    label: str
    probabilities: dict[str, float]


class LabelledInputs(NamedTuple):
    inputs: Inputs
    labels: Ints  # [U]
    gold: GoldSpans | None = None  # What the aspects that a model finds are scored against.


class Task(ABC):
    """A task divides each example into units, and puts each unit into one of its C `classes`.

    The messages, the trainers and both modes handle only logits of the shape [units, C]. A
    subclass names its classes, and says what the units are and what their labels are. The loss,
    the statistics and the decoding have defaults that suit any such classification.
    """

    classes: tuple[str, ...]  # The output layer has one logit for each.
    max_units: int  # The most units in one example. The server refuses answers that exceed it.
    most_examples = 32_768  # So many examples' units fit one message.
    finds_aspects = False  # Whether its rows are marked texts, and its model has heads for spans.

    @abstractmethod
    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        """Return the model's inputs, with the span of each unit."""

    @abstractmethod
    def labels(self, examples: Sequence[Example], inputs: Inputs) -> Ints:
        """Return the index of each unit's class, [U], given the `inputs` of these `examples`."""

    def encode_labelled(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        """Return all that a node keeps of its rows."""
        examples = polarity_examples(rows)
        inputs = self.encode(featurizer, examples)
        return LabelledInputs(inputs, self.labels(examples, inputs))

    def noise_rate(self, label_epsilon: float | None) -> float:
        """Return the probability that a node with this epsilon has redrawn a unit's label."""
        if label_epsilon is not None:
            raise AbsaError("This task has no label noise. Drop --label-epsilon.")
        return 0

    def loss(self, logits: Floats, labels: Ints, noise_rate: float = 0) -> Loss:
        """Return each unit's loss and gradient.

        Split mode needs this to be a softmax cross-entropy against fixed targets, since the server
        moves it to newer logits with `correct_stale_gradient`.
        """
        return cross_entropy(logits, labels, noise_rate)

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return len(self.classes), len(self.classes)

    def statistics(self, logits: Floats, labels: Ints, unit_counts: Ints) -> Ints:
        """Return counts that add up over examples and nodes: by default, the confusion matrix.

        They are all that a node reports about its dev and test data. `unit_counts` [B] says where
        one example ends and the next begins.
        """
        confusion = np.zeros((len(self.classes), len(self.classes)), dtype=np.int64)
        np.add.at(confusion, (labels, logits.argmax(axis=1)), 1)
        return confusion

    def could_count(self, statistics: Ints, examples: int) -> bool:
        """Return whether so many examples could have given these statistics."""
        return bool(examples <= statistics.sum() <= examples * self.max_units)

    def best_threshold(self, statistics: Sequence[Ints]) -> float:
        """Choose the least confidence of a found aspect, from each data set's dev statistics."""
        return USUAL_THRESHOLD

    def scores(
        self,
        statistics: Sequence[Ints],
        noise_rates: Sequence[float],
        threshold: float = USUAL_THRESHOLD,
    ) -> Scores:
        """Return the scores of several parts together, each corrected for its label noise."""
        estimates = list(map(unbiased_counts, statistics, noise_rates))
        return Scores.of(whole_counts(np.sum(estimates, axis=0)))

    def decode(self, probabilities: Floats) -> list[Decision]:
        """Return the decision for each unit, from its probabilities [U, C]."""
        best = probabilities.argmax(axis=1).tolist()
        return [
            Decision(self.classes[label], dict(zip(self.classes, row, strict=True)))
            for label, row in zip(best, probabilities.tolist(), strict=True)
        ]
