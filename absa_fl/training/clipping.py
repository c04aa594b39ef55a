"""The gradient of each text or person, cut to a length of at most 1, and their sum.

No batch holds two persons. In a shared one, each would change the rounding of the others' numbers,
and a server could send weights that magnify this past the bound on which the guarantee rests.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats, Ints
from absa_fl.errors import first_line
from absa_fl.features.inputs import Inputs
from absa_fl.model.subspace import Subspace
from absa_fl.runtime import events
from absa_fl.training.layer_signals import in_small_batches, layer_signals

CLIP = 0.15  # A shorter gradient keeps its share of this. A wrong answer's is about 1.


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
            for batch in in_small_batches(rows, data.inputs.lengths):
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

    signals = layer_signals(model, subspace.layers, data.inputs.take(rows), gradient_at)
    for name, read, gradient, _ in signals:
        thin = (gradient @ subspace.outputs[name]).T @ read  # [j, n]
        cores[name].addmm_(thin, subspace.inputs[name].T)
    return torch.cat([core.flatten() for core in cores.values()]).cpu()
