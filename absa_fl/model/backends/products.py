"""The linear layers of a fused BERT layer, with their gradients written out. All is in fp32."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from absa_fl.model.backends import onednn
from absa_fl.model.backends.int8 import Int8Matrix

Gradients = list[Tensor | None]


class Rounded(NamedTuple):
    """Frozen weights in int8. The two directions need their scales on different axes."""

    forward: Int8Matrix
    backward: Int8Matrix | None  # It is None if nothing below these weights is trained.

    @classmethod
    def of(cls, layers: Sequence[Any], exact: Tensor | None, backward: bool) -> Self:
        weight = torch.cat([layer.weight.detach() for layer in layers])
        bias = torch.cat([layer.bias.detach() for layer in layers])
        transposed = Int8Matrix(weight.T.contiguous(), None) if backward else None
        return cls(Int8Matrix(weight, bias, exact), transposed)


class Saved(NamedTuple):
    """What a product keeps for its backward pass."""

    rows: Tensor | None  # The input, if any weight needs it.
    thin: Tensor | None  # The input times the adapters' A, [T, their ranks together].


class Product:
    """Linear `layers` of one shape that read the same rows: [T, n] -> [T, layers x m].

    Either all have a LoRA adapter or none has. A layer with one computes x W' + b + s x A' B'.
    """

    def __init__(self, layers: Sequence[Any], rounded: Rounded | None) -> None:
        self._rounded, self._count = rounded, len(layers)
        self._weights = [layer.weight for layer in layers]
        self._biases = [layer.bias for layer in layers]
        adapted = [layer for layer in layers if hasattr(layer, "lora_A")]
        self._a = [layer.lora_A["default"].weight for layer in adapted]
        self._b = [layer.lora_B["default"].weight for layer in adapted]
        self._scale = adapted[0].scaling["default"] if adapted else 0
        self._trained = self._weights[0].requires_grad
        self.parameters: list[Tensor] = [*self._weights, *self._biases, *self._a, *self._b]

    def forward(self, rows: Tensor) -> tuple[Tensor, Saved]:
        thin = rows @ torch.cat(self._a).T if self._a else None
        low_rank = None if thin is None else (thin, self._scale * torch.block_diag(*self._b).T)
        if self._rounded:
            output = self._rounded.forward(rows, low_rank)
        else:
            output = self._exact_forward(rows)
            if low_rank:
                output.addmm_(*low_rank)
        return output, Saved(rows if self._trained or self._a else None, thin)

    def backward(
        self, outer: Tensor, saved: Saved, add_to: Tensor | None = None
    ) -> tuple[Tensor, Gradients]:
        """Return the gradient of the input, and that of each of `parameters`.

        `outer` is the output's gradient. `add_to` is added to the input's, and may be overwritten.
        """
        parts, rows = outer.chunk(self._count, dim=1), saved.rows
        gradients: Gradients = [None] * (2 * self._count)
        if self._trained and rows is not None:
            of_biases = outer.new_ones(len(outer)) @ outer  # It is faster than torch's sum.
            gradients = [*_of_weight(outer, rows).chunk(self._count), *of_biases.chunk(self._count)]
        low_rank = None
        if saved.thin is not None and rows is not None:
            of_thin = torch.cat([part @ b for part, b in zip(parts, self._b, strict=True)], dim=1)
            low_rank = of_thin.mul_(self._scale), torch.cat(self._a)
            thins = (self._scale * saved.thin).chunk(self._count, dim=1)
            trains_a = self._a[0].requires_grad
            gradients += (of_thin.T @ rows).chunk(self._count) if trains_a else [None] * self._count
            gradients += ((thin.T @ part).T for thin, part in zip(thins, parts, strict=True))

        if self._rounded and self._rounded.backward:
            inner = self._rounded.backward(outer, low_rank)
            return inner if add_to is None else inner.add_(add_to), gradients
        for part, weight in zip(parts, self._weights, strict=True):
            add_to = _of_input(part, weight, add_to)
        assert add_to is not None
        return add_to.addmm_(*low_rank) if low_rank else add_to, gradients

    def _exact_forward(self, rows: Tensor) -> Tensor:
        layers = zip(self._weights, self._biases, strict=True)
        if onednn.prefers_onednn():
            outputs = [onednn.onednn_product(rows, weight, bias) for weight, bias in layers]
            return torch.cat(outputs, dim=1) if self._count > 1 else outputs[0]
        output = rows.new_empty(len(rows), self._count * len(self._weights[0]))
        for part, (weight, bias) in zip(output.chunk(self._count, dim=1), layers, strict=True):
            torch.mm(rows, weight.T, out=part).add_(bias)
        return output


def _of_weight(outer: Tensor, rows: Tensor) -> Tensor:
    return onednn.weight_gradient(outer, rows) if onednn.prefers_onednn() else outer.T @ rows


def _of_input(outer: Tensor, weight: Tensor, add_to: Tensor | None) -> Tensor:
    if onednn.prefers_onednn():
        inner = onednn.onednn_product(outer, weight.T)
        return inner if add_to is None else inner.add_(add_to)
    return outer @ weight if add_to is None else add_to.addmm_(outer, weight)
