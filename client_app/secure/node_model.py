"""What both of secure mode's models on a node have: a checked encoder, and their output."""

from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from absa_fl.arrays import Floats
from absa_fl.errors import NotFinite, ReportableError
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Inputs
from absa_fl.model.adapters import encoder_hash
from absa_fl.model.encoder import Pretrained, length_limit, load_encoder
from absa_fl.model.extractor import create_classifier
from absa_fl.model.hardware import choose_device, copy_weights_into_memory
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import ModelSpec
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.training.self_check import checked_device
from client_app.config import NodeOptions
from client_app.data.encoded import ModelOutput
from client_app.data.language import check_is_english, check_language
from client_app.data.shard import Shard
from client_app.node import Node

MORE_MEMORY = (
    "Close other programs on the node, give it another --device, or start a new run with a lower "
    "--batch-size or --rank."
)
_ANY_LENGTH = 128
OTHER_WEIGHTS = "a model with other weights to train than this node's"


class NodeModel(ABC):
    """The model that `spec` describes, still on the CPU. A subclass puts it on its `device`."""

    def __init__(self, spec: ModelSpec, w_phi: NDArray[Any] | None, node: Node) -> None:
        memory_class = node.memory_class()
        encoder, tokenizer = _checked_encoder(spec, node.options)
        # A tokenizer from the server could be made to fail on a chosen word, and so reveal it.
        # So could a length beyond the encoder's, or a topic word without a row.
        self.spec = spec
        self.featurizer = replace(
            spec.featurizer,
            tokenizer_json=tokenizer.backend_tokenizer.to_str(),
            max_length=length_limit(encoder, spec.featurizer.max_length),
        )
        if w_phi is not None and w_phi.shape[:-1] != (len(spec.featurizer.topic_vocab),):
            raise ProtocolError("topics that do not fit their vocabulary")
        if self.featurizer.vocabulary_digest != spec.featurizer.vocabulary_digest:
            raise ReportableError(
                "The node's tokenizer is not the server's. Give the node's --encoder a copy of "
                "the server's."
            )
        checked = checked_device(node.options.device, encoder.config, spec.precision, graphs=False)
        copy_weights_into_memory(encoder)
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

    @out_of_memory_advice(MORE_MEMORY)
    def output(self, inputs: Inputs) -> ModelOutput:
        """Return the logits, and the aspects that the model finds if that is its task."""
        (logits, _), found = self._model.assess(inputs)
        if not np.isfinite(logits).all():
            raise NotFinite(
                "The logits are not finite. Start again with --overwrite and a lower "
                "--learning-rate."
            )
        return ModelOutput(logits, found)


def check_options(options: NodeOptions, shard: Shard) -> None:
    """Try the owner's device and encoder before the node joins, so that a slip holds nobody up."""
    choose_device(options.device)
    if options.encoder:
        _, tokenizer = load_encoder(str(Path(options.encoder).expanduser()))
        serialised = tokenizer.backend_tokenizer.to_str()
        check_language(shard, Featurizer(serialised, [], _ANY_LENGTH, tokenizer.unk_token_id))
    elif options.epsilon:
        check_is_english(shard)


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
