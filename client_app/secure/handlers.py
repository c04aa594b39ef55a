"""A node's answers in secure mode. What it learns from its data leaves only under masks."""

import hashlib
from typing import TYPE_CHECKING

import numpy as np
from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from absa_fl.arrays import Floats
from absa_fl.flower_private import secagg_node
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import MAX_LOSS, Calibration, Fields, ModelSpec, Round, Scoring
from absa_fl.tasks.calibration import TEMPERATURES, losses_by_temperature
from client_app.config import choices_of
from client_app.data.shard import encode_shard, encoded_split
from client_app.data.statistics import count
from client_app.secure import floors
from client_app.secure.order import seed_for

if TYPE_CHECKING:
    from client_app.secure.local_trainer import LocalTrainer


def register(app: ClientApp) -> None:
    for kind, handler in {
        kinds.PREPARE: prepare,
        kinds.KEYS: make_keys,
        kinds.SHARES: share_keys,
        kinds.MASKED: mask,
        kinds.UNMASK: unmask,
        kinds.SCORE: score,
    }.items():
        category, action = kind.split(".")
        getattr(app, category)(action)(handler)


def prepare(message: Message, context: Context) -> Message:
    plan = records.parse(ModelSpec, message.content)
    floors.check_blueprint(plan, context)
    record = records.to_record(*records.unpack(message.content))
    digest = hashlib.sha256(plan.model_dump_json().encode())
    for array in dict(sorted(records.unpack(message.content)[1].items())).values():
        digest.update(array.data)
    context.state["blueprint"] = ConfigRecord({**record, "digest": digest.hexdigest()})
    summary = encode_shard(context, _learner(context).featurizer)
    return Message(records.pack(summary.model_dump()), reply_to=message)


def make_keys(message: Message, context: Context) -> Message:
    encoded_split(context, "train")  # A restarted node says so before it joins a sum.
    return _reply(secagg_node.make_keys(message, context, choices_of(context).min_peers), message)


def share_keys(message: Message, context: Context) -> Message:
    return _reply(secagg_node.share_keys(message, context), message)


def mask(message: Message, context: Context) -> Message:
    def contribute(task: Round | Calibration) -> Floats:
        learner, choices = _learner(context), choices_of(context)
        floors.check_weight(task, choices)
        learner.load(records.unpack(message.content)[1])
        if isinstance(task, Round):
            shard = encoded_split(context, "train")
            floors.check_round(task, learner.bound(task.steps), choices)
            floors.show_terms(task, len(shard.labels), context)
            change, loss = learner.train(shard, task, seed_for(task, context))
            if np.abs(change).max() > task.bound:
                raise ProtocolError("a `bound` that would clip the update")
            part: Floats = np.append(change / task.bound, task.weight * min(loss / MAX_LOSS, 1))
        else:
            dev = encoded_split(context, "dev")
            logits = learner.logits(dev.inputs)
            losses = losses_by_temperature(logits, dev.labels, TEMPERATURES, dev.noise_rate)
            part = (losses / max(len(logits), 1) / MAX_LOSS).clip(max=1)
        part *= task.weight
        return part

    masked = secagg_node.mask(message, context, contribute)
    return Message(records.pack(arrays=masked), reply_to=message)


def unmask(message: Message, context: Context) -> Message:
    return _reply(secagg_node.unmask(message, context), message)


def score(message: Message, context: Context) -> Message:
    """Always of a whole split, so that no count is about chosen examples."""
    split = records.parse(Scoring, message.content).split
    shard, learner = encoded_split(context, split), _learner(context)
    learner.load(records.unpack(message.content)[1])
    rows = np.arange(len(shard.labels))
    counts = count(context, split, shard, rows, learner.logits(shard.inputs))
    return Message(records.pack(arrays=counts), reply_to=message)


def _learner(context: Context) -> "LocalTrainer":
    from client_app.secure.local_trainer import learner_of  # Split mode does without torch.

    return learner_of(context)


def _reply(fields: Fields, message: Message) -> Message:
    return Message(records.pack(fields.model_dump(mode="json")), reply_to=message)
