"""A node's answers in secure mode. What it learns from its data leaves only under masks."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from absa_fl import protocol
from absa_fl.calibration import TEMPERATURES, losses_by_temperature
from absa_fl.flower_private import secagg_node
from absa_fl.inputs import Floats
from absa_fl.secure_protocol import MAX_LOSS, Blueprint, Calibration, Fields, Round, Scoring
from client_app import floors
from client_app.config import choices_of
from client_app.counts import count
from client_app.order import seed_for
from client_app.shard import encode_shard, encoded_split

if TYPE_CHECKING:
    from client_app.learner import Learner


def register(app: ClientApp) -> None:
    for kind, handler in {
        protocol.PREPARE: prepare,
        protocol.KEYS: make_keys,
        protocol.SHARES: share_keys,
        protocol.MASKED: mask,
        protocol.UNMASK: unmask,
        protocol.SCORE: score,
    }.items():
        category, action = kind.split(".")
        getattr(app, category)(action)(handler)


def prepare(message: Message, context: Context) -> Message:
    plan = protocol.parse(Blueprint, message.content)
    floors.check_blueprint(plan, context)
    record = protocol.to_record(*protocol.unpack(message.content))
    digest = hashlib.sha256(plan.model_dump_json().encode())
    for array in dict(sorted(protocol.unpack(message.content)[1].items())).values():
        digest.update(array.data)
    context.state["blueprint"] = ConfigRecord({**record, "digest": digest.hexdigest()})
    summary = encode_shard(context, _learner(context).codec)
    return Message(protocol.pack(summary.model_dump()), reply_to=message)


def make_keys(message: Message, context: Context) -> Message:
    encoded_split(context, "train")  # A restarted node says so before it joins a sum.
    return _reply(secagg_node.make_keys(message, context, choices_of(context).min_peers), message)


def share_keys(message: Message, context: Context) -> Message:
    return _reply(secagg_node.share_keys(message, context), message)


def mask(message: Message, context: Context) -> Message:
    def contribute(task: Round | Calibration) -> Floats:
        learner, choices = _learner(context), choices_of(context)
        floors.check_weight(task, choices)
        learner.load(protocol.unpack(message.content)[1])
        if isinstance(task, Round):
            shard = encoded_split(context, "train")
            floors.check_round(task, learner.bound(task.steps), choices)
            floors.show_terms(task, len(shard.labels), context)
            change, loss = learner.train(shard, task, seed_for(task, context))
            if np.abs(change).max() > task.bound:
                raise protocol.ProtocolError("a `bound` that would clip the update")
            part: Floats = np.append(change / task.bound, task.weight * min(loss / MAX_LOSS, 1))
        else:
            dev = encoded_split(context, "dev")
            logits = learner.logits(dev.inputs)
            losses = losses_by_temperature(logits, dev.labels, TEMPERATURES, dev.redrawn)
            part = (losses / max(len(logits), 1) / MAX_LOSS).clip(max=1)
        part *= task.weight
        return part

    masked = secagg_node.mask(message, context, contribute)
    return Message(protocol.pack(arrays=masked), reply_to=message)


def unmask(message: Message, context: Context) -> Message:
    return _reply(secagg_node.unmask(message, context), message)


def score(message: Message, context: Context) -> Message:
    """Always of a whole split, so that no count is about chosen examples."""
    split = protocol.parse(Scoring, message.content).split
    shard, learner = encoded_split(context, split), _learner(context)
    learner.load(protocol.unpack(message.content)[1])
    rows = np.arange(len(shard.labels))
    counts = count(context, split, shard, rows, learner.logits(shard.inputs))
    return Message(protocol.pack(arrays=counts), reply_to=message)


def _learner(context: Context) -> "Learner":
    from client_app.learner import learner_of  # Split mode does without torch.

    return learner_of(context)


def _reply(fields: Fields, message: Message) -> Message:
    return Message(protocol.pack(fields.model_dump(mode="json")), reply_to=message)
