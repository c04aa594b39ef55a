"""The nodes of a deployed run, which may come and go."""

import time
from collections.abc import Collection, Sequence

from flwr.serverapp import Grid

from absa_fl.config.settings import FederationSettings, Settings
from absa_fl.core import events
from absa_fl.data.document import SPLITS
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import NodeInfo, Shutdown
from absa_fl.federation.records import Arrays
from absa_fl.runs.folder import RunFolder
from server_app.nodes.delivery import Delivery, deliver
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member, NodeRules, load_members, save_members
from server_app.nodes.transport import InvalidReply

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

    def finish(
        self, folder: RunFolder, settings: Settings, final_weights: Sequence[Arrays]
    ) -> None:
        self._finished = True
        deliver(self, Delivery(folder, settings, final_weights), self._receivers)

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
