"""What training with and without an epsilon share in secure mode.

That is sending the weights, secure sums, and the scores that the nodes compute themselves.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from flwr.app import Message, RecordDict
from scipy.stats import hypergeom

from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats
from absa_fl.federation import kinds, records
from absa_fl.federation.components import Components
from absa_fl.federation.flower_private.secagg_server import AggregationFailed, Read, secure_sum
from absa_fl.federation.records import Arrays, Parsed, checked_paired
from absa_fl.federation.secure_messages import CompareRequest, Job, ScoreRequest, SecureFields
from absa_fl.tasks.comparison import Paired
from server_app.evaluation import Evaluation, Pairing
from server_app.federation import Federation, pools_scores
from server_app.loop import Training
from server_app.nodes.transport import NodeFailure, NodeStatistics, checked_statistics
from server_app.schedule import Schedule
from server_app.secure.aggregator import Offer
from server_app.secure.shared_noise import shares_noise
from server_app.state import RunState

_ATTEMPTS = 5
_NARROWEST = 9  # The fewest nodes that hold a share of one node's keys, itself included.
_LOST_SHARE, _FAILURE_RATE = 0.2, 0.01


class SecureMean(NamedTuple):
    """The weighted mean of the nodes' vectors."""

    values: Floats
    nodes: set[str]  # Those that are in it.


class SharedWeights(Protocol):
    """The server's weights: an `Aggregator`, or a `PrivateAggregator`."""

    def offer(self) -> Offer: ...
    def merge(self) -> None: ...


