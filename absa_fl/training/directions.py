"""Finds, from public texts, the directions in which a private run may move each layer.

They are the main axes of what a layer reads, and of the gradients at its output, as in K-FAC
(Martens and Grosse, ICML 2015). No label is needed, since the logits are pushed at random.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.layout import indices
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.subspace import Factors, trained_layers
from absa_fl.runtime import events, interrupt
from absa_fl.runtime.events import Progress
from absa_fl.training.layer_signals import in_small_batches, layer_signals

INPUT_AXES, OUTPUT_AXES = 256, 8
_INPUT_POWER, _OUTPUT_POWER = 0.375, 0.25  # 0.5 would make all axes count alike.
_FAINTEST = 1e-5  # An axis with less than this share of the strongest one's variance is left out.


@dataclass
class _Moments:
    """A layer's summed outer products. A row that it reads counts by the size of its gradient."""

    read: Tensor | float = 0
    gradient: Tensor | float = 0
    weight: Tensor | float = 0


def find_directions(model: AspectClassifier, inputs: Inputs) -> dict[str, Factors]:
    """Return each layer's directions, scaled so that a usual example's gradient has length 1."""
    moments, lengths = _moments(model, inputs)
    factors, kept = {}, 0.0
    for name, one in moments.items():
        if not one.weight:
            continue
        reads, read_strength = _axes(one.read / one.weight, INPUT_AXES, _INPUT_POWER)
        outputs, strength = _axes(one.gradient / len(inputs), OUTPUT_AXES, _OUTPUT_POWER)
        factors[name], kept = (outputs, reads.T), kept + read_strength * strength
    scale = (kept * float(np.median(lengths)) ** 2) ** -0.25
    return {
        name: Factors(*((scale * side).contiguous().half().numpy() for side in sides))
        for name, sides in factors.items()
    }


def _moments(model: AspectClassifier, inputs: Inputs) -> tuple[dict[str, _Moments], Floats]:
    """Return the layers' moments, in which all examples count alike, and the examples' sizes."""
    layers, random = trained_layers(model), np.random.default_rng(0)
    moments: dict[str, _Moments] = defaultdict(_Moments)

    def random_push(logits: Floats) -> Floats:
        push = random.normal(size=logits.shape)
        push -= push.mean(axis=1, keepdims=True)
        unit: Floats = push / np.linalg.norm(push, axis=1, keepdims=True)
        return unit

    sizes = []
    batches = in_small_batches(np.argsort(inputs.lengths, kind="stable"), inputs.lengths)
    for done, rows in enumerate(batches, start=1):
        interrupt.check()
        signals = list(layer_signals(model, layers, inputs.take(rows), random_push))
        owners = [indices(np.repeat(np.arange(len(rows)), s.counts), model.device) for s in signals]
        size = model.head.weight.new_zeros(len(rows))
        for signal, owner in zip(signals, owners, strict=True):
            size.index_add_(0, owner, signal.gradient.square().sum(dim=1))
        size = size.sqrt().clamp(min=1e-12)
        for signal, owner in zip(signals, owners, strict=True):
            gradient = signal.gradient / size[owner, None]
            weights, own = gradient.norm(dim=1, keepdim=True), moments[signal.layer]
            read = signal.read * weights
            own.read += read.T @ read
            own.gradient += gradient.T @ gradient
            own.weight += weights.square().sum()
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
