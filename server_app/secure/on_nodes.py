"""What all training in secure mode shares: secure sums, and scores that the nodes compute."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from flwr.app import RecordDict
from scipy.stats import hypergeom

from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats
from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.flower_private.secagg_server import AggregationFailed, Read, secure_sum
from absa_fl.federation.records import Arrays, checked_paired
from absa_fl.federation.secagg_masks import MaskGenerator
from absa_fl.federation.secure_messages import Comparing, Job, Scoring, SecureFields
from absa_fl.tasks.comparison import Paired
from server_app.evaluation import Evaluation, Pairing
from server_app.federation import Federation, pools_scores
from server_app.loop import Training
from server_app.nodes.transport import NodeFailure, NodeStatistics, checked_statistics
from server_app.schedule import Schedule
from server_app.secure.aggregator import Offer, WeightFeed, ask_all
from server_app.state import RunState

# MERGED server_app.secure.secure_sum:
# One secure sum over the nodes that are present, repeated until it succeeds.

ATTEMPTS = 5
_NARROWEST = 9  # The fewest nodes that hold a share of one node's keys, itself included.
_LOST_SHARE, _FAILURE_RATE = 0.2, 0.01


@dataclass(frozen=True)
class SecureMean:
    values: Floats
    nodes: set[str]  # Those that are in it.
    repeats: int


def secure_mean(
    feed: WeightFeed,
    jobs_for: Callable[[list[str]], Mapping[str, Job]],
    size: int,
    title: str,
    before_unmasking: Callable[[list[str]], None],
    draw_masks: MaskGenerator,
) -> SecureMean:
    """Return the weighted mean of the nodes' vectors of `size` values.

    `jobs_for` gives the job of each node that is present, with its weight. `before_unmasking`
    is told whose parts are in the sum, and can raise an exception to keep it masked.
    """
    manager = feed.manager

    def exchange(
        kind: str, asked: Mapping[int, SecureFields], read: Read
    ) -> dict[int, dict[str, Any]]:
        ids = {manager.transport.names[node]: node for node in asked}
        if kind == kinds.UNMASK:
            before_unmasking(sorted(ids))
        # A node that has been invited again during the sum has a new id, and no part in it.
        requests = {name: asked[node] for name, node in ids.items() if manager.ids[name] == node}

        def read_by_name(name: str, content: RecordDict) -> dict[str, Any]:
            return read(ids[name], content)

        if kind == kinds.MASKED:
            answers = feed.ask(kind, requests, read_by_name)
        else:
            contents = {n: records.pack(one.model_dump(mode="json")) for n, one in requests.items()}
            answers = ask_all(manager, kind, contents, read_by_name)
        return {ids[name]: answer for name, answer in answers.items()}

    # Where every node is needed, a wider ring would only cost time.
    lost_share = _LOST_SHARE * (manager.minimum < len(manager.members))
    for attempt in range(ATTEMPTS):
        interrupt.check()
        jobs = jobs_for(sorted(manager.present))
        names = {manager.ids[name]: name for name in jobs}
        terms = sharing(len(names), manager.fewest, lost_share)
        try:
            by_id = {node: jobs[name] for node, name in names.items()}
            total, summed = secure_sum(by_id, size, *terms, exchange, draw_masks)
        except AggregationFailed as error:
            cause = f"{title} failed: {error}."
            if attempt < ATTEMPTS - 1:
                events.warn(f"{cause} It is repeated.")
        else:
            nodes = {names[node] for node in summed}
            weight = sum(jobs[name].weight for name in sorted(nodes))
            return SecureMean(total / weight, nodes, attempt)
    raise NodeFailure(f"{cause} That was attempt {ATTEMPTS}. Look at the nodes' own output.")


class KeySharing(NamedTuple):
    shares: int
    threshold: int


def sharing(nodes: int, least: int, lost_share: float = _LOST_SHARE) -> KeySharing:
    """Return how many shares a node's keys have, and how many restore them. No sum of fewer than
    `least` nodes can be unmasked.

    Many nodes stand in a ring, and each shares with its neighbours. With two shares more than half
    needed, those that drop out cannot cut the ring into parts whose sums could be read apart. A
    sum fails if any one neighbourhood keeps too few. So they are made wide enough that this is
    rare when `lost_share` of the nodes drop out at random.
    """
    lost = int(lost_share * nodes)
    for shares in range(max(_NARROWEST, 2 * least - 1), nodes, 2):
        threshold = shares // 2 + 2
        if nodes * hypergeom.sf(shares - threshold, nodes, lost, shares) <= _FAILURE_RATE:
            return KeySharing(shares, threshold)
    return KeySharing(nodes, max(least, nodes // 2 + 1))


# MERGED server_app.secure.on_nodes:
# (the docstring above is this part's)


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
