"""The packed encoder's layers for prediction on a CPU, with weights prepared once."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn import functional

from absa_fl.core.arrays import Ints
from absa_fl.model.backends import onednn
from absa_fl.model.backends.int8 import Int8Matrix, outlier_columns
from absa_fl.model.backends.packed import PackedBackend

Rounding = Literal["fp32", "bf16", "int8"]
Product = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class CpuInferenceBackend(PackedBackend):
    """The packed forward pass on copies of the weights, which later training would not reach."""

    layers: Sequence["_InferenceLayer"] = ()

    @classmethod
    def of(cls, encoder: Any, rounding: Rounding, all_rows: bool = False) -> Self:
        """Prepare the layers. Unless `all_rows` are read, the last runs on few, and stays as is."""
        gelu, layers = encoder.config.hidden_act == "gelu", encoder.encoder.layer
        chosen = layers if all_rows else layers[:-1]
        exact = outlier_columns(encoder) if rounding == "int8" else None
        return cls(layers=[_InferenceLayer(layer, rounding, gelu, exact) for layer in chosen])

    def run_layers(self, encoder: Any, hidden: Tensor, lengths: Ints, layers: int) -> Tensor:
        for index in range(layers):
            hidden = self.layers[index](hidden, lengths)
        return hidden

    def inferring(self) -> AbstractContextManager[object]:
        return nullcontext()  # Its prepared products need oneDNN.


def prepared(
    weight: Tensor,
    bias: Tensor,
    rounding: Rounding,
    gelu: bool = False,
    exact: Tensor | None = None,
) -> Product:
    """Return a function that computes rows @ weight.T + bias, or the GELU of that."""
    if rounding == "int8":
        product: Product = Int8Matrix(weight, bias, exact)
    else:
        if rounding == "bf16":
            weight, bias = weight.bfloat16(), bias.bfloat16()
        if _has_onednn_bf16() if rounding == "bf16" else onednn.prefers_onednn():
            tiled = torch.ops.mkldnn._reorder_linear_weight(weight, onednn.INFERENCE_ROWS)
            return lambda rows: onednn.onednn_product(rows.to(bias.dtype), tiled, bias, gelu)

        def product(rows: Tensor) -> Tensor:
            return functional.linear(rows.to(weight.dtype), weight, bias)

    return (lambda rows: functional.gelu(product(rows))) if gelu else product


class _InferenceLayer:
    """One BERT layer. Only its four products are rounded, and its sums and norms stay in fp32.

    In int8, the hidden states' columns `exact` are not rounded either.
    """

    def __init__(
        self, layer: Any, rounding: Rounding, plain_gelu: bool, exact: Tensor | None
    ) -> None:
        attention, up = layer.attention.self, layer.intermediate
        self._heads = attention.num_attention_heads
        self._qkv = _joined_product(
            [attention.query, attention.key, attention.value], rounding, exact=exact
        )
        self._out = _joined_product([layer.attention.output.dense], rounding)
        self._up = _joined_product([up.dense], rounding, plain_gelu, exact)
        self._activation = (lambda rows: rows) if plain_gelu else up.intermediate_act_fn
        self._down = _joined_product([layer.output.dense], rounding)
        self._norms = layer.attention.output.LayerNorm, layer.output.LayerNorm

    def __call__(self, hidden: Tensor, lengths: Ints) -> Tensor:
        """Run the layer, which overwrites `hidden`: [tokens, d_h] -> [tokens, d_h]."""
        first, second = self._norms
        hidden = first(hidden.add_(self._out(self._attend(self._qkv(hidden), lengths))))
        output: Tensor = second(hidden.add_(self._down(self._activation(self._up(hidden)))))
        return output

    def _attend(self, qkv: Tensor, lengths: Ints) -> Tensor:
        """Attend without a mask: neighbouring examples of one length already form a block."""
        blocks = [(len(list(same)), length) for length, same in groupby(lengths.tolist())]
        contexts = []
        for shape, rows in zip(blocks, qkv.split([n * size for n, size in blocks]), strict=True):
            q, k, v = rows.view(*shape, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
            context = functional.scaled_dot_product_attention(q, k, v)
            contexts.append(context.transpose(1, 2).reshape(len(rows), -1))
        return torch.cat(contexts)


def _joined_product(
    layers: list[Any], rounding: Rounding, gelu: bool = False, exact: Tensor | None = None
) -> Product:
    weight = torch.cat([layer.weight.detach() for layer in layers])
    bias = torch.cat([layer.bias.detach() for layer in layers])
    return prepared(weight, bias, rounding, gelu, exact)


def _has_onednn_bf16() -> bool:
    built_in = torch.backends.mkldnn.is_available()
    return built_in and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
