"""The nodes that a run began with, and nodes.json, by which it resumes while some are away."""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from absa_fl.core.versioned import read_json, write_json
from absa_fl.federation.messages import Digest, NodeInfo, ShardSummary
from absa_fl.privacy.options import ModeName
from server_app.nodes.transport import InvalidReply

# MERGED server_app.nodes.members:
# (the docstring above is this part's)

# Version 5 lacks `may_differ`. Version 4 also lacks an introduction's `privacy`, version 3 its
# `marks`, version 2 its `texts`, and version 1 its floors, and `fingerprint`.
FORMAT_VERSION = 6


class Member(BaseModel):
    """A node of the run, as it first described itself."""

    introduction: NodeInfo
    summary: ShardSummary | None = None  # It is None until the node has encoded its data.
    # What it must send whenever it encodes again. That differs from the summary's only for a
    # secure node of a run that began under release 0.1.0, and is None until that node is back.
    fingerprint: Digest | None = None
    # It has last encoded its data under a release that read some files otherwise.
    may_differ: bool = False


class _Stored(BaseModel):
    version: int = FORMAT_VERSION
    nodes: dict[str, Member]


def save_members(members: dict[str, Member], file: Path) -> None:
    write_json(file, FORMAT_VERSION, _Stored(nodes=members))


def load_members(file: Path) -> dict[str, Member]:
    remedy = "Restore it from a copy, or start a new run in another folder."
    stored = read_json(file, FORMAT_VERSION, _Stored, remedy)
    for member in stored.nodes.values():
        member.may_differ |= stored.version < 6 and not member.introduction.privacy
        if member.summary and member.introduction.mode == "split":
            member.fingerprint = member.summary.fingerprint
    return stored.nodes


# MERGED server_app.nodes.rules:
# A mode's conditions on its nodes.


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
