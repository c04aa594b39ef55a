"""A contender's side of the turns. It needs only the standard library, for a peer's environment."""

import json
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

_EXTRACTION_SIZES = (1, 8, 32)

JobExample = tuple[str, str, int | None, int]  # Text, aspect, its place, and the label.


@dataclass(frozen=True)
class Job:
    settings: dict[str, Any]  # Of absa-fl, resolved. The peers take theirs from it.
    examples: list[JobExample]
    turns: list[list[list[int]]]  # Each turn's batches, as rows of `examples`.

    @classmethod
    def read(cls, file: str) -> Self:
        return cls(**json.loads(Path(file).read_bytes()))

    @property
    def batches(self) -> list[list[int]]:
        return [batch for turn in self.turns for batch in turn]


def peak_gib(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


class Pacer:
    """Standard input starts a turn, and standard output gets its report and nothing else."""

    def __init__(self, job: Job) -> None:
        self.note = ""  # What the contender chose for itself.
        self._turns = iter(job.turns)
        self._reports = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def run(self, take: Callable[[list[list[int]]], object]) -> None:
        """For a contender that can be handed a turn's batches."""
        while True:
            take(self._wait())
            self._report()

    def run_at_best_size(
        self,
        work: Callable[[list[int], int], object],
        sizes: Sequence[int],
        trial_rows: int | None = None,
    ) -> None:
        """For one that takes rows and a batch size.

        The first turn chooses the size, on all of its rows or on the first `trial_rows`.
        """
        best = 0

        def take(turn: list[list[int]]) -> None:
            nonlocal best
            if best:
                work(turn[0], best)
            else:
                best = self._best_batch_size(partial(work, turn[0][:trial_rows]), sizes)

        self.run(take)

    def run_extractor(self, extract: Callable[[list[int], int], int]) -> None:
        """For one that takes rows and a batch size, and returns how many aspects it has found.

        The whole first turn chooses the size, since a few reviews do not show what padding costs.
        """

        def work(rows: list[int], size: int) -> None:
            self.note = f"batch {size}, {extract(rows, size)} aspects"

        self.run_at_best_size(work, _EXTRACTION_SIZES)

    def follow_the_optimizer(self) -> None:
        """For one with a loop of its own: it is held after each turn's last step."""
        from torch.optim.optimizer import register_optimizer_step_post_hook

        steps = len(self._wait())

        def after_step(*_: object) -> None:
            nonlocal steps
            if not (steps := steps - 1):
                self._report()
                steps = len(self._wait())

        register_optimizer_step_post_hook(after_step)

    def _best_batch_size(self, trial: Callable[[int], object], sizes: Sequence[int]) -> int:
        seconds = dict.fromkeys(sizes, float("inf"))
        for size in [*sizes, *reversed(sizes)]:
            began = time.perf_counter()
            trial(size)
            seconds[size] = min(seconds[size], time.perf_counter() - began)
        best = min(sizes, key=seconds.__getitem__)
        self.note = f"batch {best}"
        return best

    def _wait(self) -> list[list[int]]:
        if not sys.stdin.readline():
            sys.exit()
        self._began = time.perf_counter()
        return next(self._turns)

    def _report(self) -> None:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._began
        peak = peak_gib(resource.getrusage(resource.RUSAGE_SELF))
        print(json.dumps([seconds, peak, self.note]), file=self._reports, flush=True)
