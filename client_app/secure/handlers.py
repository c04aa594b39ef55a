"""A node's answers in secure mode. What its training data teaches leaves only under masks."""

import hashlib

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.config.manifest import lineage_of_encoder
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.federation import kinds, records
from absa_fl.federation.flower_private import secagg_node
from absa_fl.federation.messages import MessageFields, ModelNeed, ModelOffer, ShardSummary
from absa_fl.federation.records import ProtocolError, paired_arrays
from absa_fl.federation.secagg_masks import UNIT, round_update
from absa_fl.federation.secure_messages import (
    MAX_LOSS,
    CompareRequest,
    Job,
    ModelSpec,
    PrivateStep,
    Round,
    ScoreRequest,
    ScoringRound,
    SecureFields,
)
from absa_fl.privacy.label_noise import unbiased_counts
from absa_fl.tasks.calibration import TEMPERATURES
from absa_fl.tasks.readability import unreadable
from client_app.config import NodeConfig
from client_app.mode import COMMON_HANDLERS, NodeMode, report_statistics, show_scores
from client_app.node import Node
from client_app.secure import private_steps
from client_app.secure.built_model import (
    keep_spec,
    kept_spec,
    local_trainer_of,
    model_of,
    weights_from,
)
from client_app.secure.consent import (
    check_peers,
    check_round,
    check_spec,
    check_weight,
    consent,
    show_terms,
    with_signature,
)
from client_app.secure.finished_model import assemble
from client_app.secure.start_weights import receive_start
from client_app.shard import Shard, encoded_split, fingerprint_of_examples, unknown_share


def prepare(node: Node, message: Message) -> RecordDict:
    """Build the model that the server describes, and encode the node's examples for it."""
    content = message.content if any(records.unpack(message.content)) else kept_spec(node)
    spec, payload = records.parse(ModelSpec, content), records.unpack(content)
    if node.limit and not spec.private:
        raise ProtocolError("a model to train without noise, and this node has an --epsilon")
    if node.has_owner:
        check_spec(spec)
        private_steps.check_start(spec.start, node.options)
    node.take_task(spec.find_aspects)
    node.state.pop("persons", None)  # So that no step follows a message that fails half-way.
    secagg_node.leave_sum(node.context)  # Its peers have agreed on the model before this one.
    keep_spec(node, spec, payload)

    featurizer = model_of(node).featurizer
    shard = node.encode(featurizer)
    share = unknown_share(node.state, shard, featurizer)
    for warning in unreadable(share, " + ".join(shard.part)):
        events.warn(warning)
    if spec.private:
        private_steps.plan_steps(node, spec.private, shard)
    if node.limit:
        # A fingerprint of the data would show that a single text had been added between two runs.
        fingerprint = hashlib.sha256(node.limit.model_dump_json().encode()).hexdigest()
    else:
        fingerprint = fingerprint_of_examples(node.state, shard, node.secret())
    # There is no coverage, with which a chosen vocabulary could count any word.
    counts = node.reported_counts(shard.counts())
    return _packed(ShardSummary(fingerprint=fingerprint, examples=counts, coverage=None))


def take_start(node: Node, message: Message) -> RecordDict:
    """Store a part of the start's weights, and ask for the next. No data is read for that."""
    offer = records.parse(ModelOffer, message.content)
    content = records.checked_array(records.unpack(message.content).arrays, "content", np.uint8)
    return _packed(ModelNeed(chunk=receive_start(offer.chunk, content.tobytes(), node.state)))


def make_keys(node: Node, message: Message) -> RecordDict:
    """Begin a secure sum, and return the node's public keys for it."""
    encoded_split(node.state, "train")  # A restarted node says so before it joins a sum.
    draw, min_peers = node.components.draw_masks, node.options.min_peers
    keys = secagg_node.make_keys(message, node.context, draw, min_peers)
    return _packed(with_signature(keys, node, message))


def share_keys(node: Node, message: Message) -> RecordDict:
    """Return shares of the node's keys, each encrypted for one peer."""
    check_peers(node, message)
    return _packed(secagg_node.share_keys(message, node.context, node.components.draw_masks))


def mask(node: Node, message: Message) -> RecordDict:
    """Do the sum's job on the weights that the message brings, and return the masked result."""

    def contribute(job: Job) -> Floats:
        model = model_of(node)
        check_weight(job, node.options)
        model.load(weights_from(records.unpack(message.content).arrays, node.state, model))
        if isinstance(job, PrivateStep):
            return private_steps.noisy_sum(node, job)
        if isinstance(job, ScoringRound):
            return _counts(node, job)
        return _update(node, job) if isinstance(job, Round) else _dev_losses(node) * job.weight

    draw = node.components.draw_masks
    return records.pack(arrays=secagg_node.mask(message, node.context, draw, contribute))


