"""What all training in secure mode shares: secure sums, and scores that the nodes compute."""

from collections.abc import Callable, Mapping
from typing import Literal, Protocol

from flwr.app import RecordDict

from absa_fl.protocol import kinds, records
from absa_fl.protocol.components import Components
from absa_fl.protocol.paired import checked_paired
from absa_fl.protocol.records import Arrays
from absa_fl.protocol.secure import Comparing, Job, Scoring
from absa_fl.runtime import events
from absa_fl.tasks.outcomes import Paired
from server_app.evaluation import Evaluation, Pairing
from server_app.federation import Federation, pools_scores
from server_app.loop import Training
from server_app.nodes.validation import NodeStatistics, checked_statistics
from server_app.schedule import Schedule
from server_app.secure.secure_sum import SecureMean, secure_mean
from server_app.secure.weight_feed import Offer, WeightFeed, ask_all
from server_app.state import RunState


class SharedWeights(Protocol):
    def offer(self) -> Offer: ...
    def with_start(self) -> Arrays: ...
    def merge(self) -> None: ...


class TrainingOnNodes(Training):
    def __init__(
        self,
        federation: Federation,
        state: RunState,
        schedule: Schedule,
        exchanges: str,
        shared: SharedWeights,
        components: Components,
    ) -> None:
        super().__init__(federation, state, schedule, exchanges)
        self._shared, self._draw_masks = shared, components.draw_masks
        self._feed = WeightFeed(federation.manager, shared.offer)

    def score_dev(self) -> Evaluation:
        return self._score("dev")

    def test(self) -> Evaluation:
        events.info("Scoring test")
        return self._score("test")

    def against_start(self, threshold: float) -> dict[str, Paired]:
        nodes, manager = self.federation.nodes, self.federation.manager

        def read(name: str, content: RecordDict) -> list[Paired]:
            answer, node = records.unpack(content).arrays, nodes[name]
            if pools_scores(nodes) or not node.tells_scores("test"):
                return []  # It is asked so that its owner sees the result.
            return checked_paired(
                answer, self.federation.task, node.count("test"), len(node.datasets)
            )

        thresholds = threshold, self.state.history.threshold
        fields = Comparing(thresholds=thresholds, answered=not pools_scores(nodes))
        content = records.pack(fields.model_dump(), self._shared.with_start())
        pairing, contents = Pairing(self.federation), dict.fromkeys(manager.ids, content)
        for name, paired in ask_all(manager, kinds.COMPARE_WEIGHTS, contents, read).items():
            if paired:
                pairing.add(name, paired, nodes[name].count("test"))
        return pairing.by_dataset()

    def finish(self) -> None:
        self._shared.merge()

    def _score(self, split: Literal["dev", "test"]) -> Evaluation:
        """Have each node score the present weights on its own data."""
        nodes = self.federation.nodes

        def read(name: str, content: RecordDict) -> NodeStatistics:
            answer, task = records.unpack(content).arrays, self.federation.task
            return checked_statistics(
                answer, task, nodes[name].count(split), len(nodes[name].datasets)
            )

        evaluation = self.new_evaluation(split)
        requests = {name: Scoring(split=split) for name in nodes if nodes[name].tells_scores(split)}
        while not evaluation.is_done:
            answers = self._feed.ask(kinds.SCORE, requests, read)
            # A node that has restarted in the meantime has had no weights to change.
            if again := {name: one for name, one in requests.items() if name not in answers}:
                answers |= self._feed.ask(kinds.SCORE, again, read)
            for name, statistics in answers.items():
                evaluation.add(name, statistics, nodes[name].count(split))
            if len(requests) < len(nodes):  # Enough may be present, and yet none that tells.
                break
        return evaluation

    def _mean(
        self,
        jobs_for: Callable[[list[str]], Mapping[str, Job]],
        size: int,
        title: str,
        before_unmasking: Callable[[list[str]], None] = lambda names: None,
    ) -> SecureMean:
        mean = secure_mean(self._feed, jobs_for, size, title, before_unmasking, self._draw_masks)
        self.state.history.repeated_sums += mean.repeats
        return mean
