"""All that a run has achieved so far, and the checkpoint that stores it."""

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from torch import Tensor

from absa_fl.errors import AbsaError
from absa_fl.runs.schema import Epoch
from absa_fl.runtime import events
from absa_fl.storage.tensors import TensorFormat
from absa_fl.tasks.metrics import Scores
from absa_fl.training.stored import as_arrays, group_of
from server_app.federation import Federation
from server_app.history import TrainingHistory
from server_app.schedule import Schedule

# Version 5 is from a release that read some files otherwise. Version 4 also lacks split mode's
# frozen weights and adapters, version 3 secure mode's `unsent` and private runs, version 2 the dev
# scores of a model that finds aspects, and version 1 the history's `vocabulary`,
# `calibration_nodes` and `calibration`.
_FORMAT = TensorFormat("checkpoint", 6, "Restore it from a copy, or remove it to begin at step 1.")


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
        self._read_otherwise = federation.manager.read_otherwise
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

    def save(self, in_any_case: bool = False) -> None:
        if self._position() == self._saved and not in_any_case:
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

    def load(self, schedule: Schedule) -> None:
        """Continue from the checkpoint, unless the data, the tokenizer or the encoder differs.

        An earlier release's checkpoint goes on with today's reading of the data, within its epoch.
        """
        fields, arrays = _FORMAT.read(self._file)
        stored, now = TrainingHistory.model_validate(fields["tally"]), self.history
        stored.vocabulary = stored.vocabulary or now.vocabulary
        may_differ = self._read_otherwise or _FORMAT.version_of(self._file) < _FORMAT.version
        differs = stored.fingerprints != now.fingerprints
        if reread := differs and may_differ and len(stored.fingerprints) == len(now.fingerprints):
            events.warn(
                "This release reads some of the data otherwise than the one that began the run, or "
                "the data has changed. The run goes on with the examples as they are now."
            )
            stored.fingerprints = now.fingerprints
            first, last = (schedule.first_step(len(stored.epochs) + more) for more in (0, 1))
            fields["step"] = min(max(fields["step"], first), last)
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
        if reread:
            _FORMAT.write(self._file, fields | {"tally": stored.model_dump()}, arrays)

    def _position(self) -> tuple[int, int]:
        return self.model.step, len(self.history.epochs)
