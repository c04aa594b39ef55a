"""The checkpoint of training that involves no node: a student's, or a public start's."""

import time
from pathlib import Path

from absa_fl.runtime import events
from absa_fl.storage.tensors import TensorFormat
from absa_fl.training.stored import as_arrays, group_of
from absa_fl.training.trainer import FROZEN_HASH, Trainer

_FORMAT = TensorFormat("trainer's checkpoint", 1, "Remove it, and that training begins again.")


class TrainerCheckpoint:
    """A trainer's weights, moments and step, which are saved after `every` so many seconds."""

    def __init__(self, trainer: Trainer, file: Path, every: float) -> None:
        self._trainer, self._file, self._every = trainer, file, every
        self._saved_at = time.monotonic()

    @staticmethod
    def trains_every_weight(file: Path) -> bool:
        return FROZEN_HASH not in group_of(_FORMAT.read(file).arrays, "model")

    def load_if_present(self) -> None:
        if self._file.exists():
            fields, arrays = _FORMAT.read(self._file)
            self._trainer.load_weights(group_of(arrays, "model"))
            self._trainer.restore(fields["step"], group_of(arrays, "moments"))
            events.info(f"Resuming after step {self._trainer.step:,}")

    def save_if_due(self, stopping: bool) -> None:
        if stopping or time.monotonic() - self._saved_at >= self._every:
            self._saved_at = time.monotonic()
            groups = {"model": self._trainer.weights(), "moments": self._trainer.optimizer_state()}
            _FORMAT.write(self._file, {"step": self._trainer.step}, as_arrays(groups))
