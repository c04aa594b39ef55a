"""Secure mode's model on a node: the frozen encoder with adapters. Only this needs torch."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.errors import NotFinite, ReportableError
from absa_fl.features.inputs import Inputs
from absa_fl.model.adapters import Adapters, encoder_hash
from absa_fl.model.encoder import Pretrained, load_encoder
from absa_fl.model.extractor import create_classifier
from absa_fl.model.hardware import choose_device, choose_precision, copy_weights_into_memory, place
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays, ProtocolError
from absa_fl.protocol.secure import ModelSpec, Round, update_bound
from absa_fl.runtime import events
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.training.self_check import checked_device
from absa_fl.training.trainer import Trainer
from client_app.config import NodeOptions
from client_app.data.encoded import EncodedSplit, ModelOutput
from client_app.node import Node

_MORE_MEMORY = (
    "Close other programs on the node, give it another --device, or start a new run with a lower "
    "--batch-size or --rank."
)


class LocalUpdate(NamedTuple):
    change: Floats  # Of the shared weights, as one vector.
    mean_loss: float


class LocalTrainer:
    """The model that `spec` describes. `frozen` holds the memory's weights that nobody trains."""

    @out_of_memory_advice(_MORE_MEMORY)
    def __init__(self, spec: ModelSpec, frozen: Arrays, node: Node) -> None:
        weights = {name: torch.tensor(array) for name, array in frozen.items()}
        w_phi, memory_class = weights.pop("w_phi", None), node.memory_class()
        encoder, tokenizer = _checked_encoder(spec, node.options)
        # A tokenizer from the server could be made to fail on a chosen word, and so reveal it.
        own_tokenizer = tokenizer.backend_tokenizer.to_str()
        self.featurizer = replace(spec.featurizer, tokenizer_json=own_tokenizer)
        if self.featurizer.vocabulary_digest != spec.featurizer.vocabulary_digest:
            raise ReportableError(
                "The node's tokenizer is not the server's. Give the node's --encoder a copy of "
                "the server's."
            )
        precision = spec.precision
        device = checked_device(node.options.device, encoder.config, precision, graphs=False).device
        copy_weights_into_memory(encoder)
        task = node.components.task_for(spec.find_aspects)
        model = create_classifier(encoder, task, w_phi, spec.pooling, spec.dropout, memory_class)
        # The node decides what it trains. The server's list only has to agree.
        words = len(spec.featurizer.topic_vocab)
        adapters = Adapters(model, spec.rank, words, node.components.adapt_embeddings)
        if precision == "auto":
            precision = choose_precision(device, encoder.config)
        place(model, device, precision)
        same_shared = list(spec.shapes.items()) == list(adapters.shapes.items())
        if not same_shared or _shapes(weights) != _shapes(adapters.frozen_memory()):
            raise ProtocolError("a model with other weights to train than this node's")
        model.load_state_dict(weights, strict=False)
        self._spec, self._model, self._adapters = spec, model, adapters
        tune_allocator()
        if node.has_owner:
            events.log(
                f"The encoder matches the server's. This node trains {adapters.size:,} "
                f"weights ({device.type}, {precision}), at the rate {spec.learning_rate:g}."
            )

    def load(self, arrays: Arrays, name: str = "weights") -> None:
        """Take the shared weights from a message's arrays."""
        dtype = np.float64 if self._spec.precision == "fp64" else np.float32
        self._adapters.write(records.checked(arrays, name, dtype, (self._adapters.size,)))

    def bound(self, steps: int) -> float:
        return update_bound(steps, self._spec.optimizer, self._adapters.read())

    @out_of_memory_advice(_MORE_MEMORY)
    def train(self, data: EncodedSplit, job: Round, seed: int) -> LocalUpdate:
        """Take the round's steps. AdamW starts afresh, since a node keeps no state.

        It has no momentum, under which a short round's last batches would count for little.
        """
        before, losses = self._adapters.read(), []
        trainer = Trainer(self._model, self._spec.optimizer, seed, job.total_steps, momentum=0.0)
        trainer.step = job.first_step
        trainer.stay_near_present_weights(self._spec.proximal_mu)
        for rows in job.batches(len(data.inputs), seed):
            logits = trainer.forward(data.inputs.take(rows))
            loss = self._model.task.loss(logits, data.labels_of(rows), data.noise_rate)
            trainer.backward(loss.gradient)
            losses.append(loss.values)
        return LocalUpdate(self._adapters.read() - before, float(np.concatenate(losses).mean()))

    @out_of_memory_advice(_MORE_MEMORY)
    def output(self, inputs: Inputs) -> ModelOutput:
        """Return the logits, and the aspects that the model finds if that is its task."""
        (logits, _), found = self._model.assess(inputs)
        if not np.isfinite(logits).all():
            raise NotFinite(
                "The logits are not finite. Start again with --overwrite and a lower "
                "--learning-rate."
            )
        return ModelOutput(logits, found)


def check_options(options: NodeOptions) -> None:
    """Try the owner's device and encoder before the node joins, so that a slip holds nobody up."""
    choose_device(options.device)
    if options.encoder:
        load_encoder(str(Path(options.encoder).expanduser()))


def _checked_encoder(spec: ModelSpec, options: NodeOptions) -> Pretrained:
    if options.encoder:
        name = str(Path(options.encoder).expanduser())
    elif spec.encoder and not Path(spec.encoder).exists():
        name = spec.encoder  # It is on the hub. A path comes from the owner alone.
    else:
        raise ReportableError(
            "The server's encoder is not on the model hub. Get a copy of its folder from the "
            "coordinator, and give it to the node with --encoder."
        )
    revision = spec.encoder_revision if name == spec.encoder else None
    pretrained = load_encoder(name, spec.dropout, revision)
    if (found := encoder_hash(pretrained.encoder)) != spec.encoder_hash:
        raise ReportableError(
            f"The node's encoder has SHA-256 {found[:16]}..., and the server's "
            f"{spec.encoder_hash[:16]}.... Give the node's --encoder a copy of the server's."
        )
    return pretrained


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
