"""The models that a secure node trains: one with adapters, and one for differential privacy."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from peft.tuners.lora import LoraLayer
from torch import Tensor

from absa_fl.config.manifest import ENCODER, HEAD
from absa_fl.config.settings import Precision
from absa_fl.core import events
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.environment import tune_allocator
from absa_fl.core.errors import NotFinite
from absa_fl.federation import kinds
from absa_fl.federation.records import Arrays, ProtocolError
from absa_fl.federation.secure_messages import ModelSpec, Round, update_bound
from absa_fl.model.adapters import Adapters, freeze_word_tables, usual_frozen_layers
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.encoder import load_encoder
from absa_fl.model.extractor import create_classifier
from absa_fl.model.frozen_layers import FrozenLayers
from absa_fl.model.hardware import choose_device, choose_precision, place
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.clipping import PersonalData, clipped_sum
from absa_fl.training.self_check import checked_device
from absa_fl.training.trainer import Trainer
from client_app.config import NodeOptions
from client_app.node import Node
from client_app.secure.consent import check_adapters
from client_app.secure.start_encoder import start_encoder
from client_app.shard import EncodedSplit, ModelOutput, Shard, check_language

_MORE_MEMORY = (
    "Close other programs on the node, give it another --device, or start a new run with a lower "
    "--batch-size or --rank."
)
_ANY_LENGTH = 128
_OTHER_WEIGHTS = "a model with other weights to train than this node's"


class NodeModel(ABC):
    """The model that `spec` describes, still on the CPU. A subclass puts it on its `device`."""

    first_weights: Floats  # The shared weights at step 0, with which it is the run's start.

    def __init__(self, spec: ModelSpec, w_phi: NDArray[Any] | None, node: Node) -> None:
        memory_class = node.memory_class()
        self.spec, (encoder, self.featurizer) = spec, start_encoder(spec, node)
        # A topic word without a row would stop only the nodes that hold it.
        if w_phi is not None and w_phi.shape[:-1] != (len(spec.featurizer.topic_vocab),):
            raise ProtocolError("topics that do not fit their vocabulary")
        checked = checked_device(node.options.device, encoder.config, spec.precision, graphs=False)
        task = node.components.task_for(spec.find_aspects)
        topics = None if w_phi is None else torch.tensor(w_phi)
        self.device = checked.device
        self._model = create_classifier(
            encoder, task, topics, spec.pooling, spec.dropout, memory_class
        )
        tune_allocator()

    @abstractmethod
    def load(self, weights: Floats) -> None:
        """Take the shared weights."""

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

    @torch.no_grad()
    def write_weights(self, folder: Path) -> None:
        """Write the encoder with its adapters added in, its tokenizer and the heads as they are."""
        model, place = self._model, folder / ENCODER
        weights = {
            name.replace(".base_layer.", "."): weight
            for name, weight in model.state_dict().items()
            if ".lora_" not in name
        }
        for name, layer in model.named_modules():
            if isinstance(layer, LoraLayer):
                change = cast(Any, layer).get_delta_weight("default")
                weights[f"{name}.weight"] = weights[f"{name}.weight"] + change
        heads = {name: weight.cpu().contiguous() for name, weight in weights.items()}
        encoder = {
            name.removeprefix("encoder."): heads.pop(name)
            for name in weights
            if name.startswith("encoder.")
        }
        model.encoder.config.save_pretrained(place)
        (place / "tokenizer.json").write_text(self.featurizer.tokenizer_json, encoding="utf-8")
        safetensors.torch.save_file(encoder, place / "model.safetensors", {"format": "pt"})
        safetensors.torch.save_file(heads, folder / HEAD)


def check_options(options: NodeOptions, shard: Shard) -> None:
    """Try the owner's device and encoder before the node joins, so that a slip holds nobody up."""
    choose_device(options.device)
    if options.encoder:
        _, tokenizer = load_encoder(str(Path(options.encoder).expanduser()))
        serialised = tokenizer.backend_tokenizer.to_str()
        check_language(shard, Featurizer(serialised, [], _ANY_LENGTH, tokenizer.unk_token_id))


