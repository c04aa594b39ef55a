"""What a mode is to a node, and the handlers and scores that both modes share."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from absa_fl.config.manifest import HEAD
from absa_fl.core import events
from absa_fl.core.arrays import Ints
from absa_fl.core.errors import USER_FAULTS, ReportableError
from absa_fl.core.files import private_as
from absa_fl.data.datasets import dataset_at
from absa_fl.data.document import SPLITS, Split
from absa_fl.data.provenance import remember_training_files
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import (
    Chunk,
    Hello,
    Marks,
    MessageFields,
    ModelNeed,
    ModelOffer,
    Shutdown,
)
from absa_fl.federation.records import Arrays, Payload
from absa_fl.runs.tables import scores_sentence
from absa_fl.tasks.base import Task
from client_app.config import NodeConfig
from client_app.model_transfer import receive, start_model_for
from client_app.node import Node
from client_app.readiness import check_fit, marks_opinions, telling_only_the_owner
from client_app.shard import ModelOutput, Shard, encoded_split

Handler = Callable[[Node, Message], RecordDict]

RECEIVE_INTO = "receive-into"  # The only key in a receiver's node config: the model's folder.
# In an owner's state once the run's start waits for the verdict, and once the node has put the
# finished model together. The second says whether the server's has a graph.
HAS_START_MODEL, ASSEMBLED = "has the start's model", "assembled"


@dataclass(frozen=True)
class NodeMode:
    """All that a node does differently in one mode."""

    handlers: Mapping[str, Handler]  # By the kind of message. The node answers no other kind.
    consent: Callable[[NodeConfig], dict[str, str]]  # What the server will learn, under titles.
    check_setup: Callable[[NodeConfig, Shard], None] = lambda *_: None  # It runs before joining.


def report_statistics(node: Node, split: Split, rows: Ints, output: ModelOutput) -> RecordDict:
    """Return the reply that counts a model's hits and misses on these `rows` of a split."""
    data, (logits, found) = encoded_split(node.state, split), output
    reported: Arrays = {"confusion": data.statistics(node.task, rows, logits, data.labels, found)}
    if data.noise_rate:
        true = data.statistics(node.task, rows, logits, data.true_labels)
        if node.has_owner:
            _show_true_scores(node.state, node.task, split, rows, true)
        elif node.reports_private_metrics and split == "test":
            reported["true_confusion"] = true
    return records.pack(arrays=reported)


def receive_only(message: Message, out: Path) -> RecordDict:
    """Answer for a node without data, which joins only for the model and opens no other file."""
    if message.metadata.message_type == kinds.MODEL:
        return _take_model(message, out)
    if message.metadata.message_type == kinds.SHUTDOWN:
        return _take_shutdown(message)
    raise ReportableError(
        "It brings no data, and this run has not invited it only to receive the model."
    )


def show_scores(task: Task, split: Split, parts: Sequence[Ints], threshold: float | None) -> None:
    """Log the scores of a whole split. Without a `threshold`, they are at the node's own best."""
    scores = task.scores(parts, [0] * len(parts), threshold or task.best_threshold(parts))
    sentence = scores_sentence(scores, f"the true {split} labels")
    events.log(f"{sentence} These figures stay here.")


def as_private_as_the_data(config: NodeConfig) -> AbstractContextManager[None]:
    """Let nobody read the models that the block writes who cannot read the owner's data."""
    return private_as([config.data, *config.data.glob("*")])


def note_training_files(node: Node, head_digest: str) -> None:
    """Note for `evaluate` which file the finished model has learnt from."""
    config = NodeConfig.read(node.context.node_config)
    # The model matters more than the note, and `evaluate` can also tell without it.
    with suppress(*USER_FAULTS):
        files = node.training_files([dataset_at(config.data, config.options)])
        remember_training_files(head_digest, files)


def _marks(node: Node, message: Message) -> RecordDict:
    records.parse(MessageFields, message.content)  # It has no fields.
    with telling_only_the_owner():
        config = NodeConfig.read(node.context.node_config)
        marks = Marks(opinions=marks_opinions(config), can_find=not config.label_epsilon)
    return records.pack(marks.model_dump())


