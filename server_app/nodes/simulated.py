"""The nodes of a simulation, which all run on this machine."""

from server_app.nodes.deadline import NodeFailure
from server_app.nodes.manager import NodeManager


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

    def refuse(self, node: int, what: str) -> None:
        raise NodeFailure(f"{self.transport.names.get(node, 'A node')} {what}") from None

    def _look_for_nodes(self) -> None:
        if len(self.present) < len(self.members):
            for name in sorted(self.members.keys() - self.present):
                self._ask_to_encode(self.ids[name])
