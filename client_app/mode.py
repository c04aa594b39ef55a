"""What a mode is to a node, and the handlers that every mode has."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.config.manifest import HEAD
from absa_fl.core import events
from absa_fl.core.errors import USER_FAULTS, ReportableError
from absa_fl.core.files import private_as
from absa_fl.data.datasets import dataset_at
from absa_fl.data.document import SPLITS
from absa_fl.data.provenance import remember_own_files
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import Hello, ModelNeed, ModelOffer, Shutdown
from client_app.config import NodeConfig
from client_app.model_transfer import receive
from client_app.node import Node
from client_app.shard import Shard

# MERGED client_app.mode:
# (the docstring above is this part's)

Handler = Callable[[Node, Message], RecordDict]


@dataclass(frozen=True)
class NodeMode:
    """All that a node does differently in one mode."""

    handlers: Mapping[str, Handler]  # By the kind of message. The node answers no other kind.
    consent: Callable[[NodeConfig], dict[str, str]]  # What the server will learn, under titles.
    check_setup: Callable[[NodeConfig, Shard], None] = lambda *_: None  # It runs before joining.


def _hello(node: Node, message: Message) -> RecordDict:
    hello = records.parse(Hello, message.content)
    node.take_task(hello.find_aspects)
    shard = node.read_shard(hello.name)
    if hello.find_aspects and node.has_owner:
        rows = [row for split in SPLITS for row in shard.examples(split)]
        without = sum(not row.aspects for row in rows)
        events.log(
            f"This run finds aspects. It uses {len(rows):,} of this node's sentences, "
            f"of which {without:,} have no aspect."
        )
    return records.pack(node.describe(shard).model_dump())


def take_model(message: Message, out: Path | None) -> RecordDict:
    """Store the part of the model that has come, and ask for the next. Without `out`, decline."""
    offer = records.parse(ModelOffer, message.content)
    content = records.checked(records.unpack(message.content).arrays, "content", np.uint8)
    chunk = receive(offer, content.tobytes(), out) if out else None
    return records.pack(ModelNeed(chunk=chunk).model_dump())


def _take_own_model(node: Node, message: Message) -> RecordDict:
    """Do as `take_model`, and note for `evaluate` which file the model has learnt from."""
    config = NodeConfig.read(node.context.node_config)
    offer = records.parse(ModelOffer, message.content)
    if config.out and not offer.chunk and HEAD in offer.files:
        # The model matters more than the note, and `evaluate` can also tell without it.
        with suppress(*USER_FAULTS):
            files = node.training_files([dataset_at(config.data, config.options)])
            remember_own_files(offer.files[HEAD].sha256, files)
    with private_as([config.data, *config.data.glob("*")]):
        return take_model(message, config.out)


def take_shutdown(message: Message) -> RecordDict:
    events.log(f"The server says: {records.parse(Shutdown, message.content).text}")
    return records.pack()


COMMON_HANDLERS: dict[str, Handler] = {
    kinds.HELLO: _hello,
    kinds.MODEL: _take_own_model,
    kinds.SHUTDOWN: lambda node, message: take_shutdown(message),
}


# MERGED client_app.receiver:
# A node without data, which joins only for the finished model. It opens no file of its owner's.

RECEIVE_INTO = "receive-into"  # The one key of its node config: the folder for the model.


def receive_only(message: Message, out: Path) -> RecordDict:
    if message.metadata.message_type == kinds.MODEL:
        return take_model(message, out)
    if message.metadata.message_type == kinds.SHUTDOWN:
        return take_shutdown(message)
    raise ReportableError(
        "It brings no data, and this run has not invited it only to receive the model."
    )
