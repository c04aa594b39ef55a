"""Products of a fixed matrix in 8-bit integers, which many CPUs compute 2 to 4 times as fast."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from absa_fl.model.backends.onednn import INFERENCE_ROWS

_TOP = 127
# AVX2 adds each two products of a byte and a weight in 16 bits, and 2 x 255 x 64 still fits.
_AVX2_TOP_WEIGHT = 64
_TINY = 1e-30  # It keeps a row of zeros from being divided by 0.
_OUTLIERS = 16
_PROBE_TOKENS = 32
# A float32 from 2^23 on holds no fraction. So adding this rounds a small number, and leaves the
# result in the lowest byte.
_ROUNDER = 1.5 * 2**23

# It takes the rounded rows, in the lowest byte of each int32, and the size of each row's steps.
_Kernel = Callable[[Tensor, Tensor], Tensor]


class Int8Matrix:
    """Computes rows @ weight.T + bias. No row's result depends on the rest of the batch.

    Each row of `weight` has its own scale. Each row of the input has its own scale and zero
    point, which gives GELU's one-sided output all 255 levels. The input's columns `exact` stay in
    fp32, as in LLM.int8 (Dettmers et al., NeurIPS 2022).
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, exact: Tensor | None = None) -> None:
        self._exact = torch.empty(0, dtype=torch.long) if exact is None else exact
        rest = weight.index_fill(1, self._exact, 0)
        avx2 = lacks_vnni()
        scales = rest.abs().amax(dim=1).clamp_(min=_TINY) / (_AVX2_TOP_WEIGHT if avx2 else _TOP)
        whole = rest.div_(scales[:, None]).round_()
        kernel = _unsigned_product if avx2 else _signed_product
        self._product = kernel(whole.to(torch.int8).contiguous(), scales)
        self._middle = _TOP if avx2 else 0  # The middle of the range of the kernel's input.
        # One thin product adds the exact columns' part, that of the zero point, and the bias.
        offset = torch.zeros(len(weight)) if bias is None else bias
        self._thin = torch.cat(
            [weight[:, self._exact].T, (whole.sum(dim=1) * scales)[None], offset[None]]
        )

    def __call__(self, rows: Tensor, low_rank: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """`low_rank` holds two thin factors, whose product is added at almost no cost."""
        exact = rows.index_select(1, self._exact)
        rest = rows.index_fill(1, self._exact, 0) if len(self._exact) else rows
        # A row becomes steps x (whole + zero_points).
        low = rest.amin(dim=1, keepdim=True).clamp_(max=0)
        high = rest.amax(dim=1, keepdim=True).clamp_(min=_TINY)
        steps = (high - low) / (2 * _TOP - 1)
        zero_points = ((high + low) / (2 * steps)).round_() - self._middle
        scaled = torch.mul(rest, 1 / steps, out=None if rest is rows else rest)
        output = self._product(scaled.add_(_ROUNDER - zero_points).view(torch.int32), steps)
        left, right = [exact, zero_points * steps, torch.ones_like(steps)], self._thin
        if low_rank:
            left, right = [*left, low_rank[0]], torch.cat([right, low_rank[1]])
        return output.addmm_(torch.cat(left, dim=1), right)


@cache
def lacks_vnni() -> bool:
    """Say whether this is an x86 processor without AVX-512 VNNI, as AMD's are before Zen 4.

    There, `torch._int_mm` is a plain loop, and 25 times as slow as fp32.
    """
    cpu = torch.cpu.get_capabilities()
    only_avx2 = bool(cpu.get("avx2")) and not cpu.get("avx512_vnni")
    return only_avx2 and torch.backends.mkldnn.is_available()


def _signed_product(weight: Tensor, scales: Tensor) -> _Kernel:
    def product(whole: Tensor, steps: Tensor) -> Tensor:
        sums = torch._int_mm(whole.to(torch.int8), weight.T)
        return sums.view(torch.float32).copy_(sums).mul_(steps).mul_(scales)

    return product


def _unsigned_product(weight: Tensor, scales: Tensor) -> _Kernel:
    tiled = torch.ops.onednn.qlinear_prepack(weight, [INFERENCE_ROWS, weight.shape[1]])
    weights = tiled, scales, torch.zeros(len(weight), dtype=torch.long)
    plain_output: Any = None, 1.0, 0, torch.float32, "none", [], ""

    def product(whole: Tensor, steps: Tensor) -> Tensor:
        rows = whole.to(torch.uint8), 1.0, 0
        sums: Tensor = torch.ops.onednn.qlinear_pointwise(*rows, *weights, *plain_output)
        return sums.mul_(steps)

    return product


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
