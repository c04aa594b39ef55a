"""Which nodes may take part in a secure run, and how few of them may be in a sum."""

from collections.abc import Iterable

from absa_fl.config.settings import MAX_SECURE_NODES
from absa_fl.federation.messages import NodeInfo
from absa_fl.privacy.options import MIN_PEERS, MIN_PRIVATE_PEERS
from server_app.nodes.members import NodeRules
from server_app.nodes.transport import InvalidReply, NodeFailure


class SecureRules(NodeRules):
    """A sum hides a node's part only among enough others, and each node says how many it wants.

    With an `epsilon`, every node must have one that is no higher.
    """

    def __init__(self, epsilon: float | None) -> None:
        super().__init__("secure")
        self._epsilon = epsilon

    def check_node(self, node: NodeInfo, starts_with: int) -> None:
        super().check_node(node, starts_with)
        if self._epsilon and not (node.privacy and node.privacy.epsilon <= self._epsilon):
            has = f"an epsilon of {node.privacy.epsilon:g}" if node.privacy else "no epsilon"
            raise InvalidReply(
                f"has {has}, and this run takes only nodes with one of at most {self._epsilon:g}. "
                f"Give the node --epsilon {self._epsilon:g}."
            )
        if node.min_peers >= starts_with:
            raise InvalidReply(
                f"joins only sums with {node.min_peers} other nodes, and this run may start with "
                f"{starts_with} in all. Raise the server's --nodes, or lower the node's "
                "--min-peers. With one other, a node needs its own --epsilon and no --min-peers."
            )

    def check_count(self, joined: int) -> None:
        peers = MIN_PRIVATE_PEERS if self._epsilon else MIN_PEERS
        if not peers < joined <= MAX_SECURE_NODES:
            raise NodeFailure(
                f"Secure mode takes {peers + 1} to {MAX_SECURE_NODES} nodes, and {joined} have "
                "joined. Change their number."
            )

    def fewest(self, nodes: Iterable[NodeInfo]) -> int:
        """Only a run that begins with two has sums of two, in which masks hide next to nothing."""
        wanted = [node.min_peers for node in nodes]
        return 1 + max(*wanted, min(MIN_PEERS, len(wanted) - 1))
