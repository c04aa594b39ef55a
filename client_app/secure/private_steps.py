"""A node's steps in a private run. With an epsilon, they are all that its data ever affects."""

import math
import os
import secrets

import numpy as np
from flwr.app import ConfigRecord

from absa_fl.arrays import Floats, Ints
from absa_fl.data.hold_out import sentence_key
from absa_fl.privacy.ledger import Stage, next_stage, spent
from absa_fl.privacy.noise import gaussian_noise, poisson_sample
from absa_fl.protocol import records
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import COUNT_SHARE, GRADIENT_RANGE, Budget, PrivatePlan, PrivateStep
from absa_fl.runtime import events
from client_app.data.encoded import NotEncoded, encoded_split
from client_app.data.shard import Shard
from client_app.node import Node
from client_app.secure.built_model import private_trainer_of


def plan_steps(node: Node, plan: PrivatePlan, shard: Shard) -> None:
    """Note whose each training example is, and choose the noise. That spends nothing yet."""
    numbers: dict[str, int] = {}
    names = (row.person or sentence_key(row.text) for row in shard.examples("train"))
    persons = np.array([numbers.setdefault(name, len(numbers)) for name in names])
    node.state["persons"] = records.to_record({}, {"persons": persons})
    if not (limit := node.limit):
        return
    _keep(node, stage := next_stage(node.earlier_stages(), limit, plan.sampling_rate, plan.steps))
    if node.has_owner and stage.left:
        events.log(
            f"Epsilon {limit.epsilon:g} leaves {stage.left:,} steps, each on a random "
            f"{stage.sampling_rate:.1%} of the {limit.unit}s and with noise of "
            f"{stage.noise_multiplier:g} times the most that one can add. "
            f"The run plans {plan.steps:,}."
        )


def noisy_sum(node: Node, job: PrivateStep) -> Floats:
    """Return the node's part of a private step. The ledger has the step before it is computed."""
    trainer, data = private_trainer_of(node), encoded_split(node.state, "train")
    if not trainer.spec.private or "persons" not in node.state:
        raise NotEncoded
    persons = records.from_record(node.state.config_records["persons"]).arrays["persons"]
    count, source = int(persons.max()) + 1, os.urandom
    if node.limit:
        _keep(node, stage := node.ledger().spend(_stage(node)))
        sample: Ints = np.flatnonzero(poisson_sample(count, stage.sampling_rate, source))
        deviation = stage.noise_multiplier * node.components.adds_noise
    else:
        sample = np.flatnonzero(poisson_sample(count, trainer.spec.private.sampling_rate, source))
        if len(sample) < (least := min(node.options.min_round_examples, count)):
            sample = np.array(secrets.SystemRandom().sample(range(count), least))
        deviation = 0
    gradient = trainer.clipped_sum(data, persons, sample) * math.sqrt(1 - COUNT_SHARE**2)
    total: Floats = np.append(gradient, COUNT_SHARE * len(sample))
    total += gaussian_noise(len(total), deviation, source)
    part: Floats = (total / GRADIENT_RANGE).clip(-1, 1) * job.weight
    return part


def budget(node: Node) -> Budget:
    if not node.limit:
        raise ProtocolError("a question about an epsilon that this node does not have")
    stage = _stage(node)
    stages = node.earlier_stages() if stage.taken or stage.after else []
    if stages and stages[-1].is_same_as(stage):  # Another process may have spent some.
        stage = stages[-1]
    return Budget(
        epsilon=spent(stages, node.limit.delta),
        steps=sum(one.taken for one in stages),
        steps_left=stage.left,
        sampling_rate=stage.sampling_rate,
        noise_multiplier=stage.noise_multiplier,
    )


def _keep(node: Node, stage: Stage) -> None:
    node.state["stage"] = ConfigRecord({"json": stage.model_dump_json()})


def _stage(node: Node) -> Stage:
    if "stage" not in node.state:
        raise NotEncoded
    return Stage.model_validate_json(str(node.state.config_records["stage"]["json"]))