class TrainingOnNodes(Training):
    """The nodes compute the updates and the scores, from weights that the server sends them."""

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
        self._manager = federation.manager
        # The digest of the weights that each node had when it last answered. A node that restarts
        # encodes its data again, so the key has the number of its encodings beside its name.
        self._digests: dict[tuple[str, int], bytes] = {}
        self._best_digests: dict[tuple[str, int], bytes] = {}  # Of those that it was told to keep.

    def score_dev(self) -> Evaluation:
        return self._score("dev")

    def test(self) -> Evaluation:
        events.info("Scoring test")
        return self._score("test")

    def against_start(self, threshold: float) -> dict[str, Paired]:
        nodes = self.federation.nodes

        def read(name: str, content: RecordDict) -> list[Paired]:
            answer, node = records.unpack(content).arrays, nodes[name]
            if pools_scores(nodes) or not node.tells_scores("test"):
                return []  # It has given only a receipt for the weights.
            return checked_paired(
                answer, self.federation.task, node.count("test"), len(node.datasets)
            )

        thresholds = threshold, self.state.history.threshold
        fields = CompareRequest(thresholds=thresholds, answered=not pools_scores(nodes))
        pairing, requests = Pairing(self.federation), dict.fromkeys(nodes, fields)
        for name, paired in self._ask_until_held(kinds.COMPARE_WEIGHTS, requests, read).items():
            if paired:
                pairing.add(name, paired, nodes[name].count("test"))
        return pairing.by_dataset()

    def finish(self) -> None:
        self._shared.merge()

    def _score(self, split: Literal["dev", "test"]) -> Evaluation:
        """Have each node score the present weights on its own data."""
        nodes = self.federation.nodes

        def read(name: str, content: RecordDict) -> NodeStatistics:
            answer, task, node = records.unpack(content).arrays, self.federation.task, nodes[name]
            return checked_statistics(answer, task, node.count(split), len(node.datasets))

        evaluation = self.new_evaluation(split)
        requests = {
            name: ScoreRequest(split=split) for name in nodes if nodes[name].tells_scores(split)
        }
        while not evaluation.is_done:
            for name, statistics in self._ask_until_held(kinds.SCORE, requests, read).items():
                evaluation.add(name, statistics, nodes[name].count(split))
            if len(requests) < len(nodes):  # Those that share their scores may all be away.
                break
        return evaluation

    def _mean(
        self,
        jobs_for: Callable[[list[str]], Mapping[str, Job]],
        size: int,
        title: str,
        before_unmasking: Callable[[list[str]], None] = lambda names: None,
    ) -> SecureMean:
        """Take one secure sum of vectors of `size` values, and repeat it until it succeeds.

        `jobs_for` gives the job of each node that is present, with its weight. `before_unmasking`
        is told whose parts are in the sum, and can raise an exception to keep it masked.
        """
        manager, exchange = self._manager, partial(self._exchange, before_unmasking)
        # Where every node is needed, a wider ring would only cost time.
        lost_share = _LOST_SHARE * (manager.minimum < len(manager.members))
        for attempt in range(_ATTEMPTS):
            interrupt.check()
            jobs = jobs_for(sorted(manager.present))
            names = {manager.ids[name]: name for name in jobs}
            # A sum that lacked one node would lack its share of the others' noise.
            needs_all = any(shares_noise(self.federation.nodes[name]) for name in jobs)
            least = max(manager.fewest, len(names) * needs_all)
            terms = key_sharing(len(names), least, lost_share)
            try:
                by_id = {node: jobs[name] for node, name in names.items()}
                total, summed = secure_sum(by_id, size, *terms, exchange, self._draw_masks)
            except AggregationFailed as error:
                cause = f"{title} failed: {error}."
                if attempt < _ATTEMPTS - 1:
                    events.warn(f"{cause} It is repeated.")
            else:
                self.state.history.repeated_sums += attempt
                nodes = {names[node] for node in summed}
                return SecureMean(total / sum(jobs[name].weight for name in sorted(nodes)), nodes)
        raise NodeFailure(f"{cause} That was attempt {_ATTEMPTS}. Look at the nodes' own output.")

    def _exchange(
        self,
        before_unmasking: Callable[[list[str]], None],
        kind: str,
        asked: Mapping[int, SecureFields],
        read: Read,
    ) -> dict[int, dict[str, Any]]:
        """Carry one stage of a secure sum, which knows the nodes by Flower's ids."""
        manager = self._manager
        ids = {manager.transport.names[node]: node for node in asked}
        if kind == kinds.UNMASK:
            before_unmasking(sorted(ids))
        # A node that has been invited again during the sum has a new id, and no part in it.
        requests = {name: asked[node] for name, node in ids.items() if manager.ids[name] == node}

        def read_by_name(name: str, content: RecordDict) -> dict[str, Any]:
            return read(ids[name], content)

        if kind == kinds.MASKED:
            answers = self._ask_with_weights(kind, requests, read_by_name)
        else:
            contents = {name: _pack(request) for name, request in requests.items()}
            answers = self._ask(kind, contents, read_by_name)
        return {ids[name]: answer for name, answer in answers.items()}

    def _ask_until_held(
        self,
        kind: str,
        requests: Mapping[str, SecureFields],
        read: Callable[[str, RecordDict], Parsed],
    ) -> dict[str, Parsed]:
        """Ask once more any node that has restarted, and so lacks the weights before a change."""
        answers = self._ask_with_weights(kind, requests, read)
        if again := {name: requests[name] for name in requests if name not in answers}:
            answers |= self._ask_with_weights(kind, again, read)
        return answers

    def _ask_with_weights(
        self,
        kind: str,
        requests: Mapping[str, SecureFields],
        read: Callable[[str, RecordDict], Parsed],
    ) -> dict[str, Parsed]:
        """Do as `_ask`, and send each node as little of the present weights as it needs.

        A node that fails to answer gets all of them the next time. Each keeps those of the best
        epoch, which the run goes back to at its end.
        """
        offer, encodings, contents = self._shared.offer(), self._manager.encodings, {}
        history = self.state.history
        is_best = bool(history.epochs) and history.best.step == self.state.model.step
        for name, request in requests.items():
            digest = self._digests.pop(key := (name, encodings[name]), b"")
            if digest and self._best_digests.get(key) == offer.digest:
                digest = offer.digest
            arrays = offer.shorter.get(digest, offer.whole)
            contents[name] = _pack(request, arrays | {"keep": np.zeros(0)} if is_best else arrays)
        answers = self._ask(kind, contents, read)
        held = {(name, encodings[name]): offer.digest for name in answers}
        self._digests |= held
        self._best_digests |= held if is_best else {}
        return answers

    def _ask(
        self,
        kind: str,
        contents: Mapping[str, RecordDict],
        read: Callable[[str, RecordDict], Parsed],
    ) -> dict[str, Parsed]:
        """Send each present node its content, and return what `read` makes of the valid replies."""
        manager = self._manager
        present = [name for name in contents if name in manager.present]
        manager.push(Message(contents[name], manager.ids[name], kind) for name in present)
        return manager.read_replies(manager.pull(), read)


def key_sharing(nodes: int, least: int, lost_share: float = _LOST_SHARE) -> tuple[int, int]:
    """Return how many shares a node's keys have, and how many restore them.

    No sum of fewer than `least` nodes can then be unmasked.

    Many nodes stand in a ring, and each shares with its neighbours. With two shares more than half
    needed, those that drop out cannot cut the ring into parts whose sums could be read apart. A
    sum fails if any one neighbourhood keeps too few. So they are made wide enough that this is
    rare when `lost_share` of the nodes drop out at random.
    """
    lost = int(lost_share * nodes)
    for shares in range(max(_NARROWEST, 2 * least - 1), nodes, 2):
        threshold = shares // 2 + 2
        if nodes * hypergeom.sf(shares - threshold, nodes, lost, shares) <= _FAILURE_RATE:
            return shares, threshold
    return nodes, max(least, nodes // 2 + 1)


def _pack(request: SecureFields, arrays: Arrays | None = None) -> RecordDict:
    return records.pack(request.model_dump(mode="json"), arrays)
