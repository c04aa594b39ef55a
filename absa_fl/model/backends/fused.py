"""The packed encoder for training on a CPU, where each layer is one step of autograd.

Its backward pass is written out, so that sums happen inside the products and most results
overwrite a buffer that is still in the cache. The gradients equal `PackedBackend`'s.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional
from transformers import PreTrainedConfig

from absa_fl.arrays import Ints
from absa_fl.model.backends import onednn
from absa_fl.model.backends.dropout import dropout_noise
from absa_fl.model.backends.fused_attention import FusedAttention
from absa_fl.model.backends.int8 import outlier_columns
from absa_fl.model.backends.packed import PackedBackend, can_pack
from absa_fl.model.backends.products import Gradients, Product, Rounded, Saved

_MKL_ROW_STEP = 4  # In training, only GELU then goes to oneDNN, and its kernels are small.


def can_fuse(config: PreTrainedConfig) -> bool:
    return can_pack(config) and config.hidden_act == "gelu"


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

    def run_layers(self, encoder: Any, hidden: Tensor, lengths: Ints, layers: int) -> Tensor:
        if not (self.rounded or torch.is_grad_enabled()):
            return super().run_layers(encoder, hidden, lengths, layers)
        attention = FusedAttention(lengths, encoder.config.num_attention_heads)
        for index, module in enumerate(encoder.encoder.layer[:layers]):
            layer = _Layer(module, attention, self.rounded[index] if self.rounded else [None] * 4)
            hidden = _Step.apply(layer, hidden, *layer.parameters)  # type: ignore[no-untyped-call]
        return hidden

    def inferring(self) -> AbstractContextManager[object]:
        return nullcontext() if self.rounded else super().inferring()


def _linear_layers(layer: Any) -> list[list[Any]]:
    """List a BERT layer's linear layers in their order, and together if they read the same rows."""
    own = layer.attention.self
    later = layer.attention.output.dense, layer.intermediate.dense, layer.output.dense
    return [[own.query, own.key, own.value], *([one] for one in later)]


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
    @staticmethod
    def forward(context: Any, layer: _Layer, hidden: Tensor, *parameters: Tensor) -> Tensor:
        context.layer = layer
        return layer.forward(hidden)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        of_hidden, gradients = context.layer.backward(*outer)
        return None, of_hidden, *gradients
