"""Products of a fixed matrix in 8-bit integers, which many CPUs compute three times as fast."""

from typing import Any

import torch
from torch import Tensor

_TOP = 127
_TINY = 1e-30  # It keeps a row of zeros from being divided by 0.
_OUTLIERS = 16
_PROBE_TOKENS = 32
# A float32 from 2^23 on holds no fraction. So adding this rounds a small number, and leaves the
# result in the lowest byte.
_ROUNDER = 1.5 * 2**23


class Int8Matrix:
    """Computes rows @ weight.T + bias. No row's result depends on the rest of the batch.

    Each row of `weight` has its own scale. Each row of the input has its own scale and zero
    point, which gives GELU's one-sided output all 255 levels. The input's columns `exact` stay in
    fp32, as in LLM.int8 (Dettmers et al., NeurIPS 2022).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, exact: Tensor | None = None) -> None:
        self._exact = torch.empty(0, dtype=torch.long) if exact is None else exact
        rest = weight.index_fill(1, self._exact, 0)
        self._scales = rest.abs().amax(dim=1).clamp_(min=_TINY) / _TOP
        whole = rest.div_(self._scales[:, None]).round_()
        self._whole = whole.to(torch.int8).contiguous()
        # One thin product adds the exact columns' part, that of the zero point, and the bias.
        offset = torch.zeros(len(weight)) if bias is None else bias
        self._thin = torch.cat(
            [weight[:, self._exact].T, (whole.sum(dim=1) * self._scales)[None], offset[None]]
        )

    def __call__(self, rows: Tensor, low_rank: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`low_rank` holds two thin factors, whose product is added at almost no cost."""
        exact = rows.index_select(1, self._exact)
        rest = rows.index_fill(1, self._exact, 0) if len(self._exact) else rows
        # A row becomes steps x (whole + zero_points).
        low = rest.amin(dim=1, keepdim=True).clamp_(max=0)
        high = rest.amax(dim=1, keepdim=True).clamp_(min=_TINY)
        steps = (high - low) / (2 * _TOP - 1)
        zero_points = ((high + low) / (2 * steps)).round_()
        scaled = torch.mul(rest, 1 / steps, out=None if rest is rows else rest)
        whole = scaled.add_(_ROUNDER - zero_points).view(torch.int32).to(torch.int8)

        sums = torch._int_mm(whole, self._whole.T)
        output = sums.view(torch.float32).copy_(sums).mul_(steps).mul_(self._scales)
        left, right = [exact, zero_points * steps, torch.ones_like(steps)], self._thin
        if low_rank:
            left, right = [*left, low_rank[0]], torch.cat([right, low_rank[1]])
        return output.addmm_(torch.cat(left, dim=1), right)


@torch.no_grad()
def outlier_columns(encoder: Any) -> Tensor:
    """Return the columns of the hidden states that are largest for a fixed row of tokens.

    In RoBERTa, a few columns are thirty times the others for every token. With them in a row's
    scale, the others would keep about three bits.
    """
    config, was_training = encoder.config, encoder.training
    count = min(_PROBE_TOKENS, config.max_position_embeddings // 2)
    tokens = torch.linspace(0, config.vocab_size // 4, count).long()
    states = encoder.eval()(input_ids=tokens[None], output_hidden_states=True).hidden_states
    encoder.train(was_training)
    sizes = torch.cat(states, dim=1)[0].square().mean(dim=0)
    columns: Tensor = sizes.topk(min(_OUTLIERS, config.hidden_size // 4)).indices.sort().values
    return columns
