"""The packed encoder for training on a CPU, where each layer is one step of autograd.

Its backward pass is written out, so that sums happen inside the products and most results
overwrite a buffer that is still in the cache. The gradients equal `PackedBackend`'s.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.core.arrays import Ints, starts
from absa_fl.model.backends import onednn
from absa_fl.model.backends.int8 import outlier_columns
from absa_fl.model.backends.packed import PackedBackend, can_pack, dropout_noise
from absa_fl.model.backends.products import Gradients, Product, Rounded, Saved

_SHORTEST_SHARE = 0.72  # Of a block's longest example. A higher share pads less, in more blocks.

# A training step on MKL needs fewer filler rows, as only GELU's small kernels come from oneDNN.
_MKL_ROW_STEP = 4


@dataclass(frozen=True)
class FusedBackend(PackedBackend):
    """`rounded` holds each layer's frozen weights in int8, or is empty for products in fp32."""

    rounded: Sequence[Sequence[Rounded]] = ()

    @classmethod
    def in_int8(cls, encoder: Any) -> Self:
        """Round an encoder whose own weights are frozen. Its adapters stay in fp32."""
        exact, rounded, backward = outlier_columns(encoder), [], False
        for layer in encoder.encoder.layer:
            backward |= any(weight.requires_grad for weight in layer.parameters())
            groups = zip(_linear_layers(layer), (exact, None, exact, None), strict=True)
            rounded.append([Rounded.of(group, columns, backward) for group, columns in groups])
        return cls(rounded=rounded)

    @property
    def row_step(self) -> int:
        on_mkl = torch.is_grad_enabled() and not (self.rounded or onednn.prefers_onednn())
        return _MKL_ROW_STEP if on_mkl else onednn.ROW_STEP

    def run_layers(self, encoder: Any, hidden: Tensor, lengths: Ints, layers: range) -> Tensor:
        if not (self.rounded or torch.is_grad_enabled()):
            return super().run_layers(encoder, hidden, lengths, layers)
        attention = FusedAttention(lengths, encoder.config.num_attention_heads)
        for index in layers:
            rounded = self.rounded[index] if self.rounded else [None] * 4
            layer = _Layer(encoder.encoder.layer[index], attention, rounded)
            hidden = _Step.apply(layer, hidden, *layer.parameters)  # type: ignore[no-untyped-call]
        return hidden

    def inferring(self) -> AbstractContextManager[object]:
        return nullcontext() if self.rounded else super().inferring()


def can_fuse(config: PreTrainedConfig) -> bool:
    """Return whether the written-out backward pass fits this architecture."""
    return can_pack(config) and config.hidden_act == "gelu"


class _SavedAttention(NamedTuple):
    qkv: Tensor  # [3, places, head size]
    probabilities: Tensor  # All blocks' [examples x heads, width, width], laid end to end.
    dropped: Tensor  # The same after dropout.


class FusedAttention:
    """Attention over packed tokens, with its gradient written out.

    Examples of similar length form a block [examples x heads, width, head size]. All blocks lie end
    to end, so one copy fills them and one reads the result. A place beyond an example's end repeats
    the example's last token, and is masked as a key.
    """

    def __init__(self, lengths: Ints, heads: int) -> None:
        self._tokens, firsts = int(lengths.sum()), starts(lengths)
        self._masks: list[Tensor] = []  # Each is [examples x heads, 1, width].
        by_place, real_by_place = [], []
        for examples in _blocks(lengths):
            sizes = np.repeat(lengths[examples], heads)[:, None]
            columns = np.arange(sizes.max())
            tokens = np.repeat(firsts[examples], heads)[:, None] + np.minimum(columns, sizes - 1)
            head = np.tile(np.arange(heads), len(examples))[:, None]
            by_place.append((tokens * heads + head).ravel())
            real_by_place.append((columns < sizes).ravel())
            self._masks.append(
                torch.where(torch.from_numpy(columns < sizes), 0, -torch.inf)[:, None]
            )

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

    def forward(self, qkv: Tensor, dropout: nn.Dropout) -> tuple[Tensor, _SavedAttention]:
        """Attend with queries, keys and values that lie side by side: [T, 3 d_h] -> [T, d_h]."""
        vectors = qkv.view(len(self._three_out), -1)
        placed = vectors.index_select(0, self._three_in).view(3, len(self._one_in), -1)
        probabilities = qkv.new_empty(sum(mask.numel() * mask.shape[2] for mask in self._masks))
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
        return context, _SavedAttention(placed, probabilities, dropped)

    def backward(self, outer: Tensor, saved: _SavedAttention) -> Tensor:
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


