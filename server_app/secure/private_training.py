"""A private run's steps. Each is one secure sum of clipped gradients and every node's own noise.

Nothing that a node tells exactly has any effect on the model: there is no choice of an epoch or a
threshold, and no calibration.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from absa_fl.config.manifest import PrivateRun
from absa_fl.config.settings import UNROUNDED, SecureSettings, Settings
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Split
from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.records import Arrays, ProtocolError
from absa_fl.federation.secure_messages import (
    COUNT_SHARE,
    GRADIENT_RANGE,
    Budget,
    PrivatePlan,
    PrivateStep,
)
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.runs.metrics import Guarantee, RunPrivacy
from absa_fl.tasks.metrics import USUAL_THRESHOLD
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.loop import Update
from server_app.nodes.transport import NodeFailure, listed
from server_app.schedule import Schedule
from server_app.secure.aggregator import Offer, ask_all, model_spec
from server_app.secure.on_nodes import TrainingOnNodes
from server_app.secure.private_start import Start
from server_app.state import RunState

# MERGED server_app.secure.private.aggregator:
# A private run's model on the server: the cores of a `Subspace`, moved by noisy gradients.

_MOMENTUM = 0.5
# With so many texts in a step for each unit of noise, their number begins to limit the step.
_TEXTS_PER_NOISE = 2000


class PrivateAggregator:
    """Takes steps with momentum, at a rate that falls to 0. All of this only uses noisy sums.

    A sum is divided by its noise, so noise moves the weights as far at any epsilon. With many texts
    or little noise, it is divided by their number instead, since a longer step would overshoot.
    """

    def __init__(
        self, bundle: ModelBundle, settings: Settings, own: SecureSettings, start: PrivateStart
    ) -> None:
        self.step = 0
        self.total_steps = min(own.private_steps, settings.schedule.max_steps or own.private_steps)
        shortened = self.total_steps if self.total_steps < own.private_steps else None
        plan = PrivatePlan(
            steps=own.private_steps, sampling_rate=own.sampling_rate, max_steps=shortened
        )
        spec = model_spec(bundle, settings, own, start.shapes)
        self.spec = spec.model_copy(update={"private": plan, "update_bits": UNROUNDED})
        topics = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
        self.prepare = records.pack(self.spec.model_dump(mode="json"), start.arrays() | topics)
        records.check_fits(records.size(self.prepare), "The start", "Take a smaller encoder.")
        try:
            start.apply_to(bundle.classifier)
        except ValueError as error:
            raise AbsaError(f"{error} Put back the encoder that the run began with.") from error
        self._subspace, self._rate = Subspace(bundle.classifier, start), own.private_rate
        self._vector: Floats = np.zeros(self.spec.size)
        self._momentum: Floats = np.zeros(self.spec.size)

    def update(self, total: Floats, noise: float) -> None:
        """Step by the `total` of a `PrivateStep`, whose noise has this standard deviation."""
        texts = max(total[-1] / COUNT_SHARE, 0)
        gradient = total[:-1] / math.hypot(noise, texts / _TEXTS_PER_NOISE)
        self._momentum = _MOMENTUM * self._momentum + (1 - _MOMENTUM) * gradient
        rate = self._rate * (1 - self.step / self.total_steps)
        self.step += 1
        self._vector = self._vector - rate * self._momentum / (1 - _MOMENTUM**self.step)

    def offer(self) -> Offer:
        return Offer(b"", {"weights": self._vector.astype(self.spec.dtype)}, {})

    def with_start(self) -> Arrays:
        start = np.zeros(self.spec.size, self.spec.dtype)
        return self.offer().whole | {kinds.BASELINE + "weights": start}

    def merge(self) -> None:
        self._subspace.write(self.offer().whole["weights"])

    def weights(self) -> dict[str, Tensor]:
        return {"cores": torch.from_numpy(self._vector)}

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        if "cores" not in weights or weights["cores"].shape != self._vector.shape:
            raise RuntimeError("The checkpoint is of another kind of run.")
        self._vector = weights["cores"].numpy()

    def optimizer_state(self) -> dict[str, Tensor]:
        return {"momentum": torch.from_numpy(self._momentum)}

    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None:
        self.step, self._momentum = step, optimizer_state["momentum"].numpy()


# MERGED server_app.secure.private.training:
# (the docstring above is this part's)


class _Spent(Exception):
    """These nodes have no step left."""


@dataclass(frozen=True)
class _PrivateSchedule(Schedule):
    """It has one epoch. The nodes draw their own samples, and the server knows no sizes."""

    sampling_rate: float = 0

    def __str__(self) -> str:
        return f"{self.total_steps:,} private steps, each on {self.sampling_rate:.1%} of the texts"


class PrivateTraining(TrainingOnNodes):
    def __init__(
        self,
        federation: Federation,
        state: RunState,
        aggregator: PrivateAggregator,
        start: Start,
        start_file: Path,
        spent_before: Sequence[PrivateRun],
        components: Components,
        device: str,
    ) -> None:
        plan, self.device = aggregator.spec.private, device
        assert plan is not None
        steps = aggregator.total_steps
        schedule = _PrivateSchedule(steps, 1, 0, steps, sampling_rate=plan.sampling_rate)
        sums = f"each a secure sum of {aggregator.spec.size:,} weights"
        super().__init__(federation, state, schedule, sums, aggregator, components)
        self.has_public_start = start.origin != "earlier"
        self._aggregator, self._start, self._start_file = aggregator, start, start_file
        self._before = spent_before
        self._limits = {name: one.privacy for name, one in federation.nodes.items() if one.privacy}

    def updates(self, epoch: int) -> Iterator[Sequence[Update]]:
        """End early if a node has spent its epsilon, as it can after a sum was repeated."""
        if not self._start_file.exists():
            self._start.save(self._start_file)
        while self._aggregator.step < self._aggregator.total_steps:
            try:
                yield [self._step()]
            except _Spent as spent:
                if self._aggregator.step:
                    return
                raise NodeFailure(
                    f"{spent} can take no step, since earlier runs have spent its epsilon. Its "
                    "owner can raise --epsilon, or the run can start again without it."
                ) from None

    def _step(self) -> Update:
        nodes, step = self.federation.nodes, self._aggregator.step
        weights: dict[str, float] = {}
        noise: dict[str, float] = {}

        def jobs_for(names: list[str]) -> dict[str, PrivateStep]:
            budgets = self._budgets()
            if spent := [name for name, one in budgets.items() if not one.steps_left]:
                raise _Spent(listed(spent))
            noise.update({name: one.noise_multiplier for name, one in budgets.items()})
            # Each node's noise then counts alike, so a strict owner does not drown out the others.
            least = min(noise.values(), default=1)
            for name in names:
                weights[name] = max(least / noise.get(name, least), nodes[name].min_weight)
            told = (name for name in names if name in budgets or name not in self._limits)
            return {name: PrivateStep(step=step, weight=weights[name]) for name in told}

        mean = self._mean(jobs_for, self._aggregator.spec.size + 1, f"Step {step + 1:,}")
        total = mean.values * GRADIENT_RANGE * sum(weights[name] for name in mean.nodes)
        deviation = math.hypot(*(weights[name] * noise.get(name, 0) for name in mean.nodes))
        self._aggregator.update(total, deviation or 1)
        self.state.history.missed_steps.update(nodes.keys() - mean.nodes)
        return Update(steps=1, examples=0, summed_loss=0, missed={})

    def new_evaluation(self, split: Split) -> Evaluation:
        return Evaluation(self.federation, split, USUAL_THRESHOLD)

    def calibrate(self) -> None:
        return None

    def privacy(self) -> RunPrivacy:
        """A node that is away is taken to have reached its limit, which it cannot have passed."""
        budgets, nodes = self._budgets(), {}
        for name, limit in self._limits.items():
            told = budgets.get(name)
            nodes[name] = Guarantee(
                epsilon=told.epsilon if told else limit.epsilon,
                delta=limit.delta,
                unit=limit.unit,
                limit=limit.epsilon,
                steps=told.steps if told else None,
                sampling_rate=told.sampling_rate if told else None,
                noise_multiplier=told.noise_multiplier if told else None,
            )
        return RunPrivacy(
            epsilon=max(one.epsilon for one in nodes.values())
            + sum(run.epsilon for run in self._before),
            delta=max(one.delta for one in nodes.values()) + sum(run.delta for run in self._before),
            start=self._start.origin,
            nodes=nodes,
        )

    def _budgets(self) -> dict[str, Budget]:
        requests, manager = dict.fromkeys(self._limits, records.pack()), self.federation.manager

        def read(name: str, content: RecordDict) -> Budget:
            told = records.parse(Budget, content)
            if told.steps_left and not told.noise_multiplier:
                raise ProtocolError("a budget with steps and without noise")
            return told

        return ask_all(manager, kinds.BUDGET, requests, read)
