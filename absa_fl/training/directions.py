"""Finds the directions in which a private run may change each layer, from public texts.

They are the main axes of what a layer reads, and of the gradients at its output, as in K-FAC
(Martens and Grosse, ICML 2015). No label is needed, since the gradient at the logits is drawn from
the model's own doubt.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats, softmax
from absa_fl.core.events import Progress
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.subspace import Factors, backend_for, trained_layers
from absa_fl.tasks.inputs import HeadNumber, Inputs
from absa_fl.training.clipping import Signal, signals

_INPUT_AXES, _HEAD_INPUT_AXES, _OUTPUT_AXES = 256, 384, 8
_INPUT_POWER, _OUTPUT_POWER = 0.375, 0.25  # 0.5 would make all axes count alike.
_FAINTEST = 1e-5  # An axis with less than this share of the strongest one's variance is left out.
# The category head tells many names apart, so it needs more axes. Its gradients are long, and
# would leave the other heads little of a text's clipped length.
_CATEGORY_AXES, _CATEGORY_GAIN = 64, 0.6
_TEMPERATURE = 1.5  # A model is surer of texts that it has learnt than it will be of a node's.
_EXAMPLES_AT_ONCE = 32


def find_directions(model: AspectClassifier, inputs: Inputs) -> dict[str, Factors]:
    """Return each layer's directions, scaled so that a usual example's gradient has length 1."""
    moments, lengths = _moments(model, inputs)
    heads, factors, kept = model.heads_by_layer(), {}, 0.0
    for name, sums in moments.items():
        if not sums.weight:
            continue
        is_category = heads.get(name) == HeadNumber.CATEGORY
        most, gain = (_CATEGORY_AXES, _CATEGORY_GAIN) if is_category else (_OUTPUT_AXES, 1)
        most_read = _HEAD_INPUT_AXES if name in heads else _INPUT_AXES
        reads, read_strength = _axes(sums.read / sums.weight, most_read, _INPUT_POWER)
        outputs, strength = _axes(sums.gradient / len(inputs), most, _OUTPUT_POWER)
        factors[name], kept = (gain * outputs, reads.T), kept + gain**2 * read_strength * strength
    scale = (kept * float(np.median(lengths)) ** 2) ** -0.25
    return {
        name: Factors(*((scale * side).contiguous().half().numpy() for side in sides))
        for name, sides in factors.items()
    }


@dataclass
class _Moments:
    """A layer's summed outer products. A row that it reads counts by the size of its gradient."""

    read: Tensor | float = 0
    gradient: Tensor | float = 0
    weight: Tensor | float = 0

    def add(self, uses: list[Signal]) -> None:
        gradient = torch.cat([use.gradient for use in uses])
        weights = gradient.norm(dim=1, keepdim=True)
        read = torch.cat([use.read for use in uses]) * weights
        self.read += read.T @ read
        self.gradient += gradient.T @ gradient
        self.weight += weights.square().sum()


def _moments(model: AspectClassifier, inputs: Inputs) -> tuple[dict[str, _Moments], Floats]:
    """Return the layers' moments, in which all examples count alike, and the examples' sizes."""
    layers, random = trained_layers(model), np.random.default_rng(0)
    backend = backend_for(model, layers)
    moments: dict[str, _Moments] = defaultdict(_Moments)

    def random_gradient(logits: Floats) -> Floats:
        """Draw it with the covariance of the loss's gradient, and give it the length 1."""
        probabilities = softmax(logits / _TEMPERATURE)
        drawn = random.normal(size=logits.shape) * np.sqrt(probabilities)
        drawn -= probabilities * drawn.sum(axis=1, keepdims=True)
        unit: Floats = drawn / max(float(np.linalg.norm(drawn)), 1e-12)
        return unit

    sizes, examples = [], np.arange(len(inputs))
    for first in range(0, len(inputs), _EXAMPLES_AT_ONCE):
        interrupt.check()
        by_layer: dict[str, list[Signal]] = defaultdict(list)
        for row in examples[first : first + _EXAMPLES_AT_ONCE, None]:
            uses = signals(model, backend, layers, inputs.take(row), random_gradient)
            sizes.append(max(float(sum(use.gradient.square().sum() for use in uses)) ** 0.5, 1e-12))
            for use in uses:
                by_layer[use.layer].append(use._replace(gradient=use.gradient / sizes[-1]))
        for name, uses in by_layer.items():
            moments[name].add(uses)
        events.emit(Progress(len(sizes), len(inputs)))
    return moments, np.array(sizes)


def _axes(moment: Tensor | float, most: int, power: float) -> tuple[Tensor, float]:
    """Return the strongest axes as columns, and their variance, which their scaling keeps."""
    variances, axes = torch.linalg.eigh(torch.as_tensor(moment).cpu().float())
    count = min(most, int((variances > _FAINTEST * variances[-1]).sum()))
    variances, axes = variances[-count:], axes[:, -count:]
    scales = variances**-power
    scales *= (variances.sum() / (variances * scales**2).sum()).sqrt()
    return axes * scales, float(variances.sum())