class _SavedOutput(NamedTuple):
    product: Saved
    noise: Tensor | None
    summed: Tensor
    mean: Tensor
    inverse_deviation: Tensor


class _Output:
    """The end of each half of a layer: LayerNorm(dropout(product(rows)) + residual)."""

    def __init__(self, block: Any, product: Product) -> None:
        self._product, self._dropout, self._norm = product, block.dropout, block.LayerNorm
        self.parameters = [*product.parameters, self._norm.weight, self._norm.bias]

    def forward(self, rows: Tensor, residual: Tensor) -> tuple[Tensor, _SavedOutput]:
        summed, saved = self._product.forward(rows)
        if (noise := dropout_noise(summed, self._dropout)) is None:
            summed.add_(residual)
        else:
            torch.addcmul(residual, summed, noise, out=summed)
        norm = self._norm
        output, *moments = torch.native_layer_norm(
            summed, norm.normalized_shape, norm.weight, norm.bias, norm.eps
        )
        return output, _SavedOutput(saved, noise, summed, *moments)

    def backward(self, outer: Tensor, saved: _SavedOutput) -> tuple[Tensor, Tensor, Gradients]:
        """Return the gradients of the rows, of the residual and of `parameters`."""
        norm = self._norm
        of_sum, *of_norm = torch.ops.aten.native_layer_norm_backward(
            *(outer, saved.summed, norm.normalized_shape, saved.mean, saved.inverse_deviation),
            *(norm.weight, norm.bias, [True, norm.weight.requires_grad, norm.bias.requires_grad]),
        )
        of_product = of_sum if saved.noise is None else of_sum * saved.noise
        of_rows, gradients = self._product.backward(of_product, saved.product)
        return of_rows, of_sum, gradients + of_norm


class _Layer:
    """One pass of one BERT layer. `forward` keeps what `backward` needs."""

    def __init__(
        self, module: Any, attention: FusedAttention, rounded: Sequence[Rounded | None]
    ) -> None:
        self._attention, self._dropout = attention, module.attention.self.dropout
        self._qkv, out, self._up, down = map(Product, _linear_layers(module), rounded)
        self._out, self._down = _Output(module.attention.output, out), _Output(module.output, down)
        parts = self._qkv, self._out, self._up, self._down
        self.parameters = [weight for part in parts for weight in part.parameters]

    def forward(self, hidden: Tensor) -> Tensor:
        qkv, saved_qkv = self._qkv.forward(hidden)
        context, saved_attention = self._attention.forward(qkv, self._dropout)
        attended, saved_out = self._out.forward(context, hidden)
        wide, saved_up = self._up.forward(attended)
        output, saved_down = self._down.forward(functional.gelu(wide), attended)
        self._saved = saved_qkv, saved_attention, saved_out, saved_up, wide, saved_down
        return output

    def backward(self, outer: Tensor) -> tuple[Tensor, Gradients]:
        saved_qkv, saved_attention, saved_out, saved_up, wide, saved_down = self._saved
        del self._saved  # The layers below can use its memory.
        of_wide, of_attended, of_down = self._down.backward(outer.contiguous(), saved_down)
        torch.ops.aten.gelu_backward.grad_input(of_wide, wide, grad_input=of_wide)
        of_attended, of_up = self._up.backward(of_wide, saved_up, of_attended)
        of_context, of_hidden, of_out = self._out.backward(of_attended, saved_out)
        outer = self._attention.backward(of_context, saved_attention)
        of_hidden, of_qkv = self._qkv.backward(outer, saved_qkv, of_hidden)
        return of_hidden, of_qkv + of_out + of_up + of_down


class _Step(torch.autograd.Function):
    """Makes a `_Layer` one step of autograd."""

    @staticmethod
    def forward(context: Any, layer: _Layer, hidden: Tensor, *parameters: Tensor) -> Tensor:
        context.layer = layer
        return layer.forward(hidden)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        of_hidden, gradients = context.layer.backward(*outer)
        return None, of_hidden, *gradients


def _blocks(lengths: Ints) -> Iterator[Ints]:
    """Yield the examples of each block, from the longest down."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        count = np.count_nonzero(lengths[left] >= _SHORTEST_SHARE * lengths[left[0]])
        yield left[:count]
        left = left[count:]


def _flat(places: Ints) -> Tensor:
    return torch.from_numpy(places.astype(np.int64).ravel())


def _linear_layers(layer: Any) -> list[list[Any]]:
    """List a BERT layer's linear layers in their order, and together if they read the same rows."""
    attention = layer.attention.self
    later = layer.attention.output.dense, layer.intermediate.dense, layer.output.dense
    return [[attention.query, attention.key, attention.value], *([linear] for linear in later)]
