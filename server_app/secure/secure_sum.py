"""One secure sum over the nodes that are present, repeated until it succeeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from flwr.app import RecordDict
from scipy.stats import hypergeom

from absa_fl.arrays import Floats
from absa_fl.flower_private.secagg_server import AggregationFailed, Read, secure_sum
from absa_fl.privacy.secagg_masks import MaskGenerator
from absa_fl.protocol import kinds, records
from absa_fl.protocol.secure import Job, SecureFields
from absa_fl.runtime import events, interrupt
from server_app.nodes.deadline import NodeFailure
from server_app.secure.weight_feed import WeightFeed, ask_all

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
