"""Secure mode's model on a node: the frozen encoder with adapters. Only this needs torch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from flwr.app import Context
from transformers import PreTrainedModel

from absa_fl.arrays import Floats
from absa_fl.config.memory_class import class_of
from absa_fl.config.settings import from_run_config
from absa_fl.errors import NotFinite, ReportableError
from absa_fl.features.inputs import Inputs
from absa_fl.model.adapters import Adapters, encoder_hash
from absa_fl.model.classifier import AspectClassifier
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import choose_device, choose_precision, own_weights, place
from absa_fl.model.memory import TopicMemory
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays, ProtocolError
from absa_fl.protocol.secure import ModelSpec, Round, update_bound
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.tasks.loss import cross_entropy
from absa_fl.terminal import console
from absa_fl.training.self_check import checked_device
from absa_fl.training.trainer import Recipe, Trainer
from client_app.config import NodeOptions, choices_of, is_simulated
from client_app.data.shard import EncodedSplit, NotEncoded

# The last model built, by its blueprint's digest. Every message brings the weights that differ
# from node to node, so the simulated nodes of a process share it.
_built: dict[tuple[str, str | None, str], "LocalTrainer"] = {}
_MORE_MEMORY = (
    "Close other programs on the node, give it another --device, or start a new run with a lower "
    "--batch-size or --rank."
)


class LocalTrainer:
    @out_of_memory_advice(_MORE_MEMORY)
    def __init__(self, content: Arrays, plan: ModelSpec, context: Context) -> None:
        choices, words = choices_of(context), len(plan.featurizer.topic_vocab)
        memory_class = None
        if is_simulated(context.node_config):
            memory_class = class_of(from_run_config(context.run_config).memory_class)
        frozen = {name: torch.tensor(array) for name, array in content.items()}
        w_phi = frozen.pop("w_phi", None)
        encoder, tokenizer = _checked_encoder(plan, choices)
        # A tokenizer from the server could be made to fail on a chosen word, and so reveal it.
        self.featurizer = replace(
            plan.featurizer, tokenizer_json=tokenizer.backend_tokenizer.to_str()
        )
        if self.featurizer.vocabulary_digest != plan.featurizer.vocabulary_digest:
            raise ReportableError(
                "The node's tokenizer is not the server's. Give the node's --encoder a copy of "
                "the server's."
            )
        device = checked_device(choices.device, encoder.config, plan.precision, graphs=False).device
        own_weights(encoder)
        model = AspectClassifier(
            encoder, w_phi, plan.pooling, plan.dropout, memory_class or TopicMemory
        )
        # The node decides what it trains. The server's list only has to agree.
        self._adapters = Adapters(model, plan.rank, words)
        precision = plan.precision
        if precision == "auto":
            precision = choose_precision(device, encoder.config)
        place(model, device, precision)
        if list(plan.shapes.items()) != list(self._adapters.shapes.items()) or _shapes(
            frozen
        ) != _shapes(self._adapters.frozen_memory()):
            raise ProtocolError("a model with other weights to train than this node's")
        model.load_state_dict(frozen, strict=False)
        self._plan, self._model = plan, model
        tune_allocator()
        if not is_simulated(context.node_config):
            console.log(
                f"The encoder matches the server's. This node trains {self._adapters.size:,} "
                f"weights ({device.type}, {precision}), at the rate {plan.learning_rate:g}."
            )

    def load(self, arrays: Arrays) -> None:
        dtype = np.float64 if self._plan.precision == "fp64" else np.float32
        self._adapters.write(records.checked(arrays, "weights", dtype, (self._adapters.size,)))

    def bound(self, steps: int) -> float:
        plan = self._plan
        return update_bound(steps, plan.learning_rate, plan.weight_decay, self._adapters.read())

    @out_of_memory_advice(_MORE_MEMORY)
    def train(self, shard: EncodedSplit, task: Round, seed: int) -> tuple[Floats, float]:
        """The weights' change and the mean loss. AdamW starts afresh: a node keeps no state.

        It has no momentum, under which a short round's last batches would count for little.
        """
        plan, before, losses = self._plan, self._adapters.read(), []
        recipe = Recipe(plan.learning_rate, plan.warmup, plan.weight_decay, plan.clip_norm, seed)
        trainer = Trainer(self._model, recipe, task.total_steps, momentum=0.0)
        trainer.step = task.first_step
        for rows in task.batches(len(shard.labels), seed):
            if not len(rows):
                trainer.skip()
                continue
            logits = trainer.forward(shard.inputs.take(rows))
            loss = cross_entropy(logits, shard.labels[rows], shard.noise_rate)
            trainer.backward(loss.gradient)
            losses.append(loss.values)
        return self._adapters.read() - before, float(np.concatenate(losses).mean())

    @out_of_memory_advice(_MORE_MEMORY)
    def logits(self, inputs: Inputs) -> Floats:
        logits, _ = self._model.infer(inputs)
        if not np.isfinite(logits).all():
            raise NotFinite(
                "The logits are not finite. Start again with --overwrite and a lower "
                "--learning-rate."
            )
        return logits


def learner_of(context: Context) -> LocalTrainer:
    if "blueprint" not in context.state:
        raise NotEncoded
    record, choices = context.state.config_records["blueprint"], choices_of(context)
    key = str(record["digest"]), choices.encoder, choices.device
    if key not in _built:
        _built.clear()
        fields, arrays = records.from_record(record)
        _built[key] = LocalTrainer(arrays, ModelSpec.model_validate(fields), context)
    return _built[key]


def check_own_choices(choices: NodeOptions) -> None:
    """Before the node joins, so that a slip holds nobody up."""
    choose_device(choices.device)
    if choices.encoder:
        load_encoder(str(Path(choices.encoder).expanduser()))


def forget() -> None:
    """Frees the model, for a program that goes on after its simulation."""
    _built.clear()


def _checked_encoder(plan: ModelSpec, choices: NodeOptions) -> tuple[PreTrainedModel, Any]:
    if choices.encoder:
        name = str(Path(choices.encoder).expanduser())
    elif plan.encoder and not Path(plan.encoder).exists():
        name = plan.encoder  # On the hub. A path comes from the owner alone.
    else:
        raise ReportableError(
            "The server's encoder is not on the model hub. Get a copy of its folder from the "
            "coordinator, and give it to the node with --encoder."
        )
    revision = plan.encoder_revision if name == plan.encoder else None
    encoder, tokenizer = load_encoder(name, plan.dropout, revision)
    if (found := encoder_hash(encoder)) != plan.encoder_hash:
        raise ReportableError(
            f"The node's encoder has SHA-256 {found[:16]}..., and the server's "
            f"{plan.encoder_hash[:16]}.... Give the node's --encoder a copy of the server's."
        )
    return encoder, tokenizer


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
