"""Which nodes take part at the moment. It leaves out those that fail, and takes them back."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from absa_fl.config.settings import Settings
from absa_fl.data.example import SPLITS
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import ShardSummary, Shutdown
from absa_fl.terminal import console
from server_app.nodes.deadline import Deadline, Diverged, NodeFailure
from server_app.nodes.members import Member
from server_app.nodes.transport import Transport
from server_app.nodes.validation import InvalidReply, fields_of, reading

_LOOK_SECONDS = 0.5
_CHANGED = (
    "holds data that has changed since the run began, or the tokenizer has. Put it back as it "
    "was, or start a new run in another folder. If the run began under absa-fl 0.1.0, start the "
    "node with --data-rules 1."
)


class NodeManager:
    """A member is present once it has encoded its shard, with the fingerprint that it first had."""

    def __init__(self, grid: Grid, settings: Settings) -> None:
        self.transport = Transport(grid)
        self.members: dict[str, Member] = {}  # In order of name.
        self.ids: dict[str, int] = {}
        self.present: set[str] = set()
        self.joined_at: dict[int, str] = {}  # It changes whenever a deployed node connects.
        self.round_trip = 0.0
        self._grid, self._settings = grid, settings
        self._needed: Collection[str] | None = None
        self._featurizer: tuple[str, RecordDict] | None = None
        self._asked: dict[str, Message] = {}
        self._replies: list[Message] = []
        self._dismissed: dict[int, str] = {}  # With the `joined_at` of that time.
        self._connected: set[str] = set()  # When `online` was last called.
        self._pushed_at = self._look_at = 0.0

    @property
    def minimum(self) -> int:
        """Return how many members must be present: `--nodes` at the start, and `--min-nodes` once
        the run has begun. In a simulation all must, since a node fails there only by a fault of
        the run's own."""
        settings, members = self._settings, len(self.members)
        if not settings.deployed:
            return members
        begun = all(one.summary for one in self.members.values())
        return max(settings.minimum_of(members) if begun else settings.nodes, self.least)

    @property
    def least(self) -> int:
        """The fewest nodes that every member will go on with."""
        peers = (one.introduction.min_peers for one in self.members.values())
        return 1 + max(peers) if self._settings.secure else 1

    @contextmanager
    def needing(self, names: Collection[str]) -> Iterator[None]:
        """Inside, these nodes must be present, and no others."""
        self._needed = names
        try:
            yield
        finally:
            self._needed = None

    def online(self) -> dict[int, str]:
        """The connected nodes that have not been dismissed, each with the name of its invitation.
        A simulated node has none."""
        if not self._settings.deployed:
            return dict.fromkeys(self._grid.get_node_ids(), "")
        names = {}
        for node in self._grid.get_nodes():
            self.joined_at[node.node_id] = node.last_activated_at
            if self._dismissed.get(node.node_id) != node.last_activated_at:
                names[node.node_id] = node.name
                self.address(node.node_id, node.name)
        self._connected = set(names.values())
        return names

    def address(self, node: int, name: str) -> None:
        if self.ids.get(name, node) != node:  # It has been invited again, with a new key.
            self.transport.cancel(self.ids[name])
        self.ids[name] = node
        self.transport.name(node, name)

    def gather(self, kind: str, featurizer: RecordDict) -> None:
        """Have the members encode their shards. One that never has is no member afterwards."""
        self._featurizer = kind, featurizer
        if not self._settings.deployed:
            for node in self.ids.values():
                self._ask_to_encode(node)
        vigil = self._vigil("to join and encode")
        while True:
            self.poll()
            missing = self.members.keys() - self.present
            if not self._waits(vigil, missing, self._enough(self.present)):
                break
        for name in sorted(self.members.keys() - self.present):
            if self.members[name].summary:
                console.warn(f"{name} has not joined. The run goes on without it until it does.")
            else:
                console.warn(f"{name} joined, but did not encode its data. The run is without it.")
                self._leave_out(name)
                del self.members[name]

    def push(self, messages: Iterable[Message]) -> None:
        self._asked = {self.transport.names[one.metadata.dst_node_id]: one for one in messages}
        self._pushed_at = time.monotonic()
        self.transport.send(self._asked.values())

    def pull(self) -> list[Message]:
        """The replies to the last `push`, but for those of nodes that have been left out."""
        vigil = self._vigil("to answer")
        while True:
            self.poll()
            if not self._waits(vigil, self._asked, self._enough(self.present - self._asked.keys())):
                break
        for name in list(self._asked):
            self._leave_out(name)
            console.warn(
                f"{name} gave no answer in {self._settings.node_timeout:g} s. The run goes on "
                "without it until it is back."
            )
        replies, self._replies = self._replies, []
        return replies

    def poll(self) -> None:
        """Takes in replies, and looks for nodes that have come back. It never waits."""
        for node, kind, reply in self.transport.collect():
            name = self.transport.names[node]
            if kind in (kinds.HELLO, kinds.SHUTDOWN):
                continue
            try:
                if kind in (kinds.ENCODE, kinds.PREPARE):
                    self._encoded(name, fields_of(reply, ShardSummary))
                elif reply.has_error() and reply.error.code == kinds.NOT_ENCODED:
                    self._ask_to_encode(node)
                elif reply.has_error() and self._out_of_step(kind, reply):
                    del self._asked[name]
                else:
                    self._answered(name, reply)
            except InvalidReply as error:
                diverged = reply.has_error() and reply.error.code == kinds.NOT_FINITE
                self.reject(name, str(error), Diverged if diverged else NodeFailure)
        if self._settings.deployed and time.monotonic() > self._look_at:
            self._look_at = time.monotonic() + _LOOK_SECONDS
            for node, name in self.online().items():
                if name not in self.members:
                    self.evict(node, "joined after this run began, and has to wait for the next.")
                elif name not in self.present and not self.transport.awaits(node):
                    self._ask_to_encode(node)

    def reject(self, name: str, what: str, failure: type[NodeFailure] = NodeFailure) -> None:
        """For a node whose answer was wrong. It is asked nothing more until it is started again."""
        if not self._enough(self._hoped_for() - {name}):
            raise failure(f"{name} {what}")
        self._leave_out(name)
        self.evict(self.ids[name], what)

    def evict(self, node: int, what: str) -> None:
        text = f"{self.transport.names[node]} {what}"
        console.warn(f"{text} It is left out.")
        self._dismissed[node] = self.joined_at.get(node, "")
        farewell = Shutdown(finished=False, text=text)
        self.transport.ask(node, kinds.SHUTDOWN, records.pack(farewell.model_dump()))

    def _answered(self, name: str, reply: Message) -> None:
        with reading(reply):
            del self._asked[name]
            self._replies.append(reply)
            self.round_trip = time.monotonic() - self._pushed_at

    def _out_of_step(self, kind: str, reply: Message) -> bool:
        """It has restarted or was asked twice, and so has lost its place in this secure sum."""
        midway = kind in (kinds.SHARES, kinds.MASKED, kinds.UNMASK)
        return midway and reply.error.code == kinds.OUT_OF_STEP

    def _ask_to_encode(self, node: int) -> None:
        if self._featurizer is not None:
            self.transport.ask(node, *self._featurizer)

    def _encoded(self, name: str, summary: ShardSummary) -> None:
        member = self.members[name]
        counts = {split: member.introduction.count(split) for split in SPLITS}
        if summary.examples != counts or member.fingerprint not in (None, summary.fingerprint):
            raise InvalidReply(_CHANGED)
        if member.summary and not member.fingerprint:
            console.warn(
                f"The run began under absa-fl 0.1.0, whose fingerprints differ. So of {name}'s "
                "data, only the numbers of examples could be checked."
            )
        if member.summary and self._settings.deployed:
            console.log(f"{name} is back in the run.")
        member.summary, member.fingerprint = member.summary or summary, summary.fingerprint
        self.present.add(name)
        if asked := self._asked.get(name):
            self.transport.ask(self.ids[name], asked.metadata.message_type, asked.content)

    def _leave_out(self, name: str) -> None:
        self.present.discard(name)
        self._asked.pop(name, None)
        self.transport.cancel(self.ids[name])

    def _hoped_for(self) -> set[str]:
        """While they gather, any member may yet come."""
        return self.present if self._enough(self.present) else set(self.members)

    def _enough(self, names: set[str]) -> bool:
        if self._needed is not None:
            return names.issuperset(self._needed)
        return len(names) >= self.minimum

    def _waits(self, vigil: Deadline, missing: Collection[str], enough: bool) -> bool:
        times = (self.transport.moved_at(self.ids[name]) for name in missing if name in self.ids)
        working = not self._settings.deployed or self._connected.issuperset(missing)
        return vigil.goes_on(missing, enough, max(times, default=0), working)

    def _vigil(self, purpose: str) -> Deadline:
        settings = self._settings
        remedy = f"The run needs {len(self._needed or ()) or self.minimum}. " + (
            "Check that the nodes are running and can reach this server."
            if settings.deployed
            else "Check this machine's free memory."
        )
        limit = max(settings.wait, settings.node_timeout)
        return Deadline(settings.node_timeout, limit, purpose, remedy)
