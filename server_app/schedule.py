"""Which example fills each place in each batch, and how many batches travel together."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from absa_fl.arrays import Ints
from absa_fl.config.settings import Settings

_FIRST_WINDOW = 16  # Until a step has been timed.
_WINDOW_SECONDS = 20
_WINDOW_EXAMPLES = 32_768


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
    def plan(cls, examples: int, settings: Settings) -> Self:
        per_epoch = math.ceil(examples / settings.batch_size)
        steps = per_epoch * max(settings.epochs, math.ceil(settings.min_steps / per_epoch))
        steps = min(steps, settings.max_steps or steps)
        return cls(examples, settings.batch_size, settings.seed, steps, settings.patience)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    @property
    def epochs(self) -> int:
        return math.ceil(self.total_steps / self.steps_per_epoch)

    def __str__(self) -> str:
        early = self.patience and self.patience < self.epochs - 1
        return (
            f"{self.total_steps:,} steps of {self.batch_size} examples, in "
            f"{self.epochs} epoch{'s' * (self.epochs > 1)}"
            + (f", or until {self.patience} in a row bring no better dev F1" if early else "")
        )

    def batches(self, epoch: int, from_step: int = 0) -> list[Ints]:
        order = np.random.default_rng([self.seed, epoch]).permutation(self.examples)
        firsts = range(0, self.examples, self.batch_size)
        return [
            order[first : first + self.batch_size]
            for step, first in enumerate(firsts, start=epoch * self.steps_per_epoch)
            if from_step <= step < self.total_steps
        ]


def window_for(round_trip: float, step_seconds: float | None, batch_size: int) -> int:
    """Enough batches to keep the server busy for two round trips, and to make the exchange's own
    work, which takes the server's processor too, a small part of the whole."""
    seconds = max(2 * round_trip, _WINDOW_SECONDS)
    steps = math.ceil(seconds / step_seconds) if step_seconds else _FIRST_WINDOW
    return min(steps, _WINDOW_EXAMPLES // batch_size)
