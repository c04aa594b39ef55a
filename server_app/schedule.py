"""Which example fills each place in each batch."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from absa_fl.config.settings import ScheduleSettings
from absa_fl.core.arrays import Ints


@dataclass(frozen=True)
class Schedule:
    """An epoch is a seeded shuffle of all nodes' examples, numbered node after node. So a batch
    mixes nodes in proportion to their sizes, and training equals training on the pooled data."""

    examples: int
    batch_size: int
    seed: int
    total_steps: int
    patience: int | None = None

    @classmethod
    def plan(cls, examples: int, settings: ScheduleSettings, seed: int) -> Self:
        """Plan whole epochs over so many `examples`, within the settings' bounds on the steps."""
        per_epoch = math.ceil(examples / settings.batch_size)
        steps = per_epoch * max(settings.epochs, math.ceil(settings.min_steps / per_epoch))
        steps = min(steps, settings.max_steps or steps)
        return cls(examples, settings.batch_size, seed, steps, settings.patience)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    @property
    def epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    def first_step(self, epoch: int) -> int:
        return min(epoch * self.steps_per_epoch, self.total_steps)

    def __str__(self) -> str:
        early = self.patience and self.patience < self.epochs - 1
        return (
            f"{self.total_steps:,} steps of {self.batch_size} examples, in "
            f"{self.epochs} epoch{'s' * (self.epochs > 1)}"
            + (f", or until {self.patience} in a row bring no better dev F1" if early else "")
        )

    def batches(self, epoch: int, from_step: int = 0) -> list[Ints]:
        """Return the epoch's batches from `from_step` on. Epochs and steps count from 0."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.examples)
        firsts = range(0, self.examples, self.batch_size)
        return [
            order[first : first + self.batch_size]
            for step, first in enumerate(firsts, start=epoch * self.steps_per_epoch)
            if from_step <= step < self.total_steps
        ]

    def rounds(self, epoch: int, most_steps: int) -> list[range]:
        """Divide an epoch's steps evenly, as a short last round would be a sum of few examples."""
        first = epoch * self.steps_per_epoch
        steps = min(self.steps_per_epoch, self.total_steps - first)
        count = math.ceil(steps / most_steps)
        ends = [first + steps * part // count for part in range(count + 1)]
        return list(map(range, ends, ends[1:]))
