"""All that a run has achieved so far, and the checkpoint that stores it."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import torch
from pydantic import BaseModel

from absa_fl.errors import AbsaError
from absa_fl.storage.tensors import TensorFormat
from server_app.nodes.transport import Traffic
from server_app.schedule import Schedule

# Version 1 lacks the tally's `vocabulary`, `calibration_nodes` and `calibration`.
_FORMAT = TensorFormat("checkpoint", 2, "Restore it from a copy, or remove it to begin at step 1.")
_CURVE_POINTS = 60

Scores = dict[str, dict[str, Any]]  # By data set.


class LocalTrainer(Protocol):
    """Split mode's `Trainer`, or secure mode's `Aggregator`."""

    step: int
    total_steps: int

    def weights(self) -> dict[str, torch.Tensor]: ...
    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None: ...
    def moments(self) -> dict[str, torch.Tensor]: ...
    def restore(self, step: int, moments: Mapping[str, torch.Tensor]) -> None: ...


class Epoch(BaseModel):
    epoch: int
    step: int
    loss: float
    mean_dev_f1: float | None  # A final fit has no dev data, so its last epoch is its best.
    dev: Scores

    def beats(self, other: "Epoch") -> bool:
        """On the data sets that both were scored on, since a node may have been away for one."""
        shared = sorted(self.dev.keys() & other.dev.keys())
        ours, theirs = (sum(one.dev[name]["macro_f1"] for name in shared) for one in (self, other))
        return ours > theirs or not shared


class TrainingHistory(BaseModel):
    fingerprints: list[str]
    history: list[Epoch] = []
    curve: list[tuple[int, float, int]] = []  # A stretch's last step, summed loss and examples.
    epoch_loss: float = 0
    epoch_examples: int = 0
    examples: int = 0
    train_seconds: float = 0
    missed: Counter[str] = Counter()  # Training examples that a node was away for.
    repeated_sums: int = 0
    # These are for secure mode.
    vocabulary: str | None = None  # The tokenizer's digest, which its fingerprints do not cover.
    calibration_nodes: list[str] | None = None  # Those in the one sum that may be unmasked.
    calibration: dict[str, float] | None = None

    @property
    def best(self) -> Epoch:
        return reduce(lambda best, epoch: epoch if epoch.beats(best) else best, self.history)

    @property
    def mean_epoch_loss(self) -> float:
        return self.epoch_loss / max(self.epoch_examples, 1)


class RunState:
    """The checkpoint is one file: `model/...`, `moments/...` and `best/...` tensors, and the
    tally. It holds no input."""

    def __init__(
        self,
        learner: LocalTrainer,
        fingerprints: list[str],
        traffic: Traffic,
        file: Path,
        every: float,
    ) -> None:
        self.learner = learner
        self._traffic = traffic
        self.tally = TrainingHistory(fingerprints=fingerprints)
        self.best_weights: dict[str, torch.Tensor] = {}
        self._file, self.every = file, every
        self._saved_at, self._saved = time.monotonic(), self._position()

    def count_steps(
        self, steps: int, total: float, examples: int, seconds: float, later: int = 0
    ) -> None:
        """Those just taken, but for `later` ones, with the `total` loss of their examples."""
        tally, step = self.tally, self.learner.step - later
        tally.epoch_loss += total
        tally.epoch_examples += examples
        tally.examples += examples
        tally.train_seconds += seconds
        stretch = math.ceil(self.learner.total_steps / _CURVE_POINTS)
        if (step - 1) // stretch > (step - 1 - steps) // stretch:
            tally.curve.append((step, 0, 0))
        _, earlier_total, earlier_examples = tally.curve[-1]
        tally.curve[-1] = step, earlier_total + total, earlier_examples + examples

    def epochs_left(self, schedule: Schedule) -> Iterator[int]:
        """From 0. They end early once the schedule's `patience` have passed since the best."""
        for epoch in range(len(self.tally.history), schedule.epochs):
            if schedule.patience and epoch and epoch - self.tally.best.epoch >= schedule.patience:
                return
            yield epoch

    def close_epoch(self, dev: Scores) -> Epoch:
        tally = self.tally
        epoch = Epoch(
            epoch=len(tally.history) + 1,
            step=self.learner.step,
            loss=tally.mean_epoch_loss,
            mean_dev_f1=fmean(scores["macro_f1"] for scores in dev.values()) if dev else None,
            dev=dev,
        )
        tally.history.append(epoch)
        tally.epoch_loss = tally.epoch_examples = 0
        if tally.best is epoch:
            for name, weight in self.learner.weights().items():
                self.best_weights[name] = weight.to("cpu", copy=True)
        return epoch

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self.every:
            self.save()

    def save(self) -> None:
        if self._position() == self._saved:
            return
        self._saved_at = time.monotonic()
        groups = {
            "model": self.learner.weights(),
            "moments": self.learner.moments(),
            "best": self.best_weights,
        }
        arrays = {
            f"{group}/{name}": tensor.cpu().numpy()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
        }
        fields = {
            "step": self.learner.step,
            "tally": self.tally.model_dump(),
            "traffic": self._traffic.model_dump(),
        }
        _FORMAT.write(self._file, fields, arrays)
        self._saved = self._position()

    def save_tally(self) -> None:
        """Store the tally beside the last checkpoint's weights, once training has ended."""
        fields, arrays = _FORMAT.read(self._file)
        _FORMAT.write(self._file, fields | {"tally": self.tally.model_dump()}, arrays)

    def load(self) -> None:
        fields, arrays = _FORMAT.read(self._file)
        tally = TrainingHistory.model_validate(fields["tally"])
        now = self.tally
        tally.vocabulary = tally.vocabulary or now.vocabulary
        if tally.fingerprints != now.fingerprints or tally.vocabulary != now.vocabulary:
            raise AbsaError(
                f"The nodes' data, their number or the tokenizer has changed since {self._file} "
                "was saved. Put them back as they were, or start a new run in another folder."
            )
        groups: dict[str, dict[str, torch.Tensor]] = {"model": {}, "moments": {}, "best": {}}
        for path, array in arrays.items():
            group, name = path.split("/", 1)
            groups[group][name] = torch.from_numpy(array)
        try:
            self.learner.load_weights(groups["model"])
        except RuntimeError as error:
            raise AbsaError(
                f"{self._file} does not fit the encoder. Put back the one that the run began with."
            ) from error
        self.learner.restore(fields["step"], groups["moments"])
        self.tally, self.best_weights = tally, groups["best"]
        self._traffic.to_node.update(fields["traffic"]["to_node"])
        self._traffic.from_node.update(fields["traffic"]["from_node"])
        self._saved = self._position()

    def _position(self) -> tuple[int, int]:
        return self.learner.step, len(self.tally.history)
