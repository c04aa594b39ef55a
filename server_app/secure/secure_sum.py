"""One secure sum over the nodes that are present, repeated until it comes off."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Message, RecordDict
from scipy.stats import hypergeom

from absa_fl.arrays import Floats
from absa_fl.flower_private.secagg_server import AggregationFailed, Read, secure_sum
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays, Parsed
from absa_fl.protocol.secure import Calibration, Fields, Round
from absa_fl.runtime import interrupt
from absa_fl.terminal import console
from server_app.nodes.deadline import NodeFailure
from server_app.nodes.manager import NodeManager
from server_app.nodes.validation import InvalidReply, reading

ATTEMPTS = 5
_NARROWEST = 9  # The fewest nodes that hold a share of one node's keys, itself included.
_LOST_SHARE, _FAILURE_RATE = 0.2, 0.01


@dataclass(frozen=True)
class Mean:
    values: Floats
    nodes: set[str]  # Those that are in it.
    repeats: int


def secure_mean(
    attendance: NodeManager,
    tasks_for: Callable[[list[str]], Mapping[str, Round | Calibration]],
    arrays: Arrays,
    size: int,
    title: str,
    before_unmasking: Callable[[list[str]], None] = lambda names: None,
) -> Mean:
    """Return the weighted mean of the nodes' vectors of `size` values.

    `tasks_for` gives the task of each node that is present, with its weight. `before_unmasking`
    is told whose parts are in the sum, and can raise an exception to keep it masked.
    """

    def exchange(kind: str, asked: Mapping[int, Fields], read: Read) -> dict[int, dict[str, Any]]:
        if kind == kinds.UNMASK:
            before_unmasking(sorted(attendance.transport.names[node] for node in asked))
        extra = arrays if kind == kinds.MASKED else {}
        contents = {n: records.pack(one.model_dump(mode="json"), extra) for n, one in asked.items()}
        return dict(ask_all(attendance, kind, contents, read))

    # Where every node is needed, a wider ring would only cost time.
    lost_share = _LOST_SHARE * (attendance.minimum < len(attendance.members))
    for attempt in range(ATTEMPTS):
        interrupt.check()
        tasks = tasks_for(sorted(attendance.present))
        names = {attendance.ids[name]: name for name in tasks}
        terms = sharing(len(names), attendance.least, lost_share)
        try:
            total, summed = secure_sum({n: tasks[names[n]] for n in names}, size, *terms, exchange)
        except AggregationFailed as error:
            cause = f"{title} failed: {error}."
            if attempt < ATTEMPTS - 1:
                console.warn(f"{cause} It is repeated.")
        else:
            nodes = {names[node] for node in summed}
            return Mean(total / sum(tasks[name].weight for name in sorted(nodes)), nodes, attempt)
    raise NodeFailure(f"{cause} That was attempt {ATTEMPTS}. Look at the nodes' own output.")


def sharing(nodes: int, least: int, lost_share: float = _LOST_SHARE) -> tuple[int, int]:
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
            return shares, threshold
    return nodes, max(least, nodes // 2 + 1)


def ask_all(
    attendance: NodeManager,
    kind: str,
    contents: Mapping[int, RecordDict],
    read: Callable[[int, RecordDict], Parsed],
) -> Iterator[tuple[int, Parsed]]:
    """Each answer that comes and can be `read`, after its node."""
    present = {attendance.ids[name] for name in attendance.present}
    attendance.push(Message(contents[node], node, kind) for node in contents if node in present)
    for reply in attendance.pull():
        node = reply.metadata.src_node_id
        try:
            with reading(reply):
                answer = read(node, reply.content)
        except InvalidReply as error:
            attendance.reject(attendance.transport.names[node], str(error))
        else:
            yield node, answer
