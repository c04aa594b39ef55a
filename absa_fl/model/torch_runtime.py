"""Runs a model's weights on torch: on a GPU, with an own memory, or if it has no graph."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from absa_fl.core.arrays import Floats, Ints
from absa_fl.model.backends.base import Layout, indices, out_of_memory_advice
from absa_fl.model.classifier import AspectClassifier, on_host
from absa_fl.model.extractor import AspectExtractor
from absa_fl.model.runtime import MORE_MEMORY, Batch, Inference, Result, Runtime, lower_layer
from absa_fl.tasks.inputs import Inputs


class TorchRuntime(Runtime):
    """Runs the `classifier` on the device and the backend that it has been given."""

    def __init__(self, classifier: AspectClassifier) -> None:
        self.classifier = classifier

    @out_of_memory_advice(MORE_MEMORY)
    def infer(self, inputs: Inputs) -> Inference:
        return self.classifier.infer(inputs)

    @out_of_memory_advice(MORE_MEMORY)
    @torch.inference_mode()
    def each_batch(self, inputs: Inputs, use: Callable[[Batch], Result]) -> list[Result]:
        model = self._extractor

        def run(rows: Ints) -> Result:
            batch = inputs.take(rows)
            with model.backend.inferring():
                return use(_TorchBatch(rows, batch, model, model.token_states(batch)))

        return model.each_batch(inputs, run)

    @torch.inference_mode()
    def name_vectors(self, tokens: Ints, lengths: Ints) -> Floats:
        model = self._extractor
        return on_host(model.categories.name_vectors(model.word_table, tokens, lengths))

    @torch.inference_mode()
    def lower_states(self, inputs: Inputs) -> Floats:
        encoder, device = self.classifier.encoder.eval(), self.classifier.device
        block = Layout.of(inputs.lengths, device)
        tokens = block.pad(indices(inputs.tokens, device), encoder.config.pad_token_id or 0)
        return on_host(block.unpad(_lower_states(encoder, tokens, block.mask.long())).float())

    @property
    def _extractor(self) -> AspectExtractor:
        assert isinstance(self.classifier, AspectExtractor)
        return self.classifier


@dataclass(frozen=True)
class _TorchBatch(Batch):
    model: AspectExtractor
    hidden: Tensor

    def logits(self, head: int, units: Ints) -> Floats:
        return self.model.host_logits(self.hidden, self.inputs, head, units)

    def opinion_vectors(self, units: Ints) -> Floats:
        opinions = self.model.head_inputs(self.hidden, self.inputs, units)
        return on_host(self.model.categories.opinion_vectors(opinions))


class _LayerReached(Exception):
    """Ends a forward pass early. Its argument is the output of the last layer that has run."""


def _lower_states(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """Return the states [B, T, d_h] of the lower layer, and spare the layers above."""
    count = encoder.config.num_hidden_layers
    layer = lower_layer(count)

    def stop(_module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        raise _LayerReached(output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for layers in encoder.modules():  # An encoder whose layers share weights has no such list.
            if isinstance(layers, nn.ModuleList) and len(layers) == count:
                hooks.enter_context(layers[layer - 1].register_forward_hook(stop))
                break
        try:
            output = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            states: Tensor = output.hidden_states[layer]
        except _LayerReached as reached:
            (states,) = reached.args
    return states
