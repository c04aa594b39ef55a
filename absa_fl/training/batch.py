"""A batch that the server can train on without waiting for its nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.features.inputs import Inputs
from absa_fl.tasks.base import Task
from absa_fl.tasks.loss import Loss, allow_for_noise, correct_stale_gradient, targets


@dataclass(frozen=True)
class TrainBatch:
    """Examples with the loss that their nodes computed at logits of 0.

    From that, the loss at any other logits follows exactly.
    """

    inputs: Inputs
    loss_at_zero: Loss
    noise_rate: Floats  # [U] the rate of noise in each unit's label

    def loss_at(self, logits: Floats) -> Loss:
        loss = correct_stale_gradient(self.loss_at_zero, np.zeros_like(logits), logits)
        return allow_for_noise(loss, logits, self.noise_rate)

    def targets(self) -> Floats:
        """Return the reported labels, one-hot: [U, C]."""
        return targets(self.loss_at_zero, np.zeros_like(self.loss_at_zero.gradient))

    @classmethod
    def labelled(cls, inputs: Inputs, labels: Ints, task: Task, noise_rate: float = 0) -> Self:
        """Make a batch from `labels` [U] that are at hand, as in a self-check or a benchmark."""
        loss = task.loss(np.zeros((len(labels), len(task.classes))), labels)
        return cls(inputs, loss, np.full(len(labels), noise_rate))
