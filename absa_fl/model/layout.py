"""Moves between rows that lie end to end and a padded block."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from absa_fl.inputs import Ints


def indices(array: Ints, device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.int64)).to(device)


@dataclass(frozen=True)
class Layout:
    mask: Tensor  # [B, longest], true on real rows
    places: Tensor  # [rows] each row's place in the flattened block

    @classmethod
    def of(cls, lengths: Ints, device: torch.device) -> Self:
        mask = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        return cls(torch.from_numpy(mask).to(device), indices(np.flatnonzero(mask), device))

    def pad(self, rows: Tensor, fill: int = 0) -> Tensor:
        """[rows, ...] -> [B, longest, ...]"""
        block = rows.new_full((self.mask.numel(), *rows.shape[1:]), fill)
        return block.index_copy_(0, self.places, rows).view(*self.mask.shape, *rows.shape[1:])

    def unpad(self, block: Tensor) -> Tensor:
        """[B, longest, ...] -> [rows, ...]"""
        return block.flatten(0, 1).index_select(0, self.places)
