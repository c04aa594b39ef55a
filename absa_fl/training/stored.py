"""Groups of tensors as a file holds them: arrays under names like `model/head.weight`."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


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
