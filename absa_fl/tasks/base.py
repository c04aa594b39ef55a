"""What the rest of the code knows about a task, the papers' task, and the loss of every task.

The loss is a softmax cross-entropy across two machines: a node computes it, and the server corrects
it. `o` stands for the logits [U, C] of U units over C classes, and `g` for dL/do.
CONTRIBUTING.md shows how to add a task.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import POLARITIES, Document, Example, Mention, polarity_examples
from absa_fl.privacy.label_noise import noise_rate_for, unbiased_counts, whole_counts
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.heads import Head
from absa_fl.tasks.inputs import Inputs
from absa_fl.tasks.metrics import USUAL_THRESHOLD, GoldSpans, Scores


class Decision(NamedTuple):
    """The model's answer for one unit: the likeliest class, and every class's probability."""

    label: str
    probabilities: dict[str, float]


class LabelledInputs(NamedTuple):
    """Encoded examples with the label of each unit."""

    inputs: Inputs
    labels: Ints  # [U]
    gold: GoldSpans | None = None  # What the aspects that a model finds are scored against.


@dataclass(frozen=True)
class Loss:
    """Each unit's loss L [U] and its gradient dL/do [U, C], at some logits `o`."""

    values: Floats
    gradient: Floats

    def take(self, units: Ints) -> "Loss":
        return Loss(self.values[units], self.gradient[units])


class Task(ABC):
    """A task divides each example into units, and puts each unit into one of its C `classes`.

    The messages, the trainers and both modes handle only logits of the shape [units, C]. A
    subclass names its classes, and says what the units are and what their labels are. The loss,
    the statistics and the decoding have defaults that suit any such classification.
    """

    classes: tuple[str, ...]  # The output layer has one logit for each.
    heads: Sequence[Head] = ()  # Only a task that finds aspects has any. The first has `classes`.
    max_units: int  # The most units in one example. The server refuses answers that exceed it.
    most_examples = 32_768  # So many examples' units fit one message.
    finds_aspects = False  # Whether its rows are marked texts, and its model has heads for spans.

    @property
    def logit_width(self) -> int:
        """The number of columns in a table of logits: the most classes of any head."""
        return max([len(self.classes), *(len(head.classes) for head in self.heads)])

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

    def encode_to_score(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        """Do the same for dev or test rows."""
        return self.encode_labelled(featurizer, rows)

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


class PolarityTask(Task):
    """The papers' task: is a sentence negative, neutral or positive about a given aspect?

    Each example has one unit, which is its aspect, and the label that its file gives it.
    """

    classes = POLARITIES
    max_units = 1

    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        return featurizer.encode(mentions)

    def labels(self, examples: Sequence[Example], inputs: Inputs) -> Ints:
        return np.array([example.label for example in examples], dtype=np.int64)

    def noise_rate(self, label_epsilon: float | None) -> float:
        return noise_rate_for(label_epsilon)


POLARITY = PolarityTask()


def cross_entropy(logits: Floats, labels: Ints, noise_rate: Floats | float = 0) -> Loss:
    """Return the loss of `labels` [U], each of which was redrawn with the probability r.

    L = -log((1 - r) softmax(o)[label] + r / C)

    So the model learns the true labels' probabilities, and not those of the noisy ones.
    """
    log_p, one_hot = _log_softmax(logits), np.eye(logits.shape[1])[labels]
    if not np.any(noise_rate):
        return Loss(-(one_hot * log_p).sum(axis=1), np.exp(log_p) - one_hot)
    joint = log_p + label_log_likelihood(one_hot, noise_rate)
    reported = np.logaddexp.reduce(joint, axis=1, keepdims=True)
    return Loss(np.maximum(-reported[:, 0], 0), np.exp(log_p) - np.exp(joint - reported))


def label_log_likelihood(one_hot: Floats, noise_rate: Floats | float) -> Floats:
    """Return log P(the reported label | the true class), [U, C].

    With it, the gradient of the noisy loss is softmax(o) - softmax(o + this).
    """
    rate = np.reshape(noise_rate, (-1, 1))
    with np.errstate(divide="ignore"):
        result: Floats = np.log((1 - rate) * one_hot + rate / one_hot.shape[1])
    return result


def allow_for_noise(loss: Loss, logits: Floats, noise_rate: Floats) -> Loss:
    """Turn a node's plain loss at `logits` into the loss of its noisy labels.

    The server does this, and not the node, because only a plain loss can be moved to newer logits.
    """
    if not noise_rate.any():
        return loss
    return cross_entropy(logits, targets(loss, logits).argmax(axis=1), noise_rate)


def targets(loss: Loss, logits: Floats) -> Floats:
    """Return softmax(o) - g, [U, C]. For a plain loss at `logits`, that is the one-hot labels."""
    return np.exp(_log_softmax(logits)) - loss.gradient


def correct_stale_gradient(loss: Loss, old_logits: Floats, new_logits: Floats) -> Loss:
    """Return exactly the loss that the node would have computed at `new_logits`.

    g' = g + softmax(o') - softmax(o)
    L' = L - (softmax(o) - g) . (log_softmax(o') - log_softmax(o))
    """
    old, new = _log_softmax(old_logits), _log_softmax(new_logits)
    target = targets(loss, old_logits)
    return Loss(loss.values - (target * (new - old)).sum(axis=1), np.exp(new) - target)


def _log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result
