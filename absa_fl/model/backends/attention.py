"""Two ways to compute BERT's attention from packed rows, both equal to the padded one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from absa_fl.arrays import Ints, ranges
from absa_fl.model.backends.bin_packing import attention_mask, pack_examples
from absa_fl.model.backends.dropout import drop
from absa_fl.model.backends.layout import Layout, indices


class PackedAttention:
    """Attention from every token of a packed batch.

    It needs a rectangular block, so short examples share a row as wide as the longest example.
    """

    def __init__(self, lengths: Ints, heads: int, device: torch.device) -> None:
        width = int(lengths.max())
        packing = pack_examples(lengths, width)
        row, column = np.divmod(ranges(packing.firsts, lengths), width)
        places = (row[:, None] * heads + np.arange(heads)) * width + column[:, None]
        self._places = indices(places.ravel(), device)
        self._shape = packing.rows, heads, width
        owners = np.full((packing.rows, width), -1)
        owners[row, column] = np.repeat(np.arange(len(lengths)), lengths)
        self._mask = attention_mask(indices(owners, device))

    def __call__(self, module: Any, hidden: Tensor) -> Tensor:
        """Attend with the weights of Hugging Face's `module`: [tokens, d_h] -> [tokens, d_h]."""
        q, k, v = (
            self._to_block(part(hidden)) for part in (module.query, module.key, module.value)
        )
        mask = self._mask.to(q.dtype)
        if module.training and q.is_cpu:
            # The CPU's fused kernel has no dropout, and torch's stand-in for it is slow.
            scores = torch.add(mask, q @ k.mT, alpha=q.shape[-1] ** -0.5)
            context = drop(scores.softmax(dim=-1), module.dropout) @ v
        else:
            rate = module.dropout.p if module.training else 0.0
            context = functional.scaled_dot_product_attention(q, k, v, mask, rate)
        return context.flatten(0, 2).index_select(0, self._places).view(hidden.shape)

    def _to_block(self, rows: Tensor) -> Tensor:
        """Spread the tokens over the block: [tokens, d_h] -> [rows, heads, width, head size]."""
        by_head = rows.view(len(self._places), -1)
        block = rows.new_zeros(int(np.prod(self._shape)), by_head.shape[1])
        return block.index_copy_(0, self._places, by_head).view(*self._shape, -1)


def attend_from_few(
    module: Any, queries: Tensor, query_layout: Layout, hidden: Tensor, layout: Layout
) -> Tensor:
    """Attend from a few `queries` [R, d_h] to their examples' tokens `hidden` [tokens, d_h].

    The result is [R, d_h]. No token's key or value is computed, because:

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
    """Return a linear layer's weight, with its LoRA adapter if it has one."""
    weight: Tensor = layer.weight
    for adapter in getattr(layer, "lora_A", ()):
        weight = weight + layer.get_delta_weight(adapter)
    return weight
