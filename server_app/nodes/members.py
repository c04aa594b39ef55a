"""The nodes that a run began with, and nodes.json, by which it resumes while some are away."""

from pathlib import Path

from pydantic import BaseModel

from absa_fl.protocol.messages import Digest, NodeInfo, ShardSummary
from absa_fl.storage.versioned import read_json, write_json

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
