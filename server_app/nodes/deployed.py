"""The nodes of a deployed run, which may come and go, and the delivery of the model to them."""

import time
from collections.abc import Collection, Sequence
from functools import partial

from flwr.serverapp import Grid

from absa_fl.config.manifest import MANIFEST, Manifest, card_files
from absa_fl.config.settings import FederationSettings
from absa_fl.core import events
from absa_fl.core.files import sha256_of
from absa_fl.data.document import SPLITS
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import FileInfo, NodeInfo, Shutdown
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.tables import scores_sentence, verdict_sentence
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member, NodeRules, load_members, save_members
from server_app.nodes.transfer import Dialogue, send_files
from server_app.nodes.transport import InvalidReply, listed, sleep_briefly

_LOOK_SECONDS = 0.5  # Between two checks for nodes that have connected.


class DeployedNodes(NodeManager):
    """Nodes that were `invited` by name. The run goes on without some, and takes them back.

    The `receivers` bring no data. They hear nothing until the model is finished.
    """

    remote = True
    joining_remedy = "Start them, raise --wait, or train with fewer by --nodes N."
    silence_remedy = "Check that the nodes are running and can reach this server."

    def __init__(
        self,
        grid: Grid,
        settings: FederationSettings,
        rules: NodeRules,
        invited: Sequence[str],
        command: str,
        receivers: Collection[str] = (),
    ) -> None:
        super().__init__(grid, settings, rules)
        self.invited, self.command = invited, command
        self._receivers, self._finished = set(receivers), False
        self._evicted: dict[int, str] = {}  # Each with its `connected_at` of that time.
        self._connected: set[str] = set()  # As of the last call of `online`.
        self._look_at = 0.0

    @property
    def minimum(self) -> int:
        """That is `--nodes` until every member has encoded its data, and `--min-nodes` after."""
        if all(member.summary for member in self.members.values()):
            return self.min_nodes
        return max(self.settings.nodes, self.fewest)

    @property
    def min_nodes(self) -> int:
        members = len(self.members)
        return max(min(self.settings.min_nodes or (members + 1) // 2, members), self.fewest)

    def online(self) -> dict[int, str]:
        names = {}
        for node in self.grid.get_nodes():
            self.connected_at[node.node_id] = node.last_activated_at
            waits = node.name in self._receivers and not self._finished
            if not waits and self._evicted.get(node.node_id) != node.last_activated_at:
                names[node.node_id] = node.name
                self.set_address(node.node_id, node.name)
        self._connected = set(names.values())
        return names

    def refuse(self, node: int, fault: str) -> None:
        """Evict the node and tell it why. It is ignored until it connects again."""
        text = f"{self.transport.names[node]} {fault}"
        events.warn(f"{text} It is left out.")
        self._evicted[node] = self.connected_at.get(node, "")
        shutdown = Shutdown(finished=False, text=text)
        self.transport.ask(node, kinds.SHUTDOWN, records.pack(shutdown.model_dump()))

    def check_identity(self, info: NodeInfo, name: str) -> None:
        claims = info.name, [*info.datasets], [*info.skipped], info.source, info.federation_size
        if claims != (name, [name], [name], "own", None):
            raise InvalidReply("did not introduce itself as the node of its invitation.")
        if not info.privacy and not all(map(info.count, SPLITS)):
            raise InvalidReply("has no example in one of its splits.")

    def stored_members(self, folder: RunFolder, resume: bool) -> dict[str, Member] | None:
        return load_members(folder.nodes) if resume and folder.should_hold(folder.nodes) else None

    def store_members(self, folder: RunFolder) -> None:
        save_members(self.members, folder.nodes)

    def finish(self, folder: RunFolder) -> None:
        self._finished = True
        _distribute_model(self, folder, self._receivers)

    def _all_connected(self, names: Collection[str]) -> bool:
        return self._connected.issuperset(names)

    def _look_for_nodes(self) -> None:
        if time.monotonic() <= self._look_at:
            return
        self._look_at = time.monotonic() + _LOOK_SECONDS
        for node, name in self.online().items():
            if name not in self.members:
                self.refuse(node, "joined after this run began, and has to wait for the next.")
            elif name not in self.present:
                self._ask_to_encode(node)


def _distribute_model(manager: NodeManager, folder: RunFolder, receivers: set[str]) -> None:
    """Offer the model to every node, each at its own pace. A failure here costs the run nothing."""
    transport, settings = manager.transport, manager.settings
    metrics = Metrics.read(folder.metrics)
    nodes = metrics.nodes.keys() | receivers
    unlisted = [*card_files(folder.model), folder.model / MANIFEST]
    digests = Manifest.read(folder.model).sha256 | {file.name: sha256_of(file) for file in unlisted}
    files = {
        name: FileInfo((folder.model / name).stat().st_size, digests[name]) for name in digests
    }
    # Nodes that have just been left out are not waited for a second time.
    expected = manager.present | receivers if manager.present else nodes
    deadlines = dict.fromkeys(expected, time.monotonic() + settings.node_timeout)
    transfers: dict[int, Dialogue[None]] = {}
    informed: set[str] = set()
    events.info(f"\nTelling the nodes, and waiting up to {settings.node_timeout:g} s for each.")
    while any(deadline > time.monotonic() for deadline in deadlines.values()):
        for node, name in manager.online().items():
            if name in nodes and node not in transfers:
                transfers[node] = _transfer(name, _final_message(name, metrics), folder, files)
                transport.ask(node, *next(transfers[node]))
                deadlines[name] = time.monotonic() + settings.node_timeout
        for node, _, reply in transport.collect():
            name = transport.names[node]
            if node in transfers and name in deadlines:
                try:
                    transport.ask(node, *transfers[node].send(reply))
                    deadlines[name] = time.monotonic() + settings.node_timeout
                except StopIteration:
                    informed.add(name)
                    del deadlines[name]
        for node in transfers:
            if (name := transport.names[node]) in deadlines:
                moving = transport.moved_at(node) + settings.node_timeout
                deadlines[name] = max(deadlines[name], moving)
        sleep_briefly()
    if uninformed := nodes - informed:
        events.warn(
            f"{listed(uninformed)} did not hear of the end, and may lack the model. "
            "The same command with --resume offers it again."
        )


def _final_message(name: str, metrics: Metrics) -> str:
    """Tell an owner their own results, and nobody else's. A node's data set has its name."""
    sentences = ["The run has finished."]
    if (result := metrics.datasets.get(name)) and (test := result.test):
        sentences.append(scores_sentence(test, "this node's test data"))
        if result.alone:
            sentences.append(verdict_sentence(result.alone.comparison, "training alone"))
        if result.earlier:
            baseline = "the earlier model" if metrics.settings.start_from else "the start"
            sentences.append(verdict_sentence(result.earlier.comparison, baseline))
    return " ".join(sentences)


def _transfer(
    name: str, text: str, folder: RunFolder, files: dict[str, FileInfo]
) -> Dialogue[None]:
    """Offer the model to one node, and then end its run with this `text`."""
    try:
        yield from _offer(name, folder, files)
    except InvalidReply as error:
        events.warn(f"{name} did not get the model: it {error}")
    yield kinds.SHUTDOWN, records.pack({"finished": True, "text": text})


def _offer(name: str, folder: RunFolder, files: dict[str, FileInfo]) -> Dialogue[None]:
    def read(file: str, offset: int, size: int) -> bytes:
        with (folder.model / file).open("rb") as opened:
            opened.seek(offset)
            return opened.read(size)

    announce = partial(events.log, f"Sending the model to {name}.")
    if (yield from send_files(kinds.MODEL, files, read, announce)):
        events.log(f"{name} has the model.")
