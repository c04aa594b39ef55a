"""The nodes that a run began with, and nodes.json, by which it resumes while some are away."""

from pathlib import Path

from pydantic import BaseModel

from absa_fl.protocol import Introduction, ShardSummary
from absa_fl.versioned import read_json, write_json

FORMAT_VERSION = 1


class Member(BaseModel):
    introduction: Introduction
    summary: ShardSummary | None = None  # Until it has encoded its shard.


class _Stored(BaseModel):
    nodes: dict[str, Member]


def save_members(members: dict[str, Member], file: Path) -> None:
    write_json(file, FORMAT_VERSION, _Stored(nodes=members))


def load_members(file: Path) -> dict[str, Member]:
    remedy = "Restore it from a copy, or start again with --overwrite."
    return read_json(file, FORMAT_VERSION, _Stored, remedy).nodes
