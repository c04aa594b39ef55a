"""Sends messages to nodes, waits for their replies, and checks those before they are used."""

import math
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel

from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Ints
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.federation import kinds, records
from absa_fl.federation.flower_private import LOST_CODES
from absa_fl.federation.records import Arrays, Parsed, ProtocolError
from absa_fl.tasks.base import Task

_POLL_SECONDS = 0.005
_RESEND_SECONDS = 0.5
_PATIENT_RESENDS = 3  # After so many, a transfer that keeps breaking no longer extends a wait.

_FIRST_REMINDER_SECONDS, _REMINDER_SECONDS = 10, 30
_LISTED = 8


class NodeFailure(AbsaError):
    """The run cannot go on without a node that gave an error, a wrong answer or no answer."""


class Diverged(NodeFailure):
    """A secure node's loss is not finite. The run's settings are at fault, and not the node."""


class InvalidReply(Exception):
    """A node's reply cannot be used. The message is worded to follow the node's name."""


class Traffic(BaseModel):
    """Bytes of message content, by the node's name. Flower's own framing is not counted."""

    to_node: Counter[str] = Counter()
    from_node: Counter[str] = Counter()


class Received(NamedTuple):
    """A node's reply or its own error, with the kind of message that it answers."""

    node: int
    kind: str
    reply: Message


class NodeStatistics(NamedTuple):
    """The task's statistics from one node, each of the shape [its data sets, ...]."""

    reported: Ints
    true: Ints | None = None  # Only a simulated node with label noise sends these.


class Transport:
    """Keeps one open message for each node, and sends it again if Flower loses it.

    Repeats are harmless: a node answers them the same, or leaves that one secure sum.
    """

    def __init__(self, grid: Grid) -> None:
        self.names: dict[int, str] = {}  # By Flower's id.
        self.traffic = Traffic()
        self._grid = grid
        self._open: dict[int, tuple[str, RecordDict]] = {}
        self._latest: dict[int, str] = {}  # The id of each node's open message, unless it is lost.
        self._sent: dict[str, int] = {}
        self._resend_at = 0.0
        self._resends: Counter[int] = Counter()  # Of each node's open message.

    def set_name(self, node: int, name: str) -> None:
        """Name a node. A simulated one goes by its id until it has introduced itself."""
        self.names[node] = name
        for counts in (self.traffic.to_node, self.traffic.from_node):
            if str(node) in counts:
                counts[name] += counts.pop(str(node))

    def send(self, messages: Iterable[Message]) -> None:
        """Send messages, each of which takes the place of its node's open one."""
        for message in messages:
            node = message.metadata.dst_node_id
            self.cancel(node)
            self._open[node] = message.metadata.message_type, message.content
            self.traffic.to_node[self.names.get(node, str(node))] += records.size(message.content)
            for id_ in filter(None, self._grid.push_messages([message])):
                self._latest[node], self._sent[id_] = id_, node

    def ask(self, node: int, kind: str, content: RecordDict) -> None:
        self.send([Message(content, node, kind)])

    def cancel(self, node: int) -> None:
        self._open.pop(node, None)
        self._latest.pop(node, None)
        self._resends.pop(node, None)

    def awaits(self, node: int) -> bool:
        return node in self._open

    def moved_at(self, node: int) -> float:
        """Return the `time.monotonic()` at which bytes last moved to or from the node, or 0.
        Only the grid of a deployed run keeps that time."""
        times: dict[int, float] = getattr(self._grid, "moved_at", {})
        return times.get(node, 0) if self._resends[node] <= _PATIENT_RESENDS else 0

    def collect(self) -> list[Received]:
        """Return the replies that have come, and send lost messages again. This never waits."""
        replies = []
        for reply in self._grid.pull_messages(list(self._sent)) if self._sent else ():
            # An error that Flower makes for a dead node does not carry that node's id.
            node = self._sent.pop(id_ := reply.metadata.reply_to_message_id)
            if reply.has_content():
                name = self.names.get(node, str(node))
                self.traffic.from_node[name] += records.size(reply.content)
            if self._latest.get(node) == id_:
                del self._latest[node]
                if reply.has_content() or reply.error.code not in LOST_CODES:
                    replies.append(Received(node, self._open.pop(node)[0], reply))
        if (lost := self._open.keys() - self._latest.keys()) and time.monotonic() > self._resend_at:
            self._resend_at = time.monotonic() + _RESEND_SECONDS
            for node in lost.intersection(self._grid.get_node_ids()):
                resends = self._resends[node] + 1
                self.ask(node, *self._open[node])
                self._resends[node] = resends
        return replies


