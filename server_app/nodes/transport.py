"""Keeps one open message for each node, and sends it again if Flower loses it."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel

from absa_fl.flower_private import LOST_CODES
from absa_fl.protocol import records
from absa_fl.runtime import interrupt

_POLL_SECONDS = 0.005
_RESEND_SECONDS = 0.5
_PATIENT_RESENDS = 3  # After so many, a transfer that keeps breaking no longer extends a wait.


class Traffic(BaseModel):
    """Bytes of message content, by the node's name. Flower's own framing is not counted."""

    to_node: Counter[str] = Counter()
    from_node: Counter[str] = Counter()


class Received(NamedTuple):
    """A node's reply or its own error, with the kind of message that it answers."""

    node: int
    kind: str
    reply: Message


class Transport:
    """Repeats are harmless: a node answers them the same, or leaves that one secure sum."""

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


def sleep_briefly() -> None:
    """Sleep between two polls for replies, unless the user has stopped the run."""
    interrupt.check()
    time.sleep(_POLL_SECONDS)
