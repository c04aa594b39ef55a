"""Runs a node's training data through the encoder's frozen layers once, and not in each epoch."""

import hashlib

import numpy as np
import torch

from absa_fl.core.arrays import Ints
from absa_fl.model.adapters import stop_dropout
from absa_fl.model.backends.base import indices
from absa_fl.model.backends.packed import PackedBackend, PartlyEncoded
from absa_fl.model.classifier import AspectClassifier
from absa_fl.tasks.inputs import Inputs

# That is 18,000 sentences with `quick`, and few enough that a node's first round ends in time.
_MOST_BYTES = 2**29


class FrozenLayers:
    """The embeddings and the lowest `layers` of a model that is on its device.

    They have no dropout, so it changes nothing but rounding whether their output is kept.
    """

    def __init__(self, model: AspectClassifier, layers: int) -> None:
        stop_dropout(model.encoder, layers)
        self._model, self._layers = model, layers
        self._kept: dict[bytes, torch.Tensor] = {}  # Simulated nodes share one model.
        embeddings = getattr(model.encoder, "embeddings", model.encoder)
        self._is_fixed = layers > 0 and not any(w.requires_grad for w in embeddings.parameters())

    def encoded(self, inputs: Inputs) -> Inputs:
        """Return the `inputs` with these layers' output, or as they are if that cannot be kept."""
        model, backend = self._model, self._model.backend
        if not (self._is_fixed and isinstance(backend, PackedBackend)):
            return inputs
        arrays = inputs.tokens, inputs.segments, inputs.lengths
        key = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
        if key not in self._kept:
            shape = len(inputs.tokens), model.encoder.config.hidden_size
            needed = np.prod(shape) * model.head.weight.element_size()
            if needed + sum(states.nbytes for states in self._kept.values()) > _MOST_BYTES:
                return inputs
            self._kept[key] = self._output(backend, inputs, model.head.weight.new_empty(shape))
        return PartlyEncoded(**inputs.arrays(), states=self._kept[key], layers=self._layers)

    def _output(self, backend: PackedBackend, inputs: Inputs, states: torch.Tensor) -> torch.Tensor:
        """Fill `states`. The data alone decides the batches, so a resumed run rounds alike."""
        model, device = self._model, self._model.device

        def fill(rows: Ints) -> None:
            with backend.inferring(), torch.autocast(device.type, torch.bfloat16, backend.bf16):
                output = backend.through(model.encoder, inputs.take(rows), device, self._layers)
            states.index_copy_(0, indices(inputs.tokens_of(rows), device), output.to(states))

        with torch.no_grad():
            model.each_batch(inputs, fill)
        return states