class Deadline:
    """All nodes are waited for until `patience` runs out, and enough of them until `limit` does.
    Both count from the start of the wait, or from the last progress of a transfer."""

    def __init__(self, patience: float, limit: float, purpose: str, remedy: str) -> None:
        self._patience, self._limit, self._purpose, self._remedy = patience, limit, purpose, remedy
        self._began, self._spoke_at = time.monotonic(), -math.inf

    def keep_waiting(
        self, missing: Collection[str], enough: bool, moved_at: float = 0, working: bool = False
    ) -> bool:
        """Return whether to go on waiting. If the `missing` nodes are connected and `working` on
        their answers, nothing is said before half of the patience has passed."""
        now = time.monotonic()
        waited = now - max(self._began, moved_at)
        allowed = self._patience if enough else self._limit
        if enough and (not missing or waited > allowed):
            return False
        if waited > allowed:
            raise NodeFailure(
                f"Too few nodes: waited {allowed:g} s for {listed(missing)} {self._purpose}. "
                f"{self._remedy}"
            )
        quiet = max(_FIRST_REMINDER_SECONDS, self._patience / 2 if working else 0)
        if waited > quiet and now > self._spoke_at + _REMINDER_SECONDS:
            self._spoke_at = now
            events.log(
                f"Waiting {allowed - waited:.0f} s more for {listed(missing)} {self._purpose}. "
                f"Then the run {'goes on' if enough else 'stops'}."
            )
        sleep_briefly()
        return True


def sleep_briefly() -> None:
    """Sleep between two polls for replies, unless the user has stopped the run."""
    interrupt.check()
    time.sleep(_POLL_SECONDS)


def listed(names: Collection[str]) -> str:
    """Name a few nodes, and count the rest."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more or "more nodes"


@contextmanager
def reading(reply: Message) -> Iterator[None]:
    """Turn the node's own error, and a check that fails in the block, into `InvalidReply`."""
    if reply.has_error() and reply.error.code == kinds.NOT_READY:
        raise InvalidReply(
            "is not ready for this run. Its own output says why, and its owner can mend that and "
            "start it again."
        )
    if reply.has_error():
        raise InvalidReply(f"failed: {first_line(reply.error.reason or 'no reason given', 1000)}.")
    try:
        yield
    except ProtocolError as error:
        raise InvalidReply(f"sent {error}.") from None


def fields_of(reply: Message, kind: type[Parsed]) -> Parsed:
    """Parse a reply's fields, or raise `InvalidReply`."""
    with reading(reply):
        return records.parse(kind, reply.content)


def checked_statistics(answer: Arrays, task: Task, examples: int, datasets: int) -> NodeStatistics:
    """Return the statistics in a node's answer, if so many `examples` could have given them."""
    shape, most, tables = (datasets, *task.statistics_shape), examples * task.max_units, []
    for name in ("confusion", "true_confusion") if "true_confusion" in answer else ("confusion",):
        tables.append(records.checked_array(answer, name, np.int64, shape, 0, most))
        if not task.could_count(tables[-1].sum(axis=0), examples):
            raise ProtocolError(f"a `{name}` that counts other examples than it was asked about")
    return NodeStatistics(*tables)