def unmask(node: Node, message: Message) -> RecordDict:
    """Return the shares with which the server takes the masks off the sum."""
    return _packed(secagg_node.unmask(message, node.context, node.components.draw_masks))


def score(node: Node, message: Message) -> RecordDict:
    """Report the statistics of a whole split, so that no count is about chosen examples."""
    split = records.parse(ScoreRequest, message.content).split
    if not node.tells_scores(split):
        raise ProtocolError("a request for scores, which a node keeps without --share-scores")
    inputs, model = encoded_split(node.state, split).inputs, model_of(node)
    model.load(weights_from(records.unpack(message.content).arrays, node.state, model))
    rows = np.arange(len(inputs))
    return report_statistics(node, split, rows, model.output(inputs))


def compare(node: Node, message: Message) -> RecordDict:
    """Pair the start and these weights on all test data, without saying which text is which.

    A node that keeps its scores gives only a receipt. Its owner's verdict comes after the run.
    """
    request, model = records.parse(CompareRequest, message.content), model_of(node)
    last = weights_from(records.unpack(message.content).arrays, node.state, model)
    if not (request.answered and node.tells_scores("test")):
        return records.pack()
    data, outputs = encoded_split(node.state, "test"), []
    for weights in (model.first_weights, last):
        model.load(weights)
        outputs.append(model.output(data.inputs))
    rows, thresholds = np.arange(len(data.inputs)), np.array(request.thresholds)
    return records.pack(arrays=paired_arrays(data.paired(node.task, rows, outputs, thresholds)))


def budget(node: Node, message: Message) -> RecordDict:
    records.parse(SecureFields, message.content)  # It has no fields.
    return _packed(private_steps.budget(node))


def _update(node: Node, job: Round) -> Floats:
    """Train, and return the change of the weights and then the loss, as `Round` describes."""
    trainer, data = local_trainer_of(node), encoded_split(node.state, "train")
    check_round(job, trainer.bound(job), node.options)
    if node.has_owner:
        show_terms(job, len(data.inputs), node.state)
    change, loss = trainer.train(data, job, node.order_seed(job))
    part = change / job.bound * job.weight
    if trainer.spec.rounds_updates:
        part = round_update(part, trainer.spec.update_bits, job.dither)
    elif np.abs(change).max() > job.bound:
        raise ProtocolError("a `bound` that would clip the update")
    return np.append(part, job.weight * min(loss / MAX_LOSS, 1) * job.weight)


def _counts(node: Node, job: ScoringRound) -> Floats:
    """Return the statistics of a whole split, corrected for label noise. Show the owner theirs."""
    data = encoded_split(node.state, job.split)
    rows, (logits, found) = np.arange(len(data.inputs)), local_trainer_of(node).output(data.inputs)
    counts, true = (
        data.statistics(node.task, rows, logits, labels, found).sum(axis=0)
        for labels in (data.labels, data.true_labels)
    )
    if node.has_owner:
        show_scores(node.task, job.split, [true], job.threshold)
    estimate = unbiased_counts(counts, data.noise_rate) if data.noise_rate else counts
    levels: Floats = (estimate.ravel() * UNIT).clip(-1, 1)
    return levels


def _dev_losses(node: Node) -> Floats:
    """Return the mean dev loss at each temperature, scaled to at most 1."""
    trainer, dev = local_trainer_of(node), encoded_split(node.state, "dev")
    logits, _ = trainer.output(dev.inputs)
    losses = dev.calibration_losses(node.task, np.arange(len(dev.inputs)), logits, TEMPERATURES)
    return (losses / max(int(dev.inputs.main_units.sum()), 1) / MAX_LOSS).clip(max=1)


def _check_setup(config: NodeConfig, shard: Shard) -> None:
    from client_app.secure.trainers import check_options

    private_steps.check_start(lineage_of_encoder(config.encoder), config)
    check_options(config, shard)


def _packed(fields: MessageFields) -> RecordDict:
    return records.pack(fields.model_dump(mode="json"))


MODE = NodeMode(
    handlers={
        **COMMON_HANDLERS,
        kinds.PREPARE: prepare,
        kinds.START: take_start,
        kinds.KEYS: make_keys,
        kinds.SHARES: share_keys,
        kinds.MASKED: mask,
        kinds.UNMASK: unmask,
        kinds.SCORE: score,
        kinds.COMPARE_WEIGHTS: compare,
        kinds.BUDGET: budget,
        kinds.ASSEMBLE: assemble,
    },
    consent=consent,
    check_setup=_check_setup,
)