class LocalTrainer(NodeModel):
    """The usual model: the frozen encoder with adapters.

    `arrays` holds the memory's weights that nobody trains, and the shared ones at step 0.
    """

    @out_of_memory_advice(_MORE_MEMORY)
    def __init__(self, spec: ModelSpec, arrays: Arrays, node: Node) -> None:
        super().__init__(spec, arrays.get("w_phi"), node)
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
        self._frozen = FrozenLayers(model, spec.frozen_layers)
        if list(spec.shapes.items()) != list(adapters.shapes.items()):
            raise ProtocolError(_OTHER_WEIGHTS)
        self.first_weights = _first_weights(spec, arrays := _without_topics(arrays))
        weights = {name: torch.tensor(array) for name, array in arrays.items()}
        if _shapes(weights) != _shapes(adapters.frozen_memory()):
            raise ProtocolError(_OTHER_WEIGHTS)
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

    @out_of_memory_advice(_MORE_MEMORY)
    def train(self, data: EncodedSplit, job: Round, seed: int) -> tuple[Floats, float]:
        """Take the round's steps, and return the change of the shared weights and the mean loss.

        AdamW starts afresh, since a node keeps no state. It has no momentum, under which a short
        round's last batches would count for little.
        """
        before, losses = self._adapters.read(), []
        trainer = Trainer(self._model, self.spec.optimizer, seed, job.total_steps, momentum=0.0)
        trainer.step = job.first_step
        trainer.stay_near_present_weights(self.spec.proximal_mu)
        is_reread = job.total_steps > job.steps_per_epoch
        inputs = self._frozen.encoded(data.inputs) if is_reread else data.inputs
        for rows in job.batches(len(inputs), seed):
            logits = trainer.forward(inputs.take(rows))
            loss = self._model.task.loss(logits, data.labels_of(rows), data.noise_rate)
            trainer.backward(loss.gradient)
            losses.append(loss.values)
        return self._adapters.read() - before, float(np.concatenate(losses).mean())


class PrivateTrainer(NodeModel):
    """A private run's model: the run's start, of which a small subspace is trained.

    It never computes in bf16, whose rounding lets one text change the gradients of others.
    """

    @out_of_memory_advice(_MORE_MEMORY)
    def __init__(self, spec: ModelSpec, arrays: Arrays, node: Node) -> None:
        super().__init__(spec, arrays.get("w_phi"), node)
        precision: Precision = "fp64" if spec.precision == "fp64" else "fp32"
        place(self._model, self.device, precision)
        try:
            start = PrivateStart.from_arrays(_without_topics(arrays))
            start.apply_to(self._model)
        except (ValueError, KeyError, RuntimeError):
            raise ProtocolError(_OTHER_WEIGHTS) from None
        if list(spec.shapes.items()) != list(start.shapes.items()):
            raise ProtocolError(_OTHER_WEIGHTS)
        self._subspace = Subspace(self._model, start)
        self.first_weights = np.zeros(spec.size, spec.dtype)
        if node.has_owner:
            events.log(
                f"The encoder matches the server's. This run is private, and trains {spec.size:,} "
                f"weights ({self.device.type}, {precision})."
            )

    def load(self, weights: Floats) -> None:
        self._subspace.write(weights)

    def clipped_sum(self, data: EncodedSplit, persons: Ints, sample: Ints) -> Floats:
        """Return the sum of the clipped gradients of the `persons` that are in the `sample`."""
        personal = PersonalData(data.inputs, data.labels, persons, data.noise_rate)
        return clipped_sum(self._subspace, personal, sample)


def _first_weights(spec: ModelSpec, arrays: Arrays) -> Floats:
    """Take the shared vector at step 0 out of `arrays`. A part that they lack is 0."""
    parts = []
    for name, shape in spec.shapes.items():
        if (part := arrays.pop(kinds.FIRST + name, None)) is not None and [*part.shape] != shape:
            raise ProtocolError(_OTHER_WEIGHTS)
        parts.append(np.zeros(shape) if part is None else part)
    return np.concatenate([part.astype(spec.dtype).ravel() for part in parts])


def _without_topics(arrays: Arrays) -> Arrays:
    return {name: array for name, array in arrays.items() if name != "w_phi"}


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}
