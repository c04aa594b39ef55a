"""One model's training in secure mode: in each round the nodes train, and their updates are summed.

This is no Flower `Strategy`, whose round is one exchange. A secure sum takes four.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from flwr.app import RecordDict

from absa_fl.data.example import Split
from absa_fl.protocol import kinds, records
from absa_fl.protocol.components import Components
from absa_fl.protocol.paired import checked_paired
from absa_fl.protocol.secure import MAX_LOSS, CalibrationRound, Comparing, Job, Round
from absa_fl.runtime import events
from absa_fl.tasks import calibration
from absa_fl.tasks.calibration import TEMPERATURES, Calibration
from absa_fl.tasks.outcomes import Paired
from server_app.evaluation import Evaluation, Pairing
from server_app.federation import Federation
from server_app.loop import Training, Update
from server_app.nodes.validation import NodeStatistics, checked_statistics
from server_app.schedule import Schedule
from server_app.secure.aggregator import Aggregator
from server_app.secure.secure_sum import SecureMean, ask_all, secure_mean
from server_app.state import RunState


class _OtherNodes(Exception):
    """The calibration's sum is over other nodes than one that may have been unmasked before."""


class SecureTraining(Training):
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
        self._aggregator, self._draw_masks = aggregator, components.draw_masks
        self._rounds = partial(schedule.rounds, most_steps=round_steps)
        rounds = sum(len(self._rounds(epoch)) for epoch in range(schedule.epochs))
        sums = f"{rounds:,} secure sum{'s' * (rounds > 1)} of {aggregator.size:,} weights"
        super().__init__(federation, state, schedule, sums)

    def updates(self, epoch: int) -> Iterator[Sequence[Update]]:
        for steps in self._rounds(epoch):
            if steps.start >= self._aggregator.step:
                yield [self._train_round(steps)]

    def _train_round(self, steps: range) -> Update:
        aggregator, nodes, sizes = self._aggregator, self.federation.nodes, self._sizes("train")
        shared = Round(
            first_step=steps.start,
            steps=len(steps),
            steps_per_epoch=self.schedule.steps_per_epoch,
            total_steps=self.schedule.total_steps,
            bound=aggregator.bound(len(steps)),
        )
        # AdamW evens out the length of steps, so the signal in an update already grows with the
        # root of its examples. With these weights, every example counts alike.
        weights = {
            name: max(math.sqrt(size), nodes[name].min_weight)
            for name, size in self._relative_sizes("train").items()
        }

        def jobs_for(names: list[str]) -> dict[str, Round]:
            total = sum(sizes[name] for name in names)
            return {
                name: shared.model_copy(
                    update={
                        "weight": weights[name],
                        "share": sizes[name] / total,
                        "min_examples": nodes[name].min_round_examples,
                    }
                )
                for name in names
            }

        # Each node's vector is its update, and then its loss.
        mean = self._mean(jobs_for, aggregator.size + 1, f"The round from step {steps.start + 1:,}")
        aggregator.update(mean.values[:-1] * shared.bound, len(steps))

        jobs = jobs_for([*nodes])
        examples = {name: int(np.ptp(jobs[name].cuts(sizes[name]))) for name in nodes}
        trained = sum(examples.pop(name) for name in mean.nodes)
        summed = np.array([weights[name] for name in sorted(mean.nodes)])
        loss = float(mean.values[-1] * summed.sum() / (summed @ summed)) * MAX_LOSS
        return Update(len(steps), trained, loss * trained, missed=examples)

    def score_dev(self) -> Evaluation:
        return self._score("dev")

    def test(self) -> Evaluation:
        events.info("Scoring test")
        return self._score("test")

    def against_start(self, threshold: float) -> dict[str, Paired]:
        nodes, manager = self.federation.nodes, self.federation.manager

        def read(name: str, content: RecordDict) -> list[Paired]:
            answer, node = records.unpack(content).arrays, nodes[name]
            return checked_paired(
                answer, self.federation.task, node.count("test"), len(node.datasets)
            )

        fields = Comparing(thresholds=(threshold, self.state.history.threshold))
        content = records.pack(fields.model_dump(), self._aggregator.with_start())
        pairing, contents = Pairing(self.federation), dict.fromkeys(manager.ids, content)
        for name, paired in ask_all(manager, kinds.COMPARE_WEIGHTS, contents, read).items():
            pairing.add(name, paired, nodes[name].count("test"))
        return pairing.by_dataset()

    def calibrate(self) -> Calibration | None:
        """Return None if that would take a second sum over other nodes.

        A node's dev losses are the same each time, so two such sums would differ by one node's.
        """
        events.info("Calibrating")
        history, nodes = self.state.history, self.federation.nodes
        if history.calibration:
            return history.calibration
        sizes = self._relative_sizes("dev")

        def jobs_for(names: list[str]) -> dict[str, CalibrationRound]:
            weights = {name: max(sizes[name], nodes[name].min_weight ** 2) for name in names}
            return {name: CalibrationRound(weight=weights[name]) for name in names}

        def keep_to_one_set(names: list[str]) -> None:
            if history.calibration_nodes not in (None, names):
                raise _OtherNodes
            history.calibration_nodes = names
            self.state.save_history()

        try:
            mean = self._mean(jobs_for, len(TEMPERATURES), "The calibration", keep_to_one_set)
        except _OtherNodes:
            return None
        examples = max(sum(self._sizes("dev")[name] for name in mean.nodes), 1)
        history.calibration = calibration.fit(mean.values * MAX_LOSS * examples, examples)
        self.state.save_history()
        return history.calibration

    def finish(self) -> None:
        self._aggregator.merge()

    def _score(self, split: Split) -> Evaluation:
        """Have each node score the present weights on its own data."""
        nodes, manager = self.federation.nodes, self.federation.manager

        def read(name: str, content: RecordDict) -> NodeStatistics:
            answer, task = records.unpack(content).arrays, self.federation.task
            return checked_statistics(
                answer, task, nodes[name].count(split), len(nodes[name].datasets)
            )

        evaluation = self.new_evaluation(split)
        content = records.pack({"split": split}, self._aggregator.arrays())
        while not evaluation.is_done:
            answers = ask_all(manager, kinds.SCORE, dict.fromkeys(manager.ids, content), read)
            for name, statistics in answers.items():
                evaluation.add(name, statistics, nodes[name].count(split))
        return evaluation

    def _mean(
        self,
        jobs_for: Callable[[list[str]], Mapping[str, Job]],
        size: int,
        title: str,
        before_unmasking: Callable[[list[str]], None] = lambda names: None,
    ) -> SecureMean:
        manager, arrays = self.federation.manager, self._aggregator.arrays()
        mean = secure_mean(
            manager, jobs_for, arrays, size, title, before_unmasking, self._draw_masks
        )
        self.state.history.repeated_sums += mean.repeats
        return mean

    def _relative_sizes(self, split: Split) -> dict[str, float]:
        """Return each node's number of examples, divided by the largest."""
        sizes = {name: max(size, 1) for name, size in self._sizes(split).items()}
        return {name: size / max(sizes.values()) for name, size in sizes.items()}

    def _sizes(self, split: Split) -> dict[str, int]:
        return {name: node.count(split) for name, node in self.federation.nodes.items()}
