"""One secure sum over the nodes that are present, repeated until it comes off."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import Message, RecordDict

from absa_fl import interrupt, protocol, terminal
from absa_fl.flower_private.secagg_server import Read, Spoilt, secure_sum
from absa_fl.inputs import Floats
from absa_fl.secure_protocol import Calibration, Fields, Round
from server_app.answers import BadAnswer, reading
from server_app.attendance import Attendance
from server_app.vigil import NodeFailure

ATTEMPTS = 5
_NEIGHBOURHOOD = 9  # Nodes that hold a share of one node's keys, itself included, if that suffices.


@dataclass(frozen=True)
class Mean:
    values: Floats
    nodes: set[str]  # Those that are in it.
    repeats: int


def secure_mean(
    attendance: Attendance,
    task: Round | Calibration,
    weights: Mapping[str, float],
    arrays: protocol.Arrays,
    size: int,
    title: str,
) -> Mean:
    """Of the nodes' vectors, with `weights` of at most 1."""

    def exchange(kind: str, asked: Mapping[int, Fields], read: Read) -> dict[int, dict[str, Any]]:
        extra = arrays if kind == protocol.MASKED else {}
        contents = {
            n: protocol.pack(one.model_dump(mode="json"), extra) for n, one in asked.items()
        }
        return dict(ask_all(attendance, kind, contents, read))

    for attempt in range(ATTEMPTS):
        interrupt.check()
        names = {attendance.ids[name]: name for name in sorted(attendance.present)}
        tasks = {n: task.model_copy(update={"weight": weights[name]}) for n, name in names.items()}
        try:
            total, summed = secure_sum(
                tasks, size, *sharing(len(names), attendance.least), exchange
            )
        except Spoilt as error:
            cause = f"{title} failed: {error}."
            if attempt < ATTEMPTS - 1:
                terminal.warn(f"{cause} It is repeated.")
        else:
            nodes = {names[node] for node in summed}
            return Mean(total / sum(weights[name] for name in sorted(nodes)), nodes, attempt)
    raise NodeFailure(f"{cause} That was attempt {ATTEMPTS}. Look at the nodes' own output.")


def sharing(nodes: int, least: int) -> tuple[int, int]:
    """How many shares a node's keys have, and how many restore them. No sum of fewer than `least`
    nodes can be unmasked.

    Many nodes stand in a ring, and each shares with its neighbours. With two shares more than half
    needed, those that drop out cannot cut the ring into parts whose sums could be read apart.
    """
    shares = max(_NEIGHBOURHOOD, 2 * least - 1)
    return (nodes, max(least, nodes // 2 + 1)) if nodes <= shares else (shares, shares // 2 + 2)


def ask_all(
    attendance: Attendance,
    kind: str,
    contents: Mapping[int, RecordDict],
    read: Callable[[int, RecordDict], protocol.Parsed],
) -> Iterator[tuple[int, protocol.Parsed]]:
    """Each answer that comes and can be `read`, after its node."""
    present = {attendance.ids[name] for name in attendance.present}
    attendance.push(Message(contents[node], node, kind) for node in contents if node in present)
    for reply in attendance.pull():
        node = reply.metadata.src_node_id
        try:
            with reading(reply):
                answer = read(node, reply.content)
        except BadAnswer as error:
            attendance.reject(attendance.courier.names[node], str(error))
        else:
            yield node, answer
