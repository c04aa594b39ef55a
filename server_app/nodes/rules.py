"""A mode's conditions on its nodes."""

from collections.abc import Iterable

from absa_fl.privacy.options import ModeName
from absa_fl.protocol.messages import NodeInfo
from server_app.nodes.validation import InvalidReply


class NodeRules:
    """The rules of a mode that can train with any number of nodes. Secure mode adds more."""

    def __init__(self, mode: ModeName) -> None:
        self._mode = mode

    def check_node(self, node: NodeInfo, starts_with: int) -> None:
        """Raise `InvalidReply` unless the node can join a run that `starts_with` so many nodes."""
        if node.mode != self._mode:
            raise InvalidReply(
                f"has agreed to {node.mode} mode only, and this run is in {self._mode} mode. Give "
                "the server and the node the same --mode. Both are secure unless they name split."
            )

    def check_count(self, joined: int) -> None:
        """Raise `NodeFailure` unless a run can begin with so many nodes."""

    def fewest(self, nodes: Iterable[NodeInfo]) -> int:
        """Return the fewest nodes that every one of these will go on with."""
        return 1
