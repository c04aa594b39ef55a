"""A node's answers in secure mode. What it learns from its training data leaves only under masks.

torch is imported late here, since a node in split mode loads this module too.
"""

import hashlib
from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord, Message, RecordDict

from absa_fl.arrays import Floats
from absa_fl.features.readability import unreadable
from absa_fl.flower_private import secagg_node
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import ShardSummary
from absa_fl.protocol.paired import paired_arrays
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import (
    MAX_LOSS,
    Comparing,
    Job,
    ModelSpec,
    Round,
    Scoring,
    SecureFields,
)
from absa_fl.runtime import events
from absa_fl.tasks.calibration import TEMPERATURES
from client_app.config import NodeConfig
from client_app.data.encoded import NotEncoded, encoded_split, unknown_share
from client_app.data.fingerprints import fingerprint_of_encoding, fingerprint_of_examples
from client_app.mode import COMMON_HANDLERS, NodeMode
from client_app.node import Node
from client_app.secure import floors

if TYPE_CHECKING:
    from client_app.secure.local_trainer import LocalTrainer

_CONSENT = (
    "In secure mode your text and labels stay here, and this machine trains. A server that follows "
    "the protocol gets your updates only in a sum with those of at least {min_peers} other nodes. "
    "Every node can work out each sum too, so all the others together can find your update without "
    "the server. A sum can show single words that some node used, so redact what must not appear "
    "at all. The server also gets your numbers of examples, whether many are whole reviews or lack "
    "their aspect, and your dev and test confusion counts, which show how many of each label those "
    "hold. If it starts from an earlier model, it also gets how many test texts change these "
    "counts in which way, but not which texts. A server that breaks the protocol could learn more. "
    "Any node, even one without data, can have the finished model, which is trained on your data."
)
_FLOORS = (
    "This node joins a sum only with at least {min_peers} others (--min-peers), with a weight of "
    "at least {min_weight:g} (--min-weight), and with at least {min_round_examples} of its "
    "examples (--min-round-examples)."
)

# This holds the last model that was built. Every message brings the weights that differ from node
# to node, so the simulated nodes of a process share it.
_built: dict[Hashable, "LocalTrainer"] = {}


def prepare(node: Node, message: Message) -> RecordDict:
    """Build the model that the server describes, and encode the node's examples for it."""
    spec, payload = records.parse(ModelSpec, message.content), records.unpack(message.content)
    if node.has_owner:
        floors.check_spec(spec)
    node.take_task(spec.find_aspects)
    digest = hashlib.sha256(spec.model_dump_json().encode())
    for name in sorted(payload.arrays):
        digest.update(payload.arrays[name].data)
    node.state["spec"] = ConfigRecord({**records.to_record(*payload), "digest": digest.hexdigest()})

    featurizer = _local_trainer(node).featurizer
    shard = node.encode(featurizer, spec.hold_out)
    share = unknown_share(node.state, shard, featurizer)
    for warning in unreadable(share, " + ".join(shard.part)):
        events.warn(warning)
    if node.options.data_rules == 1 and not node.has_owner:  # Its checkpoint is from release 0.1.0.
        fingerprint = fingerprint_of_encoding(node.state, node.secret())
    else:
        fingerprint = fingerprint_of_examples(node.state, shard, node.secret())
    # There is no coverage, with which a chosen vocabulary could count any word.
    summary = ShardSummary(fingerprint=fingerprint, examples=shard.counts(), coverage=None)
    return records.pack(summary.model_dump())


def make_keys(node: Node, message: Message) -> RecordDict:
    encoded_split(node.state, "train")  # A restarted node says so before it joins a sum.
    draw, min_peers = node.components.draw_masks, node.options.min_peers
    return _packed(secagg_node.make_keys(message, node.context, draw, min_peers))


def share_keys(node: Node, message: Message) -> RecordDict:
    return _packed(secagg_node.share_keys(message, node.context, node.components.draw_masks))


