"""All that a run has achieved so far, and the checkpoint that stores it."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from torch import Tensor

from absa_fl.errors import AbsaError
from absa_fl.runs.schema import Epoch
from absa_fl.storage.tensors import TensorFormat
from absa_fl.tasks.metrics import Scores
from absa_fl.training.stored import as_arrays, group_of
from server_app.federation import Federation
from server_app.history import TrainingHistory
from server_app.schedule import Schedule

# Version 4 lacks split mode's frozen weights and adapters. Version 3 also lacks secure mode's
# `unsent` and private runs, version 2 the dev scores of a model that finds aspects, and version 1
# the history's `vocabulary`, `calibration_nodes` and `calibration`.
_FORMAT = TensorFormat("checkpoint", 5, "Restore it from a copy, or remove it to begin at step 1.")


class Trainable(Protocol):
    """The weights that a run trains: split mode's `Trainer`, or secure mode's `Aggregator`."""

    step: int
    total_steps: int

    def weights(self) -> dict[str, Tensor]: ...
    def load_weights(self, weights: Mapping[str, Tensor]) -> None: ...
    def optimizer_state(self) -> dict[str, Tensor]: ...
    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None: ...


class RunState:
    """The model, its best weights and its history, saved to `file` after `every` so many seconds.

    The checkpoint holds the tensors `model/...`, `moments/...` (the optimiser's) and `best/...`,
    and the fields `step`, `tally` (the history) and `traffic`. It holds no input.
    """

    def __init__(self, model: Trainable, federation: Federation, file: Path, every: float) -> None:
        self.model, self.every = model, every
        self.history = TrainingHistory(fingerprints=federation.fingerprints)
        self.best_weights: dict[str, Tensor] = {}
        self._file, self._traffic = file, federation.traffic
        self._saved_at, self._saved = time.monotonic(), self._position()

    def epochs_left(self, schedule: Schedule) -> Iterator[int]:
        """Yield the epochs to train, counted from 0, until the schedule's patience has run out."""
        for epoch in range(len(self.history.epochs), schedule.epochs):
            if schedule.patience and epoch and epoch - self.history.best.epoch >= schedule.patience:
                return
            yield epoch

    def close_epoch(self, dev: dict[str, Scores]) -> Epoch:
        """Record an epoch's dev scores, and keep its weights if it is the best so far."""
        epoch = self.history.close_epoch(self.model.step, dev)
        if self.history.best is epoch:
            for name, weight in self.model.weights().items():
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
            "model": self.model.weights(),
            "moments": self.model.optimizer_state(),
            "best": self.best_weights,
        }
        fields = {
            "step": self.model.step,
            "tally": self.history.model_dump(),
            "traffic": self._traffic.model_dump(),
        }
        _FORMAT.write(self._file, fields, as_arrays(groups))
        self._saved = self._position()

    def save_history(self) -> None:
        """Store the history beside the last checkpoint's weights, once training has ended."""
        fields, arrays = _FORMAT.read(self._file)
        _FORMAT.write(self._file, fields | {"tally": self.history.model_dump()}, arrays)

    def load(self) -> None:
        """Continue from the checkpoint, unless the data, the tokenizer or the encoder differs."""
        fields, arrays = _FORMAT.read(self._file)
        stored, now = TrainingHistory.model_validate(fields["tally"]), self.history
        stored.vocabulary = stored.vocabulary or now.vocabulary
        if stored.fingerprints != now.fingerprints or stored.vocabulary != now.vocabulary:
            raise AbsaError(
                f"The nodes' data, their number or the tokenizer has changed since {self._file} "
                "was saved. Put them back as they were, or start a new run in another folder."
            )
        try:
            self.model.load_weights(group_of(arrays, "model"))
        except RuntimeError as error:
            raise AbsaError(
                f"{self._file} does not fit the encoder. Put back the one that the run began with."
            ) from error
        self.model.restore(fields["step"], group_of(arrays, "moments"))
        self.history, self.best_weights = stored, group_of(arrays, "best")
        self._traffic.to_node.update(fields["traffic"]["to_node"])
        self._traffic.from_node.update(fields["traffic"]["from_node"])
        self._saved = self._position()

    def _position(self) -> tuple[int, int]:
        return self.model.step, len(self.history.epochs)
