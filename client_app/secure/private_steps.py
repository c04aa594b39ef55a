"""A node's steps in a private run. With an epsilon, they are all that its data ever affects."""

import math
import os
import secrets

import numpy as np

from absa_fl.config.manifest import Lineage, start_refusal, unaccounted_training
from absa_fl.core import events
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import ReportableError
from absa_fl.federation import records
from absa_fl.federation.records import ProtocolError
from absa_fl.federation.secure_messages import (
    COUNT_SHARE,
    GRADIENT_RANGE,
    Budget,
    PrivatePlan,
    PrivateStep,
)
from absa_fl.privacy.accountant import NoisySteps, gaussian_noise, poisson_sample
from absa_fl.privacy.spending import Plan, Standing
from client_app.config import NodeOptions
from client_app.node import Node
from client_app.own_ledger import Account, persons_in
from client_app.secure.built_model import private_trainer_of
from client_app.secure.consent import own_share_of_noise
from client_app.shard import NotEncoded, Shard, encoded_split


def check_start(lineage: Lineage | None, options: NodeOptions) -> None:
    """Refuse to go on from a model for which the owner's epsilon might not hold."""
    doubt = unaccounted_training(lineage or [], deployed=True)
    if doubt and options.epsilon and not options.unrelated_start:
        raise ReportableError(start_refusal(doubt))


def plan_steps(node: Node, request: PrivatePlan, shard: Shard) -> None:
    """Note whose each training example is, and choose the noise. That spends nothing yet."""
    persons, writers = persons_in(shard.examples("train"))
    if limit := node.limit:
        entries, persons = node.opening_balance(persons)
        before = Account.load(node.state)
        entries = entries.merged(before.plan.remembered) if before else entries
        runs = node.options.epsilon_runs or 1
        plan = Plan.make(entries, persons, limit, runs, request.sampling_rate, request.steps)
        plan.taken_before = before.plan.taken if before else 0
        Account(plan=plan, persons=persons).save(node.state)
        if node.has_owner:
            _announce(plan, plan.standing(entries, persons), request.max_steps or request.steps)
    node.state["persons"] = records.to_record({}, {"persons": writers})


def noisy_sum(node: Node, job: PrivateStep) -> Floats:
    """Return the node's part of a private step. The ledger has the step before it is computed."""
    trainer, data = private_trainer_of(node), encoded_split(node.state, "train")
    if not trainer.spec.private or "persons" not in node.state:
        raise NotEncoded
    persons = records.from_record(node.state.config_records["persons"]).arrays["persons"]
    count, source = int(persons.max()) + 1, os.urandom
    if node.limit:
        account, share = _account(node), own_share_of_noise(node)
        with node.ledger().changing(account.plan.remembered) as entries:
            may_take_part = account.plan.spend(entries, account.persons)
        account.save(node.state)
        stage = account.plan.stage
        drawn = poisson_sample(count, stage.sampling_rate, source)
        sample: Ints = np.flatnonzero(drawn & np.array(may_take_part))
        deviation = stage.noise_multiplier * share * node.components.adds_noise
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
    """Return what the node has spent, and how many steps it can still take in this run."""
    if not node.limit:
        raise ProtocolError("a question about an epsilon that this node does not have")
    account = _account(node)
    standing, stage = account.standing(node.ledger()), account.plan.stage
    return Budget(
        epsilon=standing.spent(node.limit.delta),
        steps=standing.steps,
        steps_left=account.plan.steps_left(standing),
        sampling_rate=stage.sampling_rate,
        noise_multiplier=stage.noise_multiplier,
    )


def _account(node: Node) -> Account:
    if (account := Account.load(node.state)) is None:
        raise NotEncoded
    return account


def _announce(plan: Plan, standing: Standing, asked_steps: int) -> None:
    stage, limit = plan.stage, plan.stage.limit
    if not (steps := min(asked_steps, plan.steps_left(standing))):
        return
    planned = NoisySteps(stage.sampling_rate, stage.noise_multiplier, steps)
    after = standing.spent(limit.delta, planned)
    left = standing.affords(stage, stage.runs * stage.run_steps) - steps
    events.log(
        f"This run takes {steps:,} step{'s' * (steps > 1)}, each on a random "
        f"{stage.sampling_rate:.1%} of the {limit.unit}s and with noise of "
        f"{stage.noise_multiplier:g} times the most that one can add. Then epsilon {after:.2f} of "
        f"{limit.epsilon:g} is spent, which leaves {left:,}, where a whole run has "
        f"{stage.run_steps:,}."
    )
