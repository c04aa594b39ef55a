"""The nodes that a run began with, and nodes.json, by which it resumes while some are away."""

from pathlib import Path

from pydantic import BaseModel

from absa_fl.protocol.messages import Digest, NodeInfo, ShardSummary
from absa_fl.storage.versioned import read_json, write_json

# Version 4 lacks an introduction's `privacy`, version 3 also its `marks`, and version 2 also its
# `texts`. Version 1 also lacks its floors, and `fingerprint`.
FORMAT_VERSION = 5


class Member(BaseModel):
    """A node of the run, as it first described itself."""

    introduction: NodeInfo
    summary: ShardSummary | None = None  # It is None until the node has encoded its data.
    # What it must send whenever it encodes again. That differs from the summary's only for a
    # secure node of a run that began under release 0.1.0, and is None until that node is back.
    fingerprint: Digest | None = None


class _Stored(BaseModel):
    nodes: dict[str, Member]


def save_members(members: dict[str, Member], file: Path) -> None:
    write_json(file, FORMAT_VERSION, _Stored(nodes=members))


def load_members(file: Path) -> dict[str, Member]:
    remedy = "Restore it from a copy, or start a new run in another folder."
    members = read_json(file, FORMAT_VERSION, _Stored, remedy).nodes
    for member in members.values():
        if member.summary and member.introduction.mode == "split":
            member.fingerprint = member.summary.fingerprint
    return members
