"""The nodes that a run began with, the rules for joining them, and their file, nodes.json.

With that file, a deployed run can resume while some of its nodes are away.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from absa_fl.core.versioned import read_json, write_json
from absa_fl.federation.messages import NodeInfo, ShardSummary
from absa_fl.privacy.options import ModeName
from server_app.nodes.transport import InvalidReply

FORMAT_VERSION = 7


class Member(BaseModel):
    """A node of the run, as it first described itself."""

    introduction: NodeInfo
    summary: ShardSummary | None = None  # It is None until the node has encoded its data.
    # Whether the summary is from an earlier reading of its files, which today's may replace.
    may_differ: bool = False


class _Stored(BaseModel):
    nodes: dict[str, Member]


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


def save_members(members: dict[str, Member], file: Path) -> None:
    write_json(file, FORMAT_VERSION, _Stored(nodes=members))


def load_members(file: Path) -> dict[str, Member]:
    remedy = "Restore it from a copy, or start a new run in another folder."
    return read_json(file, FORMAT_VERSION, _Stored, remedy, _migrate).nodes


def _migrate(stored: dict[str, Any], version: int) -> None:
    for member in stored["nodes"].values():
        introduction = member["introduction"]
        # Before version 7, some files were read, divided or digested otherwise. The summary of a
        # node with an epsilon does not depend on its files.
        member["may_differ"] = not introduction.get("privacy")
        if version < 3:  # Nodes did not describe their texts, and models answered every question.
            introduction["texts"] = {"absent_aspects": True, "whole_reviews": True}
