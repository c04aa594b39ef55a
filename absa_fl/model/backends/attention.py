"""Two ways to compute BERT's attention from packed rows, both equal to the padded one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from absa_fl.arrays import Ints, runs
from absa_fl.model.backends.dropout import drop
from absa_fl.model.backends.layout import Layout, indices, to_device


class PackedAttention:
    """For all rows. Attention needs rectangular blocks, so short examples share a shelf as wide as
    the longest one, and a mask keeps them apart."""

    def __init__(self, lengths: Ints, heads: int, device: torch.device) -> None:
        width = int(lengths.max())
        shelves, offsets = np.empty((2, len(lengths)), dtype=np.int64)
        used = np.zeros(len(lengths), dtype=np.int64)
        for example in np.argsort(-lengths, kind="stable"):
            shelves[example] = first_with_room = np.argmax(used + lengths[example] <= width)
            offsets[example] = used[first_with_room]
            used[first_with_room] += lengths[example]

        shelf, column = np.repeat(shelves, lengths), runs(offsets, lengths)
        places = (shelf[:, None] * heads + np.arange(heads)) * width + column[:, None]
        self._places = indices(places.ravel(), device)
        self._shape = int(shelves.max()) + 1, heads, width
        # Empty places count as one more example, so that no softmax is over nothing.
        owners = np.full((self._shape[0], width), -1)
        owners[shelf, column] = np.repeat(np.arange(len(lengths)), lengths)
        together = torch.from_numpy(owners[:, None, :, None] == owners[:, None, None, :])
        self._mask = torch.where(to_device(together, device), 0.0, -torch.inf)

    def __call__(self, module: Any, hidden: Tensor) -> Tensor:
        """[tokens, d_h] -> [tokens, d_h], with the weights of Hugging Face's attention `module`."""
        q, k, v = (self._shelve(part(hidden)) for part in (module.query, module.key, module.value))
        mask = self._mask.to(q.dtype)
        if module.training and q.is_cpu:
            # The CPU's fused kernel has no dropout, and torch's stand-in for it is slow.
            scores = torch.add(mask, q @ k.mT, alpha=q.shape[-1] ** -0.5)
            context = drop(scores.softmax(dim=-1), module.dropout) @ v
        else:
            rate = module.dropout.p if module.training else 0.0
            context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
        return context.flatten(0, 2).index_select(0, self._places).view(hidden.shape)

    def _shelve(self, rows: Tensor) -> Tensor:
        """[tokens, d_h] -> [shelves, heads, width, head size]"""
        by_head = rows.view(len(self._places), -1)
        block = rows.new_zeros(int(np.prod(self._shape)), by_head.shape[1])
        return block.index_copy_(0, self._places, by_head).view(*self._shape, -1)


def attend_from_few(
    module: Any, queries: Tensor, query_layout: Layout, hidden: Tensor, layout: Layout
) -> Tensor:
    """For a few rows of each example. No token's key or value is computed:

    q . (W_k x + b_k) = (q W_k) . x + a constant, which softmax cancels
    sum of p (W_v x + b_v) = W_v (sum of p x) + (sum of p) b_v
    """
    by_head = module.num_attention_heads, -1
    q = module.query(queries).unflatten(1, by_head)
    folded = torch.einsum("rhd,hdx->rhx", q, _matrix(module.key).unflatten(0, by_head))
    x = layout.pad(hidden)
    scores = torch.einsum("bqhx,blx->bqhl", query_layout.pad(folded), x) * q.shape[-1] ** -0.5
    scores = scores.masked_fill(~layout.mask[:, None, None], -torch.inf)
    p = drop(scores.softmax(dim=-1), module.dropout)
    mixed = query_layout.unpad(torch.einsum("bqhl,blx->bqhx", p, x))
    context = torch.einsum("rhx,hdx->rhd", mixed, _matrix(module.value).unflatten(0, by_head))
    shares = query_layout.unpad(p.sum(dim=-1, keepdim=True))  # 1, but for dropout
    output: Tensor = context + shares * module.value.bias.unflatten(0, by_head)
    return output.flatten(1)


def _matrix(layer: Any) -> Tensor:
    """A linear layer's weight, with its LoRA adapter if it has one."""
    weight: Tensor = layer.weight
    for adapter in getattr(layer, "lora_A", ()):
        weight = weight + layer.get_delta_weight(adapter)
    return weight
