"""What each linear layer reads, and the gradient at its output, example by example.

A layer's gradient for one example is the sum, over that example's rows, of the two's outer product.
Opacus finds the rows by a batch axis. Packed tokens have none, so they are counted here.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.arrays import Floats, Ints
from absa_fl.features.inputs import Head, Inputs
from absa_fl.model.backends.layout import Layout
from absa_fl.model.backends.packed import PackedBackend, can_pack
from absa_fl.model.backends.padded import PaddedBackend
from absa_fl.model.classifier import AspectClassifier, on_host

_TOKENS_AT_ONCE = 1024
_HEADS = {
    "head": Head.POLARITY,
    "span_heads.aspect_tags": Head.ASPECT_TAG,
    "span_heads.opinion_tags": Head.OPINION_TAG,
    "span_heads.link_in": Head.LINK,
    "span_heads.link_out": Head.LINK,
}


class Signal(NamedTuple):
    """One use of a layer, on R rows in the order of their B examples."""

    layer: str
    read: Tensor  # [R, n]
    gradient: Tensor  # [R, m]
    counts: Ints  # [B] rows of each example


@dataclass(frozen=True)
class _EveryRow(PackedBackend):
    """The usual shortcut in the last layer would pass by two of its linear layers."""

    def rows(self, encoder: Any, inputs: Inputs, rows: Tensor, layout: Layout) -> Tensor:
        return self.all_rows(encoder, inputs, rows.device).index_select(0, rows)


def in_small_batches(rows: Ints, lengths: Ints) -> list[Ints]:
    """Cut `rows` into batches that fit the processor's cache, and keep their order."""
    parts = np.cumsum(lengths[rows]) // _TOKENS_AT_ONCE
    return np.split(rows, np.flatnonzero(np.diff(parts)) + 1) if len(rows) else []


def layer_signals(
    model: AspectClassifier,
    layers: Mapping[str, nn.Linear],
    inputs: Inputs,
    gradient_at: Callable[[Floats], Floats],
) -> Iterator[Signal]:
    """Run the model without dropout. `gradient_at` turns its logits [U, C] into dL/do."""
    uses: list[tuple[str, Tensor, Tensor]] = []

    def note(name: str, _: nn.Module, given: tuple[Tensor], output: Tensor) -> None:
        uses.append((name, given[0].detach(), output.requires_grad_()))

    usual = model.backend
    with ExitStack() as stack:
        stack.callback(setattr, model, "backend", usual)
        model.backend = _EveryRow() if can_pack(model.encoder.config) else PaddedBackend()
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(note, name)))
        logits = model.eval().requires_grad_(False)(inputs)
    at_logits = torch.from_numpy(gradient_at(on_host(logits.detach()))).to(logits)
    outputs = [output for *_, output in uses]
    gradients = torch.autograd.grad(logits, outputs, at_logits, allow_unused=True)

    tokens, block = len(inputs.tokens), Layout.of(inputs.lengths, model.device)
    for (name, read, _), gradient in zip(uses, gradients, strict=True):
        if gradient is None:
            continue
        if name in _HEADS:
            yield Signal(name, read, gradient, _units_for(_HEADS[name], inputs))
        elif can_pack(model.encoder.config):  # Rows beyond the tokens only fill the block.
            yield Signal(name, read[:tokens], gradient[:tokens], inputs.lengths)
        elif read.shape[:-1] == block.mask.shape:  # Otherwise it reads positions, and no text.
            yield Signal(name, block.unpad(read), block.unpad(gradient), inputs.lengths)


def _units_for(head: Head, inputs: Inputs) -> Ints:
    if inputs.heads is None:
        return inputs.unit_counts
    examples = inputs.per_unit(np.arange(len(inputs)))
    return np.bincount(examples[inputs.heads == head], minlength=len(inputs))
