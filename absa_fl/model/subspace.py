"""The few weights that a private run trains, and the fixed start that they are added to.

A trained layer becomes W + outputs @ C @ inputs, and only the small core C is trained. `inputs`
and `outputs` are directions that public texts have shown to matter. Noise costs little there, as
there are few of them and each is scaled by how much it moves the logits.
"""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from absa_fl.core.arrays import Floats
from absa_fl.model.backends.base import PaddedBackend, RowBackend
from absa_fl.model.backends.packed import PackedBackend, can_pack
from absa_fl.model.classifier import AspectClassifier
from absa_fl.tasks.inputs import Inputs

_Arrays = dict[str, NDArray[Any]]

_MOST_KEPT_BYTES = 2**30  # Of a frozen encoder's outputs. That is 30,000 sentences with `quick`.


class Factors(NamedTuple):
    """Two thin matrices, for a layer with n inputs and m outputs."""

    outputs: NDArray[Any]  # [m, j]
    inputs: NDArray[Any]  # [k, n]


@dataclass(frozen=True)
class PrivateStart:
    """All that turns the encoder that a node holds into a private run's model at step 0."""

    weights: _Arrays  # All that are not the encoder's.
    # Their product is added to a layer of the encoder. Only a start of release 0.2 has any.
    adapters: dict[str, Factors]
    directions: dict[str, Factors]

    @property
    def shapes(self) -> dict[str, list[int]]:
        """The shape of each core, in the order of the shared vector."""
        ordered = sorted(self.directions.items())
        return {name: [outputs.shape[1], len(inputs)] for name, (outputs, inputs) in ordered}

    def arrays(self) -> _Arrays:
        flat = {f"weights/{name}": array for name, array in self.weights.items()}
        for group, layers in (("adapters", self.adapters), ("directions", self.directions)):
            for name, (outputs, inputs) in layers.items():
                flat |= {f"{group}/{name}/outputs": outputs, f"{group}/{name}/inputs": inputs}
        return flat

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Read what `arrays` gave. Anything else raises `ValueError` or `KeyError`."""
        weights: _Arrays = {}
        groups: dict[str, dict[str, Factors]] = {"adapters": {}, "directions": {}}
        for path, array in arrays.items():
            group, name, *_ = path.split("/")
            if group == "weights":
                weights[name] = array
                continue
            factors = Factors(arrays[f"{group}/{name}/outputs"], arrays[f"{group}/{name}/inputs"])
            if any(matrix.ndim != 2 or not matrix.size for matrix in factors):
                raise ValueError(f"{name} has no two matrices.")
            groups[group][name] = factors
        return cls(weights, **groups)

    @torch.no_grad()
    def apply_to(self, model: AspectClassifier) -> None:
        """Give a model with that encoder these weights, or raise `ValueError`."""
        heads = {k: v for k, v in model.state_dict().items() if not k.startswith("encoder.")}
        shapes = {name: array.shape for name, array in self.weights.items()}
        if {name: weight.shape for name, weight in heads.items()} != shapes:
            raise ValueError("The start has other heads or another memory than the model.")
        layers = _linear_layers(model)
        for name, factors in (*self.adapters.items(), *self.directions.items()):
            shape = len(factors.outputs), factors.inputs.shape[1]
            if name not in layers or layers[name].weight.shape != shape:
                raise ValueError(f"The model has no layer like {name}.")
        for name, weight in heads.items():
            weight.copy_(torch.tensor(self.weights[name]))
        for name, factors in self.adapters.items():
            outputs, inputs = (torch.tensor(array).to(layers[name].weight) for array in factors)
            layers[name].weight.add_(outputs @ inputs)


class Subspace:
    """Writes a vector of cores into the layers of a model that is on its device."""

    def __init__(self, model: AspectClassifier, start: PrivateStart) -> None:
        self.model, self.shapes, layers = model, start.shapes, _linear_layers(model)
        self.layers = {name: layers[name] for name in self.shapes}
        self.backend = backend_for(model, self.layers)
        self.size = sum(map(math.prod, self.shapes.values()))
        like = model.head.weight
        directions = start.directions.items()
        self.outputs = {name: torch.tensor(outputs).to(like) for name, (outputs, _) in directions}
        self.inputs = {name: torch.tensor(inputs).to(like) for name, (_, inputs) in directions}
        self._start = {name: layer.weight.detach().clone() for name, layer in self.layers.items()}

    @torch.no_grad()
    def write(self, vector: Floats) -> None:
        flat = torch.tensor(np.asarray(vector)).to(self.model.head.weight)
        cores = flat.split([*map(math.prod, self.shapes.values())])
        for (name, shape), core in zip(self.shapes.items(), cores, strict=True):
            change = self.outputs[name] @ (core.view(shape) @ self.inputs[name])
            torch.add(self._start[name], change, out=self.layers[name].weight)


def trained_layers(model: AspectClassifier) -> dict[str, nn.Linear]:
    """Return the linear layers of the heads, and for polarity those of the encoder's upper half.

    On dev data, no other layer was worth the noise that comes with it.
    """
    layers = model.encoder.config.num_hidden_layers
    lowest = layers if model.task.finds_aspects else layers // 2

    def is_trained(name: str) -> bool:
        number = re.search(r"\.layers?\.(\d+)\.", name)
        return not name.startswith("encoder.") or (int(number[1]) if number else -1) >= lowest

    return {name: layer for name, layer in _linear_layers(model).items() if is_trained(name)}


def backend_for(model: AspectClassifier, trained: Iterable[str]) -> RowBackend:
    """Return a backend that calls each of the `trained` layers, so that a hook sees their rows."""
    backend = _EveryRow() if can_pack(model.encoder.config) else PaddedBackend()
    frozen = not any(name.startswith("encoder.") for name in trained)
    return _FrozenEncoder(backend=backend) if frozen else backend


@dataclass(frozen=True)
class _EveryRow(PackedBackend):
    """The usual shortcut in the last layer would pass by two of its linear layers."""

    rows = RowBackend.rows


@dataclass
class _Kept:
    """The outputs of a frozen encoder, by the batch that it has read."""

    outputs: dict[tuple[bytes, ...], Tensor] = field(default_factory=dict)
    size: int = 0  # In bytes.


@dataclass(frozen=True, kw_only=True)
class _FrozenEncoder(RowBackend):
    """Runs each batch through the encoder only once. A kept output is exactly the computed one."""

    backend: RowBackend
    kept: _Kept = field(default_factory=_Kept)

    def all_rows(self, encoder: Any, inputs: Inputs, device: torch.device) -> Tensor:
        key = inputs.tokens.tobytes(), inputs.segments.tobytes(), inputs.lengths.tobytes()
        if (output := self.kept.outputs.get(key)) is None:
            output = self.backend.all_rows(encoder, inputs, device).clone()
            if self.kept.size < _MOST_KEPT_BYTES:
                self.kept.outputs[key] = output
                self.kept.size += output.nbytes
        return output


def _linear_layers(model: AspectClassifier) -> dict[str, nn.Linear]:
    """Return all but the memory's, which keep their start."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and not name.startswith("memory.")
    }
