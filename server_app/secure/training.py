"""One model's training in secure mode: in each round the nodes train, and their updates are summed.

This is no Flower `Strategy`, whose round is one exchange. A secure sum takes four.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Literal

import numpy as np

from absa_fl.core import events
from absa_fl.data.document import Split
from absa_fl.federation.components import Components
from absa_fl.federation.secagg_masks import UNIT, bits_of_sum, restore_sum
from absa_fl.federation.secure_messages import MAX_LOSS, CalibrationRound, Job, Round, ScoringRound
from absa_fl.tasks import calibration
from absa_fl.tasks.calibration import TEMPERATURES, Calibration
from server_app.evaluation import Evaluation
from server_app.federation import Federation, pools_scores
from server_app.loop import Update
from server_app.schedule import Schedule
from server_app.secure.aggregator import Aggregator
from server_app.secure.on_nodes import SecureMean, TrainingOnNodes
from server_app.state import RunState


class _OtherNodes(Exception):
    """A sum would be over other nodes than an earlier sum of the same values."""


class SecureTraining(TrainingOnNodes):
    """Training without an epsilon, in rounds of at most `round_steps` local steps."""

    def __init__(
        self,
        federation: Federation,
        state: RunState,
        schedule: Schedule,
        aggregator: Aggregator,
        round_steps: int,
        components: Components,
        device: str,
    ) -> None:
        self.device = device
        self._aggregator = aggregator
        self._rounds = partial(schedule.rounds, most_steps=round_steps)
        rounds = sum(len(self._rounds(epoch)) for epoch in range(schedule.epochs))
        sums = f"{rounds:,} secure sum{'s' * (rounds > 1)} of {aggregator.spec.size:,} weights"
        super().__init__(federation, state, schedule, sums, aggregator, components)

    def updates(self, epoch: int) -> Iterator[Sequence[Update]]:
        for steps in self._rounds(epoch):
            if steps.start >= self._aggregator.step:
                yield [self._train_round(steps)]

    def calibrate(self) -> Calibration | None:
        """Return None if a node of an earlier sum of the dev losses is away."""
        events.info("Calibrating")
        history, nodes = self.state.history, self.federation.nodes
        if history.calibration:
            return history.calibration
        jobs = {
            name: CalibrationRound(weight=max(size, nodes[name].min_weight ** 2))
            for name, size in self._relative_sizes("dev").items()
        }

        def remember(names: list[str]) -> None:
            history.calibration_nodes = names
            self.state.save_history()

        mean = self._mean_of_fixed_nodes(
            jobs, len(TEMPERATURES), "The calibration", history.calibration_nodes, remember
        )
        if not mean:
            return None
        examples = max(sum(nodes[name].count("dev") for name in mean.nodes), 1)
        history.calibration = calibration.fit(mean.values * MAX_LOSS * examples, examples)
        self.state.save_history()
        return history.calibration

    def _train_round(self, steps: range) -> Update:
        """Have the nodes take these steps, and move the weights by their mean update."""
        aggregator, nodes, sizes = self._aggregator, self.federation.nodes, self._sizes("train")
        shared = Round(
            first_step=steps.start,
            steps=len(steps),
            steps_per_epoch=self.schedule.steps_per_epoch,
            total_steps=self.schedule.total_steps,
            bound=aggregator.bound(steps),
        )
        # AdamW evens out the length of steps, so the signal in an update already grows with the
        # root of its examples. With these weights, every example counts alike.
        weights = {
            name: max(math.sqrt(size), nodes[name].min_weight)
            for name, size in self._relative_sizes("train").items()
        }

        dithers = {name: steps.start * len(nodes) + place for place, name in enumerate(nodes)}
        bits, rounds = aggregator.spec.update_bits, aggregator.spec.rounds_updates

        def jobs_for(names: list[str]) -> dict[str, Round]:
            total = sum(sizes[name] for name in names)
            return {
                name: shared.model_copy(
                    update={
                        "weight": weights[name],
                        "share": sizes[name] / total,
                        "min_examples": nodes[name].min_round_examples,
                        "dither": dithers[name],
                        "sum_bits": bits_of_sum(bits, len(names)) if rounds else None,
                    }
                )
                for name in names
            }

        # Each node's vector is its update, and then its loss.
        mean = self._mean(
            jobs_for, aggregator.spec.size + 1, f"The round from step {steps.start + 1:,}"
        )
        update, summed = mean.values[:-1], np.array([weights[name] for name in sorted(mean.nodes)])
        if rounds:
            in_sum = [dithers[name] for name in sorted(mean.nodes)]
            update = restore_sum(update * summed.sum(), bits, in_sum) / summed.sum()
        aggregator.update(update * shared.bound, len(steps))

        jobs = jobs_for([*nodes])
        examples = {name: int(np.ptp(jobs[name].cuts(sizes[name]))) for name in nodes}
        trained = sum(examples.pop(name) for name in mean.nodes)
        loss = float(mean.values[-1] * summed.sum() / (summed @ summed)) * MAX_LOSS
        return Update(len(steps), trained, loss * trained, missed=examples)

    def _score(self, split: Literal["dev", "test"]) -> Evaluation:
        """Sum the nodes' counts, unless all share their own. Without one node there is no score."""
        if not pools_scores(self.federation.nodes):
            return super()._score(split)
        history, evaluation = self.state.history, self.new_evaluation(split)
        job = ScoringRound(split=split, threshold=history.threshold if split == "test" else None)
        jobs = dict.fromkeys(self.federation.nodes, job)
        shape = self.federation.task.statistics_shape

        def remember(names: list[str]) -> None:
            history.scoring_nodes[split] = names
            if split == "test":
                self.state.save_history()
            else:
                self.state.save(in_any_case=True)

        mean = self._mean_of_fixed_nodes(
            jobs, math.prod(shape), f"Scoring {split}", history.scoring_nodes.get(split), remember
        )
        if mean:
            counts = np.rint(mean.values * len(mean.nodes) / UNIT).astype(np.int64)
            evaluation.add_pooled(counts.reshape(shape))
        else:
            events.warn(f"There is no {split} score, as a node of its earlier sums is away.")
        return evaluation

    def _mean_of_fixed_nodes(
        self,
        jobs: Mapping[str, Job],
        size: int,
        title: str,
        fixed: list[str] | None,
        remember: Callable[[list[str]], None],
    ) -> SecureMean | None:
        """Take a secure sum over the same nodes each time, or return None if one of them is away.

        A node's labels stay the same, so sums with and without it would show its own values.
        `fixed` has the nodes of the earlier sums. The first sum passes its own to `remember`, which
        must store them, before it is unmasked.
        """

        def jobs_for(present: list[str]) -> dict[str, Job]:
            if fixed and not {*fixed} <= {*present}:
                raise _OtherNodes
            return {name: jobs[name] for name in fixed or present}

        def before_unmasking(names: list[str]) -> None:
            nonlocal fixed
            if not fixed:
                remember(fixed := names)
            if names != fixed:
                raise _OtherNodes

        try:
            return self._mean(jobs_for, size, title, before_unmasking)
        except _OtherNodes:
            return None

    def _relative_sizes(self, split: Split) -> dict[str, float]:
        """Return each node's number of examples, divided by the largest."""
        sizes = {name: max(size, 1) for name, size in self._sizes(split).items()}
        return {name: size / max(sizes.values()) for name, size in sizes.items()}

    def _sizes(self, split: Split) -> dict[str, int]:
        return {name: node.count(split) for name, node in self.federation.nodes.items()}