def mask(node: Node, message: Message) -> RecordDict:
    """Do the sum's job on the weights that the message brings, and return the masked result."""

    def contribute(job: Job) -> Floats:
        trainer = _local_trainer(node)
        floors.check_weight(job, node.options)
        trainer.load(records.unpack(message.content).arrays)
        part = _update(node, trainer, job) if isinstance(job, Round) else _dev_losses(node, trainer)
        return part * job.weight

    draw = node.components.draw_masks
    return records.pack(arrays=secagg_node.mask(message, node.context, draw, contribute))


def unmask(node: Node, message: Message) -> RecordDict:
    return _packed(secagg_node.unmask(message, node.context, node.components.draw_masks))


def score(node: Node, message: Message) -> RecordDict:
    """Report the statistics of a whole split, so that no count is about chosen examples."""
    split = records.parse(Scoring, message.content).split
    inputs, trainer = encoded_split(node.state, split).inputs, _local_trainer(node)
    trainer.load(records.unpack(message.content).arrays)
    rows = np.arange(len(inputs))
    return records.pack(arrays=node.statistics(split, rows, *trainer.output(inputs)))


def compare(node: Node, message: Message) -> RecordDict:
    """Pair two models on all test data. The answer does not say which text is which."""
    thresholds = np.array(records.parse(Comparing, message.content).thresholds)
    data, trainer = encoded_split(node.state, "test"), _local_trainer(node)
    arrays, outputs = records.unpack(message.content).arrays, []
    for name in (kinds.BASELINE + "weights", "weights"):
        trainer.load(arrays, name)
        outputs.append(trainer.output(data.inputs))
    paired = data.paired(np.arange(len(data.inputs)), outputs, thresholds)
    return records.pack(arrays=paired_arrays(paired))


def forget_model() -> None:
    """Free the nodes' model, for a program that goes on after its simulation."""
    _built.clear()


def _update(node: Node, trainer: "LocalTrainer", job: Round) -> Floats:
    """Train, and return the change of the weights and then the loss, scaled to at most 1."""
    data = encoded_split(node.state, "train")
    floors.check_round(job, trainer.bound(job.steps), node.options)
    if node.has_owner:
        floors.show_terms(job, len(data.inputs), node.state)
    change, loss = trainer.train(data, job, node.order_seed(job))
    if np.abs(change).max() > job.bound:
        raise ProtocolError("a `bound` that would clip the update")
    return np.append(change / job.bound, job.weight * min(loss / MAX_LOSS, 1))


def _dev_losses(node: Node, trainer: "LocalTrainer") -> Floats:
    """Return the mean dev loss at each temperature, scaled to at most 1."""
    dev = encoded_split(node.state, "dev")
    logits, _ = trainer.output(dev.inputs)
    losses = dev.calibration_losses(node.task, np.arange(len(dev.inputs)), logits, TEMPERATURES)
    return (losses / max(int(dev.inputs.main_units.sum()), 1) / MAX_LOSS).clip(max=1)


def _local_trainer(node: Node) -> "LocalTrainer":
    from client_app.secure.local_trainer import LocalTrainer

    if "spec" not in node.state:
        raise NotEncoded
    record = node.state.config_records["spec"]
    key = str(record["digest"]), node.options.encoder, node.options.device, node.components
    if key not in _built:
        _built.clear()
        fields, arrays = records.from_record(record)
        _built[key] = LocalTrainer(ModelSpec.model_validate(fields), arrays, node)
    return _built[key]


def _check_setup(config: NodeConfig) -> None:
    from client_app.secure.local_trainer import check_options

    check_options(config)


def _consent(config: NodeConfig) -> dict[str, str]:
    return {"Privacy": _CONSENT.format_map(vars(config)), "Sums": _FLOORS.format_map(vars(config))}


def _packed(fields: SecureFields) -> RecordDict:
    return records.pack(fields.model_dump(mode="json"))


MODE = NodeMode(
    handlers={
        **COMMON_HANDLERS,
        kinds.PREPARE: prepare,
        kinds.KEYS: make_keys,
        kinds.SHARES: share_keys,
        kinds.MASKED: mask,
        kinds.UNMASK: unmask,
        kinds.SCORE: score,
        kinds.COMPARE_WEIGHTS: compare,
    },
    consent=_consent,
    check_setup=_check_setup,
)