def _hello(node: Node, message: Message) -> RecordDict:
    hello = records.parse(Hello, message.content)
    if not node.has_owner:
        node.take_task(hello.find_aspects)
        return records.pack(node.describe(node.read_shard(hello.name)).model_dump())
    with telling_only_the_owner():
        node.take_task(hello.find_aspects)
        shard = node.read_shard(hello.name)
        check_fit(NodeConfig.read(node.context.node_config), shard, hello.languages)
    rows = [row for split in SPLITS for row in shard.examples(split)]
    use = f"judges named aspects. It uses {len(rows):,} of this node's examples"
    if hello.find_aspects:
        without = sum(not row.aspects for row in rows)
        use = (
            f"finds opinions. It uses {len(rows):,} of this node's sentences, of which "
            f"{without:,} have no aspect"
        )
    events.log(f"Ready. This run {use}.")
    return records.pack(node.describe(shard).model_dump())


def _take_part_of(message: Message, folder: Path | None) -> tuple[ModelOffer, Chunk | None]:
    """Store the part of a model that has come, and return the next. Without `folder`, decline."""
    offer = records.parse(ModelOffer, message.content)
    content = records.checked_array(records.unpack(message.content).arrays, "content", np.uint8)
    return offer, receive(offer, content.tobytes(), folder) if folder else None


def _take_model(message: Message, out: Path | None) -> RecordDict:
    offer, chunk = _take_part_of(message, out)
    if out and offer.chunk and not chunk:
        events.log(f"The finished model is in {out.resolve()}")
    return records.pack(ModelNeed(chunk=chunk).model_dump())


def _take_model_and_note_files(node: Node, message: Message) -> RecordDict:
    config = NodeConfig.read(node.context.node_config)
    offer = records.parse(ModelOffer, message.content)
    out = None if ASSEMBLED in node.state else config.out
    if out and not offer.chunk and HEAD in offer.files:
        note_training_files(node, offer.files[HEAD].sha256)
    with as_private_as_the_data(config):
        return _take_model(message, out)


def _take_start_model(node: Node, message: Message) -> RecordDict:
    """Take a part of the model that the run started from, whichever of the two will be kept."""
    out = NodeConfig.read(node.context.node_config).out
    folder = start_model_for(out) if out and HAS_START_MODEL not in node.state else None
    if folder and not records.parse(ModelOffer, message.content).chunk:
        shutil.rmtree(folder, ignore_errors=True)  # It was left by a run that had no verdict.
    _, chunk = _take_part_of(message, folder)
    if folder and not chunk:
        node.state[HAS_START_MODEL] = ConfigRecord()
    return records.pack(ModelNeed(chunk=chunk).model_dump())


def _take_shutdown(message: Message) -> RecordDict:
    events.log(f"The server says: {records.parse(Shutdown, message.content).text}")
    return records.pack()


def _show_true_scores(state: RecordDict, task: Task, split: Split, rows: Ints, true: Ints) -> None:
    """Take the `true` statistics of some `rows`, and log the scores once the split is complete.

    A large split takes several messages. Each is kept under its first row, as it may come twice.
    """
    key, first = f"{split} statistics", str(rows[:1])
    earlier = state.pop(key, None)
    sizes, parts = records.from_record(earlier) if earlier and 0 not in rows else Payload({}, {})
    sizes[first], parts[first] = len(rows), true.sum(axis=0)
    if sum(sizes.values()) != len(encoded_split(state, split).inputs):
        state[key] = records.to_record(sizes, parts)
        return
    show_scores(task, split, [*parts.values()], None)


COMMON_HANDLERS: dict[str, Handler] = {
    kinds.MARKS: _marks,
    kinds.HELLO: _hello,
    kinds.MODEL: _take_model_and_note_files,
    kinds.START_MODEL: _take_start_model,
    kinds.SHUTDOWN: lambda node, message: _take_shutdown(message),
}
