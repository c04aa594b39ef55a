"""A private run on the server. Each step is a secure sum of clipped gradients and the nodes' noise.

The steps move the cores of a `Subspace`. No exact figure from a node has any effect on the model:
there is no choice of an epoch or a threshold, and no calibration.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from absa_fl.config.manifest import spent_before
from absa_fl.config.settings import UNROUNDED, SecureSettings, Settings
from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Split
from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.records import ProtocolError
from absa_fl.federation.secure_messages import (
    COUNT_SHARE,
    GRADIENT_RANGE,
    Budget,
    ModelSpec,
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
from server_app.secure.aggregator import Offer
from server_app.secure.on_nodes import TrainingOnNodes
from server_app.secure.private_start import Start
from server_app.secure.shared_noise import deviation_of_sum
from server_app.state import RunState

_MOMENTUM = 0.5
# A step is shortened below the first of these numbers of texts for each unit of noise, and limited
# by their number above the second.
_FEW_PER_NOISE, _MANY_PER_NOISE = 40, 2000


class PrivateAggregator:
    """Takes steps with momentum, at a rate that falls to 0. All of this only uses noisy sums.

    A sum is divided by its noise, so noise moves the weights as far at any epsilon. With many texts
    or little noise, it is divided by their number instead, since a longer step would overshoot.
    With few texts, a sum is mostly noise, and the step shrinks with the square of their number.
    """

    def __init__(
        self, bundle: ModelBundle, spec: ModelSpec, settings: Settings, start: PrivateStart
    ) -> None:
        secure, self.step = settings.mode, 0
        assert isinstance(secure, SecureSettings)
        planned = secure.private_steps
        self.total_steps = min(planned, settings.schedule.max_steps or planned)
        shortened = self.total_steps if self.total_steps < planned else None
        self.plan = PrivatePlan(
            steps=planned, sampling_rate=secure.sampling_rate, max_steps=shortened
        )
        self.spec = spec.model_copy(
            update={"shapes": start.shapes, "private": self.plan, "update_bits": UNROUNDED}
        )
        topics = {"w_phi": bundle.topics.w_phi} if bundle.topics else {}
        self.prepare = records.pack(self.spec.model_dump(mode="json"), start.arrays() | topics)
        records.check_fits(records.size(self.prepare), "The start", "Take a smaller encoder.")
        try:
            start.apply_to(bundle.classifier)
        except ValueError as error:
            raise AbsaError(f"{error} Put back the encoder that the run began with.") from error
        self._subspace, self._rate = Subspace(bundle.classifier, start), secure.private_rate
        self._vector: Floats = np.zeros(self.spec.size)
        self._momentum: Floats = np.zeros(self.spec.size)

    def update(self, total: Floats, noise: float) -> None:
        """Step by the `total` of a `PrivateStep`, whose noise has this standard deviation."""
        texts = max(total[-1] / COUNT_SHARE, 0)
        trusted = texts**2 / (texts**2 + (_FEW_PER_NOISE * noise) ** 2)
        gradient = trusted * total[:-1] / math.hypot(noise, texts / _MANY_PER_NOISE)
        self._momentum = _MOMENTUM * self._momentum + (1 - _MOMENTUM) * gradient
        rate = self._rate * (1 - self.step / self.total_steps)
        self.step += 1
        self._vector = self._vector - rate * self._momentum / (1 - _MOMENTUM**self.step)

    def offer(self) -> Offer:
        return Offer(b"", {"weights": self._vector.astype(self.spec.dtype)}, {})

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


class _Spent(Exception):
    """These nodes have no step left."""


@dataclass(frozen=True)
class _PrivateSchedule(Schedule):
    """It has one epoch. The nodes draw their own samples, and the server knows no sizes."""

    sampling_rate: float = 0

    def __str__(self) -> str:
        return f"{self.total_steps:,} private steps, each on {self.sampling_rate:.1%} of the texts"


class PrivateTraining(TrainingOnNodes):
    """Training in which some node has an epsilon."""

    def __init__(
        self,
        federation: Federation,
        state: RunState,
        aggregator: PrivateAggregator,
        start: Start,
        start_file: Path,
        settings: Settings,
        components: Components,
        device: str,
    ) -> None:
        self.device, steps, plan = device, aggregator.total_steps, aggregator.plan
        schedule = _PrivateSchedule(steps, 1, 0, steps, sampling_rate=plan.sampling_rate)
        sums = f"each a secure sum of {aggregator.spec.size:,} weights"
        super().__init__(federation, state, schedule, sums, aggregator, components)
        self.has_public_start = not settings.model.start_from
        self._aggregator, self._start, self._start_file = aggregator, start, start_file
        self._earlier_runs, nodes = spent_before(settings), federation.nodes
        self._limits = {name: node.privacy for name, node in nodes.items() if node.privacy}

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

    def new_evaluation(self, split: Split) -> Evaluation:
        return Evaluation(self.federation, split, USUAL_THRESHOLD)

    def calibrate(self) -> None:
        return None

    def privacy(self) -> RunPrivacy:
        """A node that is away is taken to have reached its limit, which it cannot have passed."""
        budgets, nodes = self._budgets(), {}
        for name, limit in self._limits.items():
            budget = budgets.get(name)
            nodes[name] = Guarantee(
                epsilon=budget.epsilon if budget else limit.epsilon,
                delta=limit.delta,
                unit=limit.unit,
                limit=limit.epsilon,
                steps=budget.steps if budget else None,
                sampling_rate=budget.sampling_rate if budget else None,
                noise_multiplier=budget.noise_multiplier if budget else None,
            )
            if limit.shared_noise:
                nodes[name].shared_noise = True
        earlier = self._earlier_runs
        return RunPrivacy(
            epsilon=max(node.epsilon for node in nodes.values()) + sum(r.epsilon for r in earlier),
            delta=max(node.delta for node in nodes.values()) + sum(r.delta for r in earlier),
            start=self._start.origin,
            nodes=nodes,
        )

    def _step(self) -> Update:
        nodes, step = self.federation.nodes, self._aggregator.step
        weights: dict[str, float] = {}
        noise: dict[str, float] = {}

        def jobs_for(names: list[str]) -> dict[str, PrivateStep]:
            budgets = self._budgets()
            if spent := [name for name, budget in budgets.items() if not budget.steps_left]:
                raise _Spent(listed(spent))
            noise.update({name: budget.noise_multiplier for name, budget in budgets.items()})
            # Each node's noise then counts alike, so a strict owner does not drown out the others.
            least = min(noise.values(), default=1)
            for name in names:
                weights[name] = max(least / noise.get(name, least), nodes[name].min_weight)
            # A node that has an epsilon takes part only if its noise is known.
            ready = [name for name in names if name in budgets or name not in self._limits]
            deviation_of_sum(nodes, {name: weights[name] for name in ready}, noise)  # Or refuse.
            return {name: PrivateStep(step=step, weight=weights[name]) for name in ready}

        mean = self._mean(jobs_for, self._aggregator.spec.size + 1, f"Step {step + 1:,}")
        total = mean.values * GRADIENT_RANGE * sum(weights[name] for name in mean.nodes)
        deviation = deviation_of_sum(nodes, {name: weights[name] for name in mean.nodes}, noise)
        self._aggregator.update(total, deviation or 1)
        self.state.history.missed_steps.update(nodes.keys() - mean.nodes)
        return Update(steps=1, examples=0, summed_loss=0, missed={})

    def _budgets(self) -> dict[str, Budget]:
        """Ask each node that has an epsilon what it has spent, and how much noise it adds."""

        def read(name: str, content: RecordDict) -> Budget:
            budget = records.parse(Budget, content)
            if budget.steps_left and not budget.noise_multiplier:
                raise ProtocolError("a budget with steps and without noise")
            return budget

        return self._ask(kinds.BUDGET, dict.fromkeys(self._limits, records.pack()), read)
