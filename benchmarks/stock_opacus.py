"""A private step as stock Opacus takes it, on the same weights and Hugging Face's padded pass."""

import copy
import warnings

import torch
from opacus import GradSampleModule
from torch import Tensor, nn
from torch.nn import functional

from absa_fl.core.arrays import Ints
from absa_fl.model.backends.base import PaddedBackend
from absa_fl.model.subspace import Subspace
from absa_fl.training.clipping import PersonalData


class _WithCore(nn.Module):
    """A frozen layer, and beside it the subspace's core as a layer that Opacus knows."""

    def __init__(self, layer: nn.Module, outputs: Tensor, inputs: Tensor) -> None:
        super().__init__()
        self.layer, self._outputs, self._inputs = layer, outputs, inputs
        self.core = nn.Linear(len(inputs), outputs.shape[1], bias=False, dtype=inputs.dtype)
        nn.init.zeros_(self.core.weight)

    @property
    def weight(self) -> Tensor:
        return self.core.weight

    def forward(self, rows: Tensor) -> Tensor:
        output: Tensor = self.layer(rows) + self.core(rows @ self._inputs.T) @ self._outputs.T
        return output


class StockOpacus:
    """For the polarity task, in which an example has one place in every layer's batch."""

    def __init__(self, subspace: Subspace) -> None:
        model = copy.deepcopy(subspace.model).requires_grad_(False).eval()
        model.backend, self._cores = PaddedBackend(), []
        for name in subspace.shapes:
            layer = _WithCore(
                model.get_submodule(name), subspace.outputs[name], subspace.inputs[name]
            )
            model.set_submodule(name, layer)
            self._cores.append(layer.core)
        self.model = GradSampleModule(model, loss_reduction="sum")

    def example_gradients(self, data: PersonalData, rows: Ints) -> Tensor:
        self.model.zero_grad(set_to_none=True)
        labels = torch.tensor(data.labels[rows]).long()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The first layer's input needs no gradient.
            logits = self.model(data.inputs.take(rows))
            functional.cross_entropy(logits, labels, reduction="sum").backward()
        return torch.cat([vars(core.weight)["grad_sample"].flatten(1) for core in self._cores], 1)
