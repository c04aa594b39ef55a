"""Tracks which nodes are present, leaves out those that fail, and takes them back."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import ClassVar

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from absa_fl.config.settings import FederationSettings, Settings
from absa_fl.core import events
from absa_fl.data.document import SPLITS
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import FileInfo, NodeInfo, ShardSummary
from absa_fl.federation.records import Arrays, Parsed
from absa_fl.runs.folder import RunFolder
from server_app.nodes.members import Member, NodeRules
from server_app.nodes.transfer import Dialogue, send_files
from server_app.nodes.transport import (
    Deadline,
    Diverged,
    InvalidReply,
    NodeFailure,
    Transport,
    fields_of,
    reading,
)

_ENCODING = kinds.ENCODE, kinds.PREPARE
_NEED_AN_EARLIER_MESSAGE = {
    *(kinds.SHARES, kinds.MASKED, kinds.UNMASK),
    *(kinds.SCORE, kinds.COMPARE_WEIGHTS),
}
_CHANGED = (
    "holds data that has changed since the run began, or the tokenizer or its epsilon has. Put it "
    "back as it was, or start a new run in another folder."
)
_DIFFERS_TOO_LATE = (
    "reads other examples from its files than when the run began. The run takes them only when it "
    "starts, so restart the server with --resume while this node is waiting."
)


class NodeManager(ABC):
    """Sends requests to the nodes that are present, and waits for enough of their replies.

    A *member* is a node that the run began with. It is *present* once it has encoded its data,
    with the fingerprint that it first had. `SimulatedNodes` and `DeployedNodes` extend it.
    """

    remote: ClassVar[bool]  # Whether the nodes are on other machines, and so may come and go.
    joining_remedy: ClassVar[str]  # The advice when too few nodes join,
    silence_remedy: ClassVar[str]  # and when too few answer.

    def __init__(self, grid: Grid, settings: FederationSettings, rules: NodeRules) -> None:
        self.grid, self.settings, self.rules = grid, settings, rules
        self.transport = Transport(grid)
        self.command = settings.command  # What the user would type to resume the run.
        self.invited: Sequence[str] = ()
        self.given_up: set[str] = set()  # Invited nodes that have been waited for once, in vain.
        self.members: dict[str, Member] = {}  # In order of name.
        self.ids: dict[str, int] = {}  # Flower's id of each node.
        self.present: set[str] = set()
        self.encodings: Counter[str] = Counter()  # A node encodes again after every restart.
        self.connected_at: dict[int, str] = {}  # It changes whenever a deployed node connects.
        self.round_trip = 0.0  # The seconds that the last request took.
        self._is_under_way = False
        self._needed: Collection[str] | None = None
        self._encode_request: tuple[str, RecordDict] | None = None
        self._start_files: Mapping[str, FileInfo] = {}
        self._start_contents: Mapping[str, bytes] = {}
        self._preparing: dict[int, Dialogue[ShardSummary]] = {}  # By the node's id.
        self._requests: dict[str, Message] = {}
        self._replies: list[Message] = []
        self._pushed_at = 0.0

    @property
    @abstractmethod
    def minimum(self) -> int:
        """The number of members that must be present for the run to go on."""

    @abstractmethod
    def online(self) -> dict[int, str]:
        """Return the id of each connected node, with the name of its invitation if it has one."""

    @abstractmethod
    def refuse(self, node: int, fault: str) -> None:
        """Turn away a node whose reply was invalid. `fault` is worded to follow its name."""

    @abstractmethod
    def _look_for_nodes(self) -> None:
        """Ask every connected member that is not present to encode its data."""

    @property
    def min_nodes(self) -> int | None:
        """The fewest members that a run under way goes on with, or None if it needs all."""
        return None

    def check_identity(self, info: NodeInfo, name: str) -> None:  # noqa: B027
        """Raise `InvalidReply` unless `info` fits the node that was invited under `name`."""

    def stored_members(self, folder: RunFolder, resume: bool) -> dict[str, Member] | None:
        """Return the members that a resumed run already knows, so that it need not wait for all."""
        return None

    def store_members(self, folder: RunFolder) -> None:  # noqa: B027
        """Store what `stored_members` needs."""

    def finish(  # noqa: B027
        self, folder: RunFolder, settings: Settings, final_weights: Sequence[Arrays]
    ) -> None:
        """Tell the nodes that the run in `folder` has finished, and give them its model."""

    @property
    def fewest(self) -> int:
        """The fewest nodes that every member will go on with."""
        return self.rules.fewest(member.introduction for member in self.members.values())

    @contextmanager
    def needing(self, names: Collection[str]) -> Iterator[None]:
        """Require these nodes to be present, and no others, while the block runs."""
        self._needed = names
        try:
            yield
        finally:
            self._needed = None

    def set_address(self, node: int, name: str) -> None:
        """Note the id under which Flower reaches the node of this `name`."""
        if self.ids.get(name, node) != node:  # It has been invited again, with a new key.
            self.transport.cancel(self.ids[name])
        self.ids[name] = node
        self.transport.set_name(node, name)

    def offer_start(self, files: Mapping[str, FileInfo], contents: Mapping[str, bytes]) -> None:
        """Keep the weights of the run's start, for any node that needs them before it encodes."""
        self._start_files, self._start_contents = files, contents

    def encode_all(self, kind: str, content: RecordDict) -> None:
        """Have the members encode their data. One that never has is no member afterwards."""
        self._encode_request = kind, content
        self._look_for_nodes()  # Embedded nodes encode within this call, which is no waiting.
        deadline = self._deadline("to join and encode")
        while True:
            self.poll()
            missing = self.members.keys() - self.present
            if not self._keep_waiting(deadline, missing, self._enough(self.present)):
                break
        for name in sorted(self.members.keys() - self.present):
            if self.members[name].summary:
                events.warn(f"{name} has not joined. The run goes on without it until it does.")
            else:
                events.warn(f"{name} joined, but did not encode its data. The run is without it.")
                self._leave_out(name)
                del self.members[name]
        self._is_under_way = True

    def push(self, messages: Iterable[Message]) -> None:
        """Send at most one message to each node, without waiting."""
        self._requests = {
            self.transport.names[sent.metadata.dst_node_id]: sent for sent in messages
        }
        self._pushed_at = time.monotonic()
        self.transport.send(self._requests.values())

    def pull(self) -> list[Message]:
        """Wait for the replies to the last `push`, and leave out the nodes that stay silent."""
        deadline = self._deadline("to answer")
        while True:
            self.poll()
            enough = self._enough(self.present - self._requests.keys())
            if not self._keep_waiting(deadline, self._requests, enough):
                break
        for name in list(self._requests):
            self._leave_out(name)
            events.warn(
                f"{name} gave no answer in {self.settings.node_timeout:g} s. The run goes on "
                "without it until it is back."
            )
        replies, self._replies = self._replies, []
        return replies

    def read_replies(
        self, replies: Iterable[Message], read: Callable[[str, RecordDict], Parsed]
    ) -> dict[str, Parsed]:
        """Return what `read` makes of each reply, in order of name. Invalid ones are rejected."""
        answers = {}
        for reply in replies:
            name = self.transport.names[reply.metadata.src_node_id]
            try:
                with reading(reply):
                    answers[name] = read(name, reply.content)
            except InvalidReply as error:
                self._reject(name, str(error))
        return {name: answers[name] for name in sorted(answers)}

    def poll(self) -> None:
        """Take in replies, and look for nodes that have come back. This never waits."""
        for node, kind, reply in self.transport.collect():
            name, code = self.transport.names[node], reply.error.code if reply.has_error() else None
            if kind in (kinds.MARKS, kinds.HELLO, kinds.SHUTDOWN):
                continue
            try:
                if kind in _ENCODING or (kind == kinds.START and code != kinds.NOT_ENCODED):
                    self._go_on_preparing(node, reply)
                elif code in (kinds.NOT_ENCODED, kinds.LACKS_START):
                    self._ask_to_encode(node)
                elif code == kinds.OUT_OF_STEP and kind in _NEED_AN_EARLIER_MESSAGE:
                    del self._requests[name]  # It misses this one request, and stays present.
                else:
                    self._accept_reply(name, reply)
            except InvalidReply as error:
                failure = Diverged if code == kinds.NOT_FINITE else NodeFailure
                self._reject(name, str(error), failure)
        self._look_for_nodes()

    def _reject(self, name: str, fault: str, failure: type[NodeFailure] = NodeFailure) -> None:
        """Ask a node nothing more until it restarts, or stop if the run cannot do without it."""
        # While too few are present, any member may yet come.
        available = self.present if self._enough(self.present) else set(self.members)
        if not self._enough(available - {name}):
            raise failure(f"{name} {fault}")
        self._leave_out(name)
        self.refuse(self.ids[name], fault)

    def _accept_reply(self, name: str, reply: Message) -> None:
        with reading(reply):
            del self._requests[name]
            self._replies.append(reply)
            self.round_trip = time.monotonic() - self._pushed_at

    def _ask_to_encode(self, node: int) -> None:
        if self._encode_request is not None and not self.transport.awaits(node):
            self._preparing[node] = self._prepare(self.transport.names[node], self._encode_request)
            self.transport.ask(node, *next(self._preparing[node]))

    def _prepare(self, name: str, request: tuple[str, RecordDict]) -> Dialogue[ShardSummary]:
        """Have one node encode its data. If it lacks the start, send that and ask once more."""

        def read(file: str, offset: int, size: int) -> bytes:
            return self._start_contents[file][offset : offset + size]

        def announce() -> None:
            if self.remote:
                events.log(f"Sending the start's weights to {name}.")

        reply = yield request
        if reply.has_error() and reply.error.code == kinds.LACKS_START:
            yield from send_files(kinds.START, self._start_files, read, announce)
            # The node has kept the request, which can have many megabytes.
            reply = yield (kinds.PREPARE, records.pack()) if self.remote else request
            if reply.has_error() and reply.error.code == kinds.NOT_ENCODED:  # It has restarted.
                reply = yield request
        return fields_of(reply, ShardSummary)

    def _go_on_preparing(self, node: int, reply: Message) -> None:
        try:
            self.transport.ask(node, *self._preparing[node].send(reply))
        except StopIteration as end:
            self._accept_encoding(self.transport.names[node], end.value)

    def _accept_encoding(self, name: str, summary: ShardSummary) -> None:
        """Make a member present, if its data is as it was, and repeat its open request."""
        member = self.members[name]
        counts = {split: member.introduction.count(split) for split in SPLITS}
        fingerprint = (member.summary or summary).fingerprint
        if (summary.examples, summary.fingerprint) != (counts, fingerprint):
            if not member.may_differ or not all(summary.examples.values()):
                raise InvalidReply(_CHANGED)
            if self._is_under_way:  # The schedule has numbered its examples already.
                raise InvalidReply(_DIFFERS_TOO_LATE)
            member.introduction.datasets, member.summary = {name: summary.examples}, summary
        if member.summary:
            events.log(f"{name} is back in the run.")
        member.summary, member.may_differ = member.summary or summary, False
        self.present.add(name)
        self.encodings[name] += 1
        if request := self._requests.get(name):
            self.transport.ask(self.ids[name], request.metadata.message_type, request.content)

    def _leave_out(self, name: str) -> None:
        self.present.discard(name)
        self._requests.pop(name, None)
        self.transport.cancel(self.ids[name])

    def _enough(self, names: set[str]) -> bool:
        if self._needed is not None:
            return names.issuperset(self._needed)
        return len(names) >= self.minimum

    def _keep_waiting(self, deadline: Deadline, missing: Collection[str], enough: bool) -> bool:
        times = (self.transport.moved_at(self.ids[name]) for name in missing if name in self.ids)
        working = self._all_connected(missing)
        return deadline.keep_waiting(missing, enough, max(times, default=0), working)

    def _all_connected(self, names: Collection[str]) -> bool:
        return True

    def _deadline(self, purpose: str) -> Deadline:
        remedy = f"The run needs {len(self._needed or ()) or self.minimum}. {self.silence_remedy}"
        patience = self.settings.node_timeout
        return Deadline(patience, max(self.settings.wait, patience), purpose, remedy)


class SimulatedNodes(NodeManager):
    """Every node is needed, since a simulated node fails only by a fault of the run's own."""

    remote = False
    joining_remedy = "Start the others."
    silence_remedy = "Check this machine's free memory."

    @property
    def minimum(self) -> int:
        return len(self.members)

    def online(self) -> dict[int, str]:
        return dict.fromkeys(self.grid.get_node_ids(), "")

    def refuse(self, node: int, fault: str) -> None:
        raise NodeFailure(f"{self.transport.names.get(node, 'A node')} {fault}") from None

    def _look_for_nodes(self) -> None:
        if len(self.present) < len(self.members):
            for name in sorted(self.members.keys() - self.present):
                self._ask_to_encode(self.ids[name])
