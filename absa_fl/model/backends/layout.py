"""Moves between rows that lie end to end and a padded block."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Ints


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device. On CUDA, the copy does not wait for work queued before it."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def indices(array: Ints, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(array.astype(np.int64)), device)


@dataclass(frozen=True)
class Layout:
    """Where B groups of rows lie in a block that is padded to the longest group."""

    mask: Tensor  # [B, longest], true on real rows
    places: Tensor  # [rows] each row's place in the flattened block

    @classmethod
    def of(cls, lengths: Ints, device: torch.device) -> Self:
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        places = indices(np.flatnonzero(mask), device)
        return cls(to_device(torch.from_numpy(mask), device), places)

    def pad(self, rows: Tensor, fill: int = 0) -> Tensor:
        """Put the rows into the block: [rows, ...] -> [B, longest, ...]."""
        block = rows.new_full((self.mask.numel(), *rows.shape[1:]), fill)
        return block.index_copy_(0, self.places, rows).view(*self.mask.shape, *rows.shape[1:])

    def unpad(self, block: Tensor) -> Tensor:
        """Take the real rows out of the block: [B, longest, ...] -> [rows, ...]."""
        return block.flatten(0, 1).index_select(0, self.places)
