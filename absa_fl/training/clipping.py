"""A private run's gradients: each person's, clipped, and the directions in which they are taken.

No batch holds two persons. In a shared one, each would change the rounding of the others' numbers,
and a server could send weights that magnify this past the bound on which the guarantee rests.

A linear layer's gradient for one example is a sum over that example's rows: the outer product of
what the layer read and the gradient at its output. Opacus finds the rows by a batch axis. Packed
tokens have none, so they are counted here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import first_line
from absa_fl.core.events import Progress
from absa_fl.model.backends.base import Layout, PaddedBackend, RowBackend, indices
from absa_fl.model.backends.packed import PackedBackend, can_pack
from absa_fl.model.classifier import AspectClassifier, on_host
from absa_fl.model.subspace import Factors, Subspace, trained_layers
from absa_fl.tasks.inputs import Inputs

# Gradients are clipped to this length and then divided by it. A wrong answer's is about 1 long.
CLIP = 0.15

_TOKENS_AT_ONCE = 1024

_INPUT_AXES, _OUTPUT_AXES = 256, 8
_INPUT_POWER, _OUTPUT_POWER = 0.375, 0.25  # 0.5 would make all axes count alike.
_FAINTEST = 1e-5  # An axis with less than this share of the strongest one's variance is left out.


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
    by_person = np.argsort(data.persons, kind="stable")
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
        yield gradient / length.clamp(min=CLIP) if length.isfinite() else gradient.zero_()


def summed_gradient(subspace: Subspace, data: PersonalData, rows: Ints) -> Tensor:
    """Return the gradient of these examples' summed loss, [the subspace's size], on the CPU."""
    model, labels = subspace.model, data.labels[data.inputs.units_of(rows)]
    cores = {name: model.head.weight.new_zeros(shape) for name, shape in subspace.shapes.items()}

    def gradient_at(logits: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return model.task.loss(logits, labels, data.noise_rate).gradient

    signals = _layer_signals(model, subspace.layers, data.inputs.take(rows), gradient_at)
    for name, read, gradient, _ in signals:
        thin = (gradient @ subspace.outputs[name]).T @ read  # [j, n]
        cores[name].addmm_(thin, subspace.inputs[name].T)
    return torch.cat([core.flatten() for core in cores.values()]).cpu()


def find_directions(model: AspectClassifier, inputs: Inputs) -> dict[str, Factors]:
    """Return each layer's directions, scaled so that a usual example's gradient has length 1.

    They are the main axes of what a layer reads from the public `inputs`, and of the gradients at
    its output, as in K-FAC (Martens and Grosse, ICML 2015). No label is needed, since the gradient
    at the logits is drawn at random.
    """
    moments, lengths = _moments(model, inputs)
    factors, kept = {}, 0.0
    for name, sums in moments.items():
        if not sums.weight:
            continue
        reads, read_strength = _axes(sums.read / sums.weight, _INPUT_AXES, _INPUT_POWER)
        outputs, strength = _axes(sums.gradient / len(inputs), _OUTPUT_AXES, _OUTPUT_POWER)
        factors[name], kept = (outputs, reads.T), kept + read_strength * strength
    scale = (kept * float(np.median(lengths)) ** 2) ** -0.25
    return {
        name: Factors(*((scale * side).contiguous().half().numpy() for side in sides))
        for name, sides in factors.items()
    }


class _Signal(NamedTuple):
    """One use of a layer, on R rows in the order of their B examples."""

    layer: str
    read: Tensor  # [R, n]
    gradient: Tensor  # [R, m]
    counts: Ints  # [B] rows of each example


@dataclass(frozen=True)
class _EveryRow(PackedBackend):
    """The usual shortcut in the last layer would pass by two of its linear layers."""

    rows = RowBackend.rows


def _in_small_batches(rows: Ints, lengths: Ints) -> list[Ints]:
    """Cut `rows` into batches that fit the processor's cache, and keep their order."""
    parts = np.cumsum(lengths[rows]) // _TOKENS_AT_ONCE
    return np.split(rows, np.flatnonzero(np.diff(parts)) + 1) if len(rows) else []


