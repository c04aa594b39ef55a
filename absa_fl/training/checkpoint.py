"""What training stores: the checkpoint of loop.py, and finished results that later runs reuse.

A file holds groups of tensors as arrays with names like `model/head.weight`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from absa_fl.core import events
from absa_fl.core.errors import AbsaError, explain
from absa_fl.core.versioned import TensorFormat
from absa_fl.tasks.found import NO
from absa_fl.training.trainer import FROZEN_HASH, Trainer

# Among a stored file's fields, this says that it is from before a finder had the heads below.
LACKS_HEADS = "lacks_heads"
_OPINION_HEADS = ("span_heads.complaint.", "span_heads.praise.", "span_heads.words_polarity.")
_CATEGORY_HEAD = "span_heads.category_"


class _Storable(Protocol):
    def save(self, file: Path, /) -> None: ...


_Result = TypeVar("_Result", bound=_Storable)


@dataclass(frozen=True)
class Checkpoint:
    """A file for a trainer's weights, moments and step, to be saved `every` so many seconds."""

    file: Path
    every: float

    def save(self, trainer: Trainer) -> None:
        groups = {"model": trainer.weights(), "moments": trainer.optimizer_state()}
        _FORMAT.write(self.file, {"step": trainer.step}, as_arrays(groups))

    def trains_every_weight(self) -> bool:
        """Return whether the file exists, and is from training in which nothing was frozen."""
        return self.file.exists() and f"model/{FROZEN_HASH}" not in _FORMAT.read(self.file).arrays

    def load_into(self, trainer: Trainer) -> None:
        """Put the trainer at the saved step, if the file exists."""
        if not self.file.exists():
            return
        fields, arrays = _FORMAT.read(self.file)
        weights = group_of(arrays, "model")
        if fields.get(LACKS_HEADS):
            weights = untaught_heads(trainer.weights()) | weights
        trainer.load_weights(weights)
        trainer.restore(fields["step"], group_of(arrays, "moments"))
        events.info(f"Resuming after step {trainer.step:,}")


def load_or_train(
    file: Path, load: Callable[[Path], _Result], train: Callable[[], _Result], plural: str
) -> _Result:
    """Return what `file` holds, or train and store it. `plural` names that in a warning."""
    if file.exists():
        try:
            return load(file)
        except AbsaError:
            events.warn(f"The cached {plural} in {file} are damaged, and will be trained again.")
    result = train()
    try:
        result.save(file)
    except (OSError, AbsaError) as error:
        events.warn(
            f"The {plural} were not cached, so the next run trains them too. {explain(error)}"
        )
    return result


def untaught_heads(new_weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights that complete a file which `LACKS_HEADS`, given a new model's.

    Until they are trained, they find no opinion and pass no gradient down. So a stored best epoch
    answers as it did, where random heads would invent opinions.
    """
    heads = {}
    for name, weight in new_weights.items():
        if name.startswith(_OPINION_HEADS):
            heads[name] = torch.zeros_like(weight, device="cpu")
            if name.endswith(".bias"):
                heads[name][NO] = 2
        elif name.startswith(_CATEGORY_HEAD):
            heads[name] = weight.to("cpu", copy=True)
    return heads


def as_arrays(groups: Mapping[str, Mapping[str, Tensor]]) -> dict[str, NDArray[Any]]:
    """Return the arrays that a file holds for these groups of tensors."""
    return {
        f"{group}/{name}": tensor.cpu().numpy()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }


def group_of(arrays: Mapping[str, NDArray[Any]], group: str) -> dict[str, Tensor]:
    """Return one group's tensors from a file's arrays."""
    return {
        path.removeprefix(f"{group}/"): torch.from_numpy(array)
        for path, array in arrays.items()
        if path.startswith(f"{group}/")
    }


def _migrate(fields: dict[str, Any], version: int) -> None:
    fields[LACKS_HEADS] = version < 2


_FORMAT = TensorFormat(
    "trainer's checkpoint", 2, "Remove it, and that training begins again.", _migrate
)
