"""Attention over packed examples.

Attention needs rectangular blocks. Short examples share a shelf as wide as the longest one, and a
mask keeps them apart, so little of a block is padding.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from absa_fl.inputs import Ints, runs
from absa_fl.model.dropout import drop
from absa_fl.model.layout import indices


def assign_shelves(lengths: Ints) -> Ints:
    """Each example's shelf: longest first, on the first shelf that has room."""
    shelves = np.empty(len(lengths), dtype=np.int64)
    room = np.full(len(lengths), lengths.max())
    for example in np.argsort(-lengths, kind="stable"):
        shelves[example] = np.argmax(room >= lengths[example])
        room[shelves[example]] -= lengths[example]
    return shelves


@dataclass(frozen=True)
class Shelved:
    """Where packed rows lie in a block [shelves, heads, width, head size]."""

    owners: Tensor  # [shelves, width] the example in each place, or -1
    places: Tensor  # [rows * heads] in the block, flattened to its last dimension
    heads: int

    @classmethod
    def of(cls, lengths: Ints, shelves: Ints, heads: int, device: torch.device) -> Self:
        used, offsets = np.zeros(shelves.max() + 1, dtype=np.int64), np.empty_like(shelves)
        for example, shelf in enumerate(shelves):
            offsets[example] = used[shelf]
            used[shelf] += lengths[example]
        width = used.max()
        shelf, column = np.repeat(shelves, lengths), runs(offsets, lengths)
        owners = np.full((len(used), width), -1)
        owners[shelf, column] = np.repeat(np.arange(len(lengths)), lengths)
        places = (shelf[:, None] * heads + np.arange(heads)) * width + column[:, None]
        return cls(indices(owners, device), indices(places.ravel(), device), heads)

    def spread(self, rows: Tensor) -> Tensor:
        shelves, width = self.owners.shape
        by_head = rows.view(len(self.places), -1)
        block = rows.new_zeros(shelves * self.heads * width, by_head.shape[1])
        return block.index_copy_(0, self.places, by_head).view(shelves, self.heads, width, -1)

    def gather(self, block: Tensor) -> Tensor:
        by_head = block.flatten(0, 2).index_select(0, self.places)
        return by_head.view(-1, self.heads * by_head.shape[1])


class PackedAttention:
    """softmax(q k / sqrt(head size)) v within each example, from packed rows to packed rows."""

    def __init__(self, queries: Shelved, keys: Shelved) -> None:
        self._queries, self._keys = queries, keys
        together = queries.owners[:, None, :, None] == keys.owners[:, None, None, :]
        # An empty place may look anywhere, since a softmax over nothing is not a number.
        allowed = together | (queries.owners < 0)[:, None, :, None]
        self._mask = torch.where(allowed, 0.0, -torch.inf)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, dropout: nn.Dropout) -> Tensor:
        q, k, v = self._queries.spread(q), self._keys.spread(k), self._keys.spread(v)
        mask = self._mask.to(q.dtype)
        if dropout.training and q.device.type == "cpu":
            # The CPU's fused kernel has no dropout, and torch's stand-in for it is slow.
            scores = torch.add(mask, q @ k.mT, alpha=q.shape[-1] ** -0.5)
            context = drop(scores.softmax(dim=-1), dropout) @ v
        else:
            rate = dropout.p if dropout.training else 0.0
            context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
        return self._queries.gather(context)
