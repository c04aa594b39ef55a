"""Matrix products on a CPU, by oneDNN where that is faster.

torch gives those in fp32 to MKL, which keeps its AVX-512 kernels for Intel's processors. On AMD's,
oneDNN is twice as fast.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# oneDNN builds and keeps a kernel for each number of rows, so these come in multiples.
ROW_STEP = 16
INFERENCE_ROWS = 1024  # Tokens in a batch. More would only leave the cache.


@cache
def prefers_onednn() -> bool:
    """Decide by the processor and not by timing, so that a run repeats to the bit."""
    cpu = torch.cpu.get_capabilities()
    amd = "AMD" in str(cpu.get("cpu_name"))
    return amd and bool(cpu.get("avx512_f")) and torch.backends.mkldnn.is_available()


def onednn_product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return rows @ weight.T + bias. torch has no public name for this kernel."""
    output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return output


@contextmanager
def disabled() -> Iterator[None]:
    """Keep torch from using oneDNN inside the block.

    oneDNN keeps a small kernel for each new number of tokens. Those pin the freed activations
    between them, and a long prediction would grow by gigabytes.
    """
    backend: Any = torch.backends.mkldnn
    was_enabled, backend.enabled = backend.enabled, False
    try:
        yield
    finally:
        backend.enabled = was_enabled


def use_onednn(encoder: nn.Module, wanted: bool) -> None:
    """Give the linear layers' products and gradients to oneDNN, or give them back to torch.

    oneDNN's layers work only in fp32 on a CPU.
    """
    for layer in encoder.modules():
        if type(layer) in (nn.Linear, _OneDnnLinear):
            layer.__class__ = _OneDnnLinear if wanted else nn.Linear


class _OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) % ROW_STEP:
            return super().forward(input)
        output: Tensor = _Product.apply(rows, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return output.view(*input.shape[:-1], -1)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(rows if weight.requires_grad else None, weight)
        return onednn_product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (rows, weight) = outer, context.saved_tensors
        of_rows, of_weight, of_bias = context.needs_input_grad
        return (
            onednn_product(gradient, weight.T) if of_rows else None,
            weight_gradient(gradient, rows) if of_weight else None,
            gradient.sum(dim=0) if of_bias else None,
        )


def weight_gradient(outer: Tensor, rows: Tensor) -> Tensor:
    """Return outer.T @ rows, where `outer` is the gradient of a linear layer's output."""
    return onednn_product(_transposed(outer), rows.T)


def _transposed(matrix: Tensor) -> Tensor:
    """Return a contiguous transpose, as a channel shuffle, which is twice as fast as `copy_`."""
    pixel = matrix.reshape(1, -1, 1, 1).to(memory_format=torch.channels_last)
    return functional.channel_shuffle(pixel, len(matrix)).view(-1, len(matrix))
