"""What a run has recorded about its training so far. A checkpoint stores it as `tally`."""

import math
from collections import Counter
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from absa_fl.runs.schema import Epoch
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.metrics import ExtractionScores, Scores
from absa_fl.tasks.span_metrics import USUAL_THRESHOLD

_CURVE_POINTS = 60


class CurvePoint(NamedTuple):
    """A stretch of the loss curve, which ends at `step`."""

    step: int
    summed_loss: float
    examples: int


class TrainingHistory(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    fingerprints: list[str]  # Of the nodes' data, in the order of their names.
    epochs: list[Epoch] = Field(default=[], alias="history")
    curve: list[CurvePoint] = []
    epoch_loss: float = 0
    epoch_examples: int = 0
    examples: int = 0
    train_seconds: float = 0
    missed: Counter[str] = Counter()  # The training examples that each node was away for.

    # These are for secure mode.
    repeated_sums: int = 0
    missed_steps: Counter[str] = Counter()  # Of a private run, by the node that was away.
    vocabulary: str | None = None  # The tokenizer's digest, which its fingerprints do not cover.
    calibration_nodes: list[str] | None = None  # Those in the one sum that may be unmasked.
    calibration: Calibration | None = None
    scoring_nodes: dict[str, list[str]] = {}  # The same for the sums of each split's counts.

    @property
    def best(self) -> Epoch:
        return reduce(lambda best, epoch: epoch if epoch.beats(best) else best, self.epochs)

    @property
    def threshold(self) -> float:
        """The least confidence of a found aspect, as the best epoch's dev data has chosen it."""
        epochs = [self.best, *reversed(self.epochs)] if self.epochs else []
        dev = (one for epoch in epochs for one in epoch.dev.values())  # Some may have no scores.
        chosen = (one.threshold for one in dev if isinstance(one, ExtractionScores))
        return next(chosen, USUAL_THRESHOLD)

    @property
    def mean_epoch_loss(self) -> float | None:
        """It is None in a private run, whose nodes tell no loss."""
        return self.epoch_loss / self.epoch_examples if self.epoch_examples else None

    def add(self, steps: range, total_steps: int, summed_loss: float, examples: int) -> None:
        """Record finished `steps`, which count from 0, and the summed loss of their examples."""
        self.epoch_loss += summed_loss
        self.epoch_examples += examples
        self.examples += examples
        stretch = math.ceil(total_steps / _CURVE_POINTS)
        if (steps.stop - 1) // stretch > (steps.start - 1) // stretch:
            self.curve.append(CurvePoint(steps.stop, 0, 0))
        last = self.curve[-1]
        self.curve[-1] = CurvePoint(
            steps.stop, last.summed_loss + summed_loss, last.examples + examples
        )

    def close_epoch(self, step: int, dev: dict[str, Scores]) -> Epoch:
        """Record the epoch that ended at `step`, with its scores by data set."""
        epoch = Epoch(
            epoch=len(self.epochs) + 1,
            step=step,
            loss=self.mean_epoch_loss,
            mean_dev_f1=fmean(scores.f1 for scores in dev.values()) if dev else None,
            dev=dev,
        )
        self.epochs.append(epoch)
        self.epoch_loss = self.epoch_examples = 0
        return epoch
