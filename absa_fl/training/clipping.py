"""The gradient of each text or person, cut to a length of at most 1, and their sum."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats, Ints
from absa_fl.errors import first_line
from absa_fl.features.inputs import Inputs
from absa_fl.model.backends.layout import Layout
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
    for gradients in clipped_gradients(subspace, data, sample):
        total += gradients.sum(dim=0).numpy()
    return total


def clipped_gradients(subspace: Subspace, data: PersonalData, sample: Ints) -> Iterator[Tensor]:
    """Yield the gradient of each person in `sample`, some at a time, and shorter texts first.

    It is that of the summed loss of all their examples. One that fails or is not finite becomes 0,
    because an error would tell the server that the text exists.
    """
    rows = np.flatnonzero(np.isin(data.persons, sample))
    longest = np.zeros(data.count, dtype=np.int64)
    np.maximum.at(longest, data.persons[rows], data.inputs.lengths[rows])
    rows = rows[np.lexsort([data.persons[rows], longest[data.persons[rows]]])]
    # The last person of a batch may have more examples in the next.
    last_person, carried = -1, torch.zeros(subspace.size, dtype=torch.float64)
    for batch in in_small_batches(rows, data.inputs.lengths):
        persons = data.persons[batch]
        places = np.cumsum(np.diff(persons, prepend=last_person) != 0)
        sums = carried.new_zeros(int(places[-1]) + 1, subspace.size)
        sums[0] = carried
        sums.index_add_(0, torch.from_numpy(places), _kept_apart(subspace, data, batch).double())
        yield _clipped(sums[int(last_person < 0) : -1])
        last_person, carried = int(persons[-1]), sums[-1]
    if len(rows):
        yield _clipped(carried[None])


def example_gradients(subspace: Subspace, data: PersonalData, rows: Ints) -> Tensor:
    """Return the gradient of each example's summed loss, [B, the subspace's size], on the CPU."""
    model, labels = subspace.model, data.labels[data.inputs.units_of(rows)]
    sizes = [*map(math.prod, subspace.shapes.values())]
    firsts = dict(zip(subspace.shapes, accumulate([0, *sizes]), strict=False))
    gradients = model.head.weight.new_zeros(len(rows), subspace.size)

    def gradient_at(logits: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return model.task.loss(logits, labels, data.noise_rate).gradient

    signals = layer_signals(model, subspace.layers, data.inputs.take(rows), gradient_at)
    for name, read, gradient, counts in signals:
        block = Layout.of(counts, model.device)
        thin = block.pad(gradient @ subspace.outputs[name]).mT @ block.pad(read)  # [B, j, n]
        cores = thin @ subspace.inputs[name].T
        gradients[:, firsts[name] : firsts[name] + cores[0].numel()] += cores.flatten(1)
    return gradients.cpu()


def _kept_apart(subspace: Subspace, data: PersonalData, rows: Ints) -> Tensor:
    """Do as `example_gradients`, and keep a failure to the example that caused it.

    Short examples share a row of the attention, where one's overflow would reach the others.
    """
    try:
        gradients = example_gradients(subspace, data, rows)
    except Exception as error:  # Whatever it is, a server may have aimed it at one text.
        events.warn(f"{len(rows)} of this step's examples failed together: {first_line(error)}.")
        gradients = torch.full((len(rows), subspace.size), torch.nan)
    if len(rows) == 1 or gradients.sum().isfinite():
        return gradients
    return torch.cat([_kept_apart(subspace, data, row) for row in rows[:, None]])


def _clipped(gradients: Tensor) -> Tensor:
    lengths = gradients.norm(dim=1, keepdim=True)
    return torch.where(lengths.isfinite(), gradients / lengths.clamp(min=CLIP), 0)
