"""A private run's steps. Each is one secure sum of clipped gradients and every node's own noise.

Nothing that a node tells exactly has any effect on the model: there is no choice of an epoch or a
threshold, and no calibration.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr.app import RecordDict

from absa_fl.config.manifest import PrivateRun
from absa_fl.data.document import Split
from absa_fl.protocol import kinds, records
from absa_fl.protocol.components import Components
from absa_fl.protocol.records import ProtocolError
from absa_fl.protocol.secure import GRADIENT_RANGE, Budget, PrivateStep
from absa_fl.runs.schema import Guarantee, RunPrivacy
from absa_fl.tasks.span_metrics import USUAL_THRESHOLD
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.loop import Update
from server_app.nodes.deadline import NodeFailure, listed
from server_app.schedule import Schedule
from server_app.secure.on_nodes import TrainingOnNodes
from server_app.secure.private.aggregator import PrivateAggregator
from server_app.secure.private.start import Start
from server_app.secure.weight_feed import ask_all
from server_app.state import RunState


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
