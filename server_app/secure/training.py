"""Secure mode: the nodes train adapters, and the server gets the sum of their updates."""

import math
import time
from collections.abc import Callable, Mapping

import numpy as np
from flwr.app import RecordDict

from absa_fl.data.example import Split
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import MAX_LOSS, Calibration, Round
from absa_fl.runtime import interrupt
from absa_fl.tasks import calibration
from absa_fl.terminal import console
from server_app.evaluation import Evaluation
from server_app.federation import Federation
from server_app.nodes.validation import check_counts
from server_app.reporting import announce
from server_app.schedule import Schedule
from server_app.secure.aggregator import Aggregator
from server_app.secure.secure_sum import Mean, ask_all, secure_mean
from server_app.state import RunState


class _OtherNodes(Exception):
    """The calibration's sum is over other nodes than one that may have been unmasked before."""


class SecureStrategy:
    """Not a Flower `Strategy`, whose round is one exchange. A secure sum takes four."""

    def __init__(
        self,
        federation: Federation,
        state: RunState,
        averager: Aggregator,
        schedule: Schedule,
        round_steps: int,
    ) -> None:
        self._federation, self._state, self._schedule = federation, state, schedule
        self._averager, self._round_steps = averager, round_steps

    def start(self) -> None:
        """Train from the state's step to the last, and score the dev data after each epoch."""
        state, schedule = self._state, self._schedule
        rounds = sum(len(self._rounds(epoch)) for epoch in range(schedule.epochs))
        console.say(
            f"Plan     {schedule}; {rounds:,} secure sum{'s' * (rounds > 1)} of "
            f"{self._averager.size:,} weights\n"
        )
        with console.progress("Training") as show:
            for epoch in state.epochs_left(schedule):
                for steps in self._rounds(epoch):
                    if steps.start >= self._averager.step:
                        self._train(steps, show)
                announce.epoch(state.close_epoch(self.score("dev").by_dataset()), schedule.epochs)

    def _rounds(self, epoch: int) -> list[range]:
        """Of even lengths, since a short last round would be a sum over few examples."""
        first = epoch * self._schedule.steps_per_epoch
        steps = min(self._schedule.steps_per_epoch, self._schedule.total_steps - first)
        count = math.ceil(steps / self._round_steps)
        ends = [first + steps * part // count for part in range(count + 1)]
        return list(map(range, ends, ends[1:]))

    def _train(self, steps: range, show: Callable[..., None]) -> None:
        averager, schedule, tally = self._averager, self._schedule, self._state.tally
        began = time.monotonic()
        task = Round(
            first_step=steps.start,
            steps=len(steps),
            steps_per_epoch=schedule.steps_per_epoch,
            total_steps=schedule.total_steps,
            bound=averager.bound(len(steps)),
        )
        title = f"The round from step {steps.start + 1:,}"
        nodes, sizes = self._federation.nodes, self._sizes("train")
        # AdamW evens out the length of steps, so the signal in an update already grows with the
        # root of its examples. With these weights, every example counts alike.
        weights = {
            name: max(math.sqrt(share), nodes[name].min_weight)
            for name, share in self._shares("train").items()
        }

        def tasks_for(names: list[str]) -> dict[str, Round]:
            total = sum(sizes[name] for name in names)
            return {
                name: task.model_copy(
                    update={
                        "weight": weights[name],
                        "share": sizes[name] / total,
                        "min_examples": nodes[name].min_round_examples,
                    }
                )
                for name in names
            }

        mean = self._mean(tasks_for, averager.size + 1, title)
        averager.update(mean.values[:-1] * task.bound, len(steps))

        trained = 0
        for name, own in tasks_for([*nodes]).items():
            examples = int(np.ptp(own.cuts(sizes[name])))
            if name in mean.nodes:
                trained += examples
            else:
                tally.missed[name] += examples
        summed = np.array([weights[name] for name in sorted(mean.nodes)])
        loss = float(mean.values[-1] * summed.sum() / (summed @ summed)) * MAX_LOSS * trained
        self._state.count_steps(len(steps), loss, trained, time.monotonic() - began)
        show(averager.step, schedule.total_steps, f"loss {tally.mean_epoch_loss:.3f}")
        interrupt.check()
        self._state.save_if_due()

    def score(self, split: Split) -> Evaluation:
        """Each node scores the present weights on its own data."""
        federation, attendance = self._federation, self._federation.attendance

        def read(node: int, content: RecordDict) -> Arrays:
            held = federation.nodes[attendance.transport.names[node]]
            _, answer = records.unpack(content)
            check_counts(answer, held.count(split), len(held.datasets))
            return answer

        evaluation = Evaluation(federation)
        content = records.pack({"split": split}, self._averager.arrays())
        while federation.count(split) and not evaluation.confusion:
            contents = dict.fromkeys(attendance.ids.values(), content)
            for node, answer in ask_all(attendance, kinds.SCORE, contents, read):
                evaluation.add_counts(attendance.transport.names[node], answer)
        return evaluation

    def calibrate(self) -> dict[str, float] | None:
        """Return None if that would take a second sum over other nodes. A node's dev losses are
        the same each time, so two such sums would differ by exactly one node's."""
        state, tally, nodes = self._state, self._state.tally, self._federation.nodes
        if tally.calibration:
            return tally.calibration
        shares = self._shares("dev")

        def tasks_for(names: list[str]) -> dict[str, Calibration]:
            return {n: Calibration(weight=max(shares[n], nodes[n].min_weight ** 2)) for n in names}

        def keep_to_one_set(names: list[str]) -> None:
            if tally.calibration_nodes not in (None, names):
                raise _OtherNodes
            tally.calibration_nodes = names
            state.save_tally()

        size = len(calibration.TEMPERATURES)
        try:
            mean = self._mean(tasks_for, size, "The calibration", keep_to_one_set)
        except _OtherNodes:
            return None
        examples = max(sum(self._sizes("dev")[name] for name in mean.nodes), 1)
        tally.calibration = calibration.fit(mean.values * MAX_LOSS * examples, examples)
        state.save_tally()
        return tally.calibration

    def _mean(
        self,
        tasks_for: Callable[[list[str]], Mapping[str, Round | Calibration]],
        size: int,
        title: str,
        before_unmasking: Callable[[list[str]], None] = lambda names: None,
    ) -> Mean:
        attendance, arrays = self._federation.attendance, self._averager.arrays()
        mean = secure_mean(attendance, tasks_for, arrays, size, title, before_unmasking)
        self._state.tally.repeated_sums += mean.repeats
        return mean

    def _shares(self, split: Split) -> dict[str, float]:
        """Each node's size, over the largest."""
        sizes = {name: max(size, 1) for name, size in self._sizes(split).items()}
        return {name: size / max(sizes.values()) for name, size in sizes.items()}

    def _sizes(self, split: Split) -> dict[str, int]:
        return {name: node.count(split) for name, node in self._federation.nodes.items()}
