"""Secure mode's usual model on a node: the frozen encoder with adapters."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from absa_fl.arrays import Floats
from absa_fl.model.adapters import Adapters, freeze_word_tables, usual_frozen_layers
from absa_fl.model.hardware import choose_precision, place
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.protocol.records import Arrays, ProtocolError
from absa_fl.protocol.secure import ModelSpec, Round, update_bound
from absa_fl.runtime import events
from absa_fl.training.trainer import Trainer
from client_app.data.encoded import EncodedSplit
from client_app.node import Node
from client_app.secure.floors import check_adapters
from client_app.secure.node_model import MORE_MEMORY, OTHER_WEIGHTS, NodeModel


class LocalUpdate(NamedTuple):
    change: Floats  # Of the shared weights, as one vector.
    mean_loss: float


class LocalTrainer(NodeModel):
    """`frozen` holds the memory's weights that nobody trains."""

    @out_of_memory_advice(MORE_MEMORY)
    def __init__(self, spec: ModelSpec, frozen: Arrays, node: Node) -> None:
        super().__init__(spec, frozen.get("w_phi"), node)
        weights = {name: torch.tensor(array) for name, array in frozen.items() if name != "w_phi"}
        # The node decides what it trains. The server's list only has to agree.
        model, words, precision = self._model, len(spec.featurizer.topic_vocab), spec.precision
        if node.has_owner:
            check_adapters(spec, usual_frozen_layers(model.encoder), node.options)
        freeze_word_tables(model, words)
        self._adapters = adapters = Adapters(
            model, spec.rank, spec.frozen_layers, spec.frozen_a, node.components.adapt_embeddings
        )
        if precision == "auto":
            precision = choose_precision(self.device, model.encoder.config)
        place(model, self.device, precision)
        same_shared = list(spec.shapes.items()) == list(adapters.shapes.items())
        if not same_shared or _shapes(weights) != _shapes(adapters.frozen_memory()):
            raise ProtocolError(OTHER_WEIGHTS)
        model.load_state_dict(weights, strict=False)
        if node.has_owner:
            events.log(
                f"The encoder matches the server's. This node trains {adapters.size:,} "
                f"weights ({self.device.type}, {precision}), at the rate {spec.learning_rate:g}."
            )

    def load(self, weights: Floats) -> None:
        self._adapters.write(weights)

    def bound(self, job: Round) -> float:
        return update_bound(self.spec, job.step_numbers, job.total_steps, self._adapters.read())

    @out_of_memory_advice(MORE_MEMORY)
    def train(self, data: EncodedSplit, job: Round, seed: int) -> LocalUpdate:
        """Take the round's steps. AdamW starts afresh, since a node keeps no state.

        It has no momentum, under which a short round's last batches would count for little.
        """
        before, losses = self._adapters.read(), []
        trainer = Trainer(self._model, self.spec.optimizer, seed, job.total_steps, momentum=0.0)
        trainer.step = job.first_step
        trainer.stay_near_present_weights(self.spec.proximal_mu)
        for rows in job.batches(len(data.inputs), seed):
            logits = trainer.forward(data.inputs.take(rows))
            loss = self._model.task.loss(logits, data.labels_of(rows), data.noise_rate)
            trainer.backward(loss.gradient)
            losses.append(loss.values)
        return LocalUpdate(self._adapters.read() - before, float(np.concatenate(losses).mean()))


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
