"""The checkpoint of training that involves no node: a student's, or a public start's."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from absa_fl.core import events
from absa_fl.core.errors import AbsaError, explain
from absa_fl.core.versioned import TensorFormat
from absa_fl.training.trainer import FROZEN_HASH, Trainer

# MERGED absa_fl.training.stored:
# Groups of tensors as a file holds them: arrays under names like `model/head.weight`.


def as_arrays(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, NDArray[Any]]:
    return {
        f"{group}/{name}": tensor.cpu().numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def group_of(arrays: Mapping[str, NDArray[Any]], group: str) -> dict[str, Tensor]:
    return {
        path.removeprefix(f"{group}/"): torch.from_numpy(array)
        for path, array in arrays.items()
        if path.startswith(f"{group}/")
    }


# MERGED absa_fl.training.checkpoint:
# (the docstring above is this part's)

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


# MERGED absa_fl.runs.cache:
# What a run trains from public data alone, and later runs take from the cache.


class _Saved(Protocol):
    def save(self, file: Path, /) -> None: ...


Trained = TypeVar("Trained", bound=_Saved)


def load_or_train(
    file: Path, load: Callable[[Path], Trained], train: Callable[[], Trained], plural: str
) -> Trained:
    """Return what `file` holds, or train and store it. `plural` names that in a warning."""
    if file.exists():
        try:
            return load(file)
        except AbsaError:
            events.warn(f"The cached {plural} in {file} are damaged, and will be trained again.")
    trained = train()
    try:
        trained.save(file)
    except (OSError, AbsaError) as error:
        events.warn(
            f"The {plural} were not cached, so the next run trains them too. {explain(error)}"
        )
    return trained
