"""Attention over packed tokens with its gradient written out, for training on a CPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.arrays import Ints, starts
from absa_fl.model.backends.dropout import dropout_noise

_SHORTEST_SHARE = 0.72  # Of a block's longest example. A higher share pads less, in more blocks.


class SavedAttention(NamedTuple):
    qkv: Tensor  # [3, places, head size]
    probabilities: Tensor  # All blocks' [examples x heads, width, width], laid end to end.
    dropped: Tensor  # The same after dropout.


class FusedAttention:
    """Examples of similar length form a block [examples x heads, width, head size].

    All blocks lie end to end, so one copy fills them and one reads the result. A place beyond an
    example's end repeats the example's last token, and is masked as a key.
    """

    def __init__(self, lengths: Ints, heads: int) -> None:
        self._tokens, firsts = int(lengths.sum()), starts(lengths)
        self._masks: list[Tensor] = []  # Each is [examples x heads, 1, width].
        by_place, real_by_place = [], []
        for examples in _blocks(lengths):
            own = np.repeat(lengths[examples], heads)[:, None]
            columns = np.arange(own.max())
            tokens = np.repeat(firsts[examples], heads)[:, None] + np.minimum(columns, own - 1)
            head = np.tile(np.arange(heads), len(examples))[:, None]
            by_place.append((tokens * heads + head).ravel())
            real_by_place.append((columns < own).ravel())
            self._masks.append(torch.where(torch.from_numpy(columns < own), 0, -torch.inf)[:, None])

        # A vector is one head's part of one token. These say which vector each place holds, and
        # the reverse, for one matrix and for q, k and v side by side.
        vectors, real = np.concatenate(by_place), np.concatenate(real_by_place)
        places = np.empty(self._tokens * heads, dtype=np.int64)
        places[vectors[real]] = np.flatnonzero(real)
        part, (token, head) = np.arange(3)[:, None], np.divmod(vectors, heads)
        self._padding = _flat(np.flatnonzero(~real))
        self._one_in, self._three_in = _flat(vectors), _flat((3 * token + part) * heads + head)
        self._one_out = _flat(places)
        self._three_out = _flat(places.reshape(-1, 1, heads) + part * len(vectors))

    def forward(self, qkv: Tensor, dropout: nn.Dropout) -> tuple[Tensor, SavedAttention]:
        """Attend with queries, keys and values that lie side by side: [T, 3 d_h] -> [T, d_h]."""
        vectors = qkv.view(len(self._three_out), -1)
        placed = vectors.index_select(0, self._three_in).view(3, len(self._one_in), -1)
        probabilities = qkv.new_empty(sum(one.numel() * one.shape[2] for one in self._masks))
        scale, squares = placed.shape[2] ** -0.5, self._squares(probabilities)
        for mask, (q, k, _), p in zip(self._masks, self._split(placed), squares, strict=True):
            torch.softmax(torch.baddbmm(mask, q, k.mT, alpha=scale), dim=-1, out=p)
        noise = dropout_noise(probabilities, dropout)
        dropped = probabilities if noise is None else probabilities * noise
        context = torch.empty_like(placed[0])
        blocks = self._squares(dropped), self._split(placed[2]), self._split(context)
        for p, v, output in zip(*blocks, strict=True):
            torch.bmm(p, v, out=output)
        context = context.index_select(0, self._one_out).view(self._tokens, -1)
        return context, SavedAttention(placed, probabilities, dropped)

    def backward(self, outer: Tensor, saved: SavedAttention) -> Tensor:
        """Turn the context's gradient [T, d_h] into that of `qkv`, [T, 3 d_h].

        With p the probabilities, d those after dropout and g the gradient of d, the gradient of
        the scores is d g - p sum(d g). So the noise itself need not be kept.
        """
        vectors, inner = outer.view(len(self._one_out), -1), torch.empty_like(saved.qkv)
        placed = vectors.index_select(0, self._one_in).index_fill_(0, self._padding, 0)
        scale = placed.shape[1] ** -0.5
        for of_context, (q, k, v), (of_q, of_k, of_v), p, d in zip(
            *map(self._split, (placed, saved.qkv, inner)),
            *map(self._squares, (saved.probabilities, saved.dropped)),
            strict=True,
        ):
            of_scores = torch.bmm(of_context, v.mT).mul_(d)
            of_scores.addcmul_(p, of_scores.sum(dim=-1, keepdim=True), value=-1)
            of_q.baddbmm_(of_scores, k, beta=0, alpha=scale)
            of_k.baddbmm_(of_scores.mT, q, beta=0, alpha=scale)
            torch.bmm(d.mT, of_context, out=of_v)
        return inner.flatten(0, 1).index_select(0, self._three_out).view(self._tokens, -1)

    def _split(self, placed: Tensor) -> list[Tensor]:
        """Divide [..., places, head size] into its blocks."""
        parts = placed.split([mask.numel() for mask in self._masks], dim=-2)
        shapes = ((len(mask), -1) for mask in self._masks)
        return [part.unflatten(-2, shape) for part, shape in zip(parts, shapes, strict=True)]

    def _squares(self, flat: Tensor) -> list[Tensor]:
        """Divide the scores of all blocks into [examples x heads, width, width] for each."""
        parts = flat.split([mask.numel() * mask.shape[2] for mask in self._masks])
        shapes = ((len(mask), -1, mask.shape[2]) for mask in self._masks)
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]


def _blocks(lengths: Ints) -> Iterator[Ints]:
    """Yield the examples of each block, from the longest down."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        count = np.count_nonzero(lengths[left] >= _SHORTEST_SHARE * lengths[left[0]])
        yield left[:count]
        left = left[count:]


def _flat(places: Ints) -> Tensor:
    return torch.from_numpy(places.astype(np.int64).ravel())
