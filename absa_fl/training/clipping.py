"""A private run's gradients: each person's, clipped.

No batch holds two persons. In a shared one, each would change the rounding of the others' numbers,
and a server could send weights that magnify this past the bound on which the guarantee rests.

A linear layer's gradient is a sum over the rows that it has read: the outer product of each row and
the gradient at its output.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.core import events
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import first_line
from absa_fl.model.backends.base import Backend
from absa_fl.model.classifier import AspectClassifier, on_host
from absa_fl.model.subspace import Subspace
from absa_fl.tasks.base import Task
from absa_fl.tasks.inputs import Inputs

_TOKENS_AT_ONCE = 1024


@dataclass(frozen=True)
class PersonalData:
    """B examples with U units. A text without a known writer is a person of its own."""

    inputs: Inputs
    labels: Ints  # [U]
    persons: Ints  # [B] numbered from 0
    noise_rate: float = 0  # Of the labels.

    @property
    def count(self) -> int:
        return int(self.persons.max(initial=-1)) + 1


def clip_length(task: Task) -> float:
    """Return the length to which gradients are clipped, and by which they are then divided.

    A wrong answer's is about 1 long. A text that is searched for aspects has many answers, and so
    a gradient that is seldom short.
    """
    return 0.5 if task.finds_aspects else 0.15


def clipped_sum(subspace: Subspace, data: PersonalData, sample: Ints) -> Floats:
    """Return the sum of the `clipped_gradients`. Any one person changes it by at most 1."""
    total = np.zeros(subspace.size)
    for gradient in clipped_gradients(subspace, data, sample):
        total += gradient.numpy()
    return total


def clipped_gradients(subspace: Subspace, data: PersonalData, sample: Ints) -> Iterator[Tensor]:
    """Yield the gradient of each person in `sample`, which is that of their examples' summed loss.

    One that fails or is not finite becomes 0, because an error would tell the server that the text
    exists.
    """
    by_person, clip = np.argsort(data.persons, kind="stable"), clip_length(subspace.model.task)
    firsts = np.searchsorted(data.persons[by_person], np.arange(data.count + 1))
    for person in sample:
        gradient = torch.zeros(subspace.size, dtype=torch.float64)
        rows = by_person[firsts[person] : firsts[person + 1]]
        try:
            for batch in _in_small_batches(rows, data.inputs.lengths):
                gradient += summed_gradient(subspace, data, batch)
        except Exception as error:  # Whatever it is, a server may have aimed it at one text.
            events.warn(f"One text or person of this step has failed: {first_line(error)}.")
            gradient.zero_()
        length = gradient.norm()
        yield gradient / length.clamp(min=clip) if length.isfinite() else gradient.zero_()


def summed_gradient(subspace: Subspace, data: PersonalData, rows: Ints) -> Tensor:
    """Return the gradient of these examples' summed loss, [the subspace's size], on the CPU."""
    model, labels = subspace.model, data.labels[data.inputs.units_of(rows)]
    cores = {name: model.head.weight.new_zeros(shape) for name, shape in subspace.shapes.items()}

    def gradient_at(logits: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return model.task.loss(logits, labels, data.noise_rate).gradient

    inputs = data.inputs.take(rows)
    for name, read, gradient in signals(
        model, subspace.backend, subspace.layers, inputs, gradient_at
    ):
        outputs, reads = subspace.outputs[name], subspace.inputs[name]
        cores[name] += torch.linalg.multi_dot([outputs.T, gradient.T, read, reads.T])
    return torch.cat([core.flatten() for core in cores.values()]).cpu()


class Signal(NamedTuple):
    """One use of a linear layer with n inputs and m outputs. Rows of padding have no gradient."""

    layer: str
    read: Tensor  # [rows, n]
    gradient: Tensor  # [rows, m]


def signals(
    model: AspectClassifier,
    backend: Backend,
    layers: Mapping[str, nn.Linear],
    inputs: Inputs,
    gradient_at: Callable[[Floats], Floats],
) -> list[Signal]:
    """Run the model without dropout. `gradient_at` turns its logits [U, C] into dL/do."""
    uses: list[tuple[str, Tensor, Tensor]] = []

    def note(name: str, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        uses.append((name, arguments[0].detach(), output.requires_grad_()))

    if model.training or model.head.weight.requires_grad:
        model.eval().requires_grad_(False)
    with ExitStack() as stack:
        stack.callback(setattr, model, "backend", model.backend)
        model.backend = backend
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(note, name)))
        logits = model(inputs)
    at_logits = torch.from_numpy(gradient_at(on_host(logits))).to(logits)
    outputs = [output for *_, output in uses]
    gradients = torch.autograd.grad(logits, outputs, at_logits, allow_unused=True)
    return [
        Signal(name, read.flatten(0, -2), gradient.flatten(0, -2))
        for (name, read, _), gradient in zip(uses, gradients, strict=True)
        if gradient is not None
    ]


def _in_small_batches(rows: Ints, lengths: Ints) -> list[Ints]:
    """Cut `rows` into batches that fit the processor's cache, and keep their order."""
    parts = np.cumsum(lengths[rows]) // _TOKENS_AT_ONCE
    return np.split(rows, np.flatnonzero(np.diff(parts)) + 1) if len(rows) else []