def _layer_signals(
    model: AspectClassifier,
    layers: Mapping[str, nn.Linear],
    inputs: Inputs,
    gradient_at: Callable[[Floats], Floats],
) -> Iterator[_Signal]:
    """Run the model without dropout. `gradient_at` turns its logits [U, C] into dL/do."""
    uses: list[tuple[str, Tensor, Tensor]] = []

    def note(name: str, _: nn.Module, arguments: tuple[Tensor], output: Tensor) -> None:
        uses.append((name, arguments[0].detach(), output.requires_grad_()))

    with ExitStack() as stack:
        stack.callback(setattr, model, "backend", model.backend)
        model.backend = _EveryRow() if can_pack(model.encoder.config) else PaddedBackend()
        for name, layer in layers.items():
            stack.enter_context(layer.register_forward_hook(partial(note, name)))
        logits = model.eval().requires_grad_(False)(inputs)
    at_logits = torch.from_numpy(gradient_at(on_host(logits))).to(logits)
    outputs = [output for *_, output in uses]
    gradients = torch.autograd.grad(logits, outputs, at_logits, allow_unused=True)

    heads = model.heads_by_layer()
    tokens, block = len(inputs.tokens), Layout.of(inputs.lengths, model.device)
    for (name, read, _), gradient in zip(uses, gradients, strict=True):
        if gradient is None:
            continue
        if name in heads:
            yield _Signal(name, read, gradient, _units_for(heads[name], inputs))
        elif can_pack(model.encoder.config):  # Rows beyond the tokens only fill the block.
            yield _Signal(name, read[:tokens], gradient[:tokens], inputs.lengths)
        elif read.shape[:-1] == block.mask.shape:  # Otherwise it reads positions, and no text.
            yield _Signal(name, block.unpad(read), block.unpad(gradient), inputs.lengths)


def _units_for(head: int, inputs: Inputs) -> Ints:
    """Return how many units each example has for this head."""
    if inputs.heads is None:
        return inputs.unit_counts
    examples = inputs.per_unit(np.arange(len(inputs)))
    return np.bincount(examples[inputs.heads == head], minlength=len(inputs))


@dataclass
class _Moments:
    """A layer's summed outer products. A row that it reads counts by the size of its gradient."""

    read: Tensor | float = 0
    gradient: Tensor | float = 0
    weight: Tensor | float = 0


def _moments(model: AspectClassifier, inputs: Inputs) -> tuple[dict[str, _Moments], Floats]:
    """Return the layers' moments, in which all examples count alike, and the examples' sizes."""
    layers, random = trained_layers(model), np.random.default_rng(0)
    moments: dict[str, _Moments] = defaultdict(_Moments)

    def random_gradient(logits: Floats) -> Floats:
        drawn = random.normal(size=logits.shape)
        drawn -= drawn.mean(axis=1, keepdims=True)
        unit: Floats = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
        return unit

    sizes = []
    batches = _in_small_batches(np.argsort(inputs.lengths, kind="stable"), inputs.lengths)
    for done, rows in enumerate(batches, start=1):
        interrupt.check()
        signals = list(_layer_signals(model, layers, inputs.take(rows), random_gradient))
        owners = [indices(np.repeat(np.arange(len(rows)), s.counts), model.device) for s in signals]
        size = model.head.weight.new_zeros(len(rows))
        for signal, owner in zip(signals, owners, strict=True):
            size.index_add_(0, owner, signal.gradient.square().sum(dim=1))
        size = size.sqrt().clamp(min=1e-12)
        for signal, owner in zip(signals, owners, strict=True):
            gradient = signal.gradient / size[owner, None]
            weights, sums = gradient.norm(dim=1, keepdim=True), moments[signal.layer]
            read = signal.read * weights
            sums.read += read.T @ read
            sums.gradient += gradient.T @ gradient
            sums.weight += weights.square().sum()
        sizes += size.tolist()
        events.emit(Progress(done, len(batches)))
    return moments, np.array(sizes)


def _axes(moment: Tensor | float, most: int, power: float) -> tuple[Tensor, float]:
    """Return the strongest axes as columns, and their variance, which their scaling keeps."""
    variances, axes = torch.linalg.eigh(torch.as_tensor(moment).cpu().float())
    count = min(most, int((variances > _FAINTEST * variances[-1]).sum()))
    variances, axes = variances[-count:], axes[:, -count:]
    scales = variances**-power
    scales *= (variances.sum() / (variances * scales**2).sum()).sqrt()
    return axes * scales, float(variances.sum())
