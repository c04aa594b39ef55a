"""Receives the files of a run's start that the node lacks.

It keeps each in its cache, under its checksum. So it gets a file once, even for several starts, a
broken transfer goes on where it stopped, and the nodes of one machine share them.
"""

import os
import shutil
from collections.abc import Iterator, Mapping

from flwr.app import ConfigRecord, RecordDict

from absa_fl.federation.messages import Chunk, FileInfo, ModelOffer
from absa_fl.federation.records import LacksStart
from client_app.model_transfer import holds, receive, received_starts, remove_unused_starts
from client_app.shard import NotEncoded

_WANTED = "start's files"  # The key, in the node's state, of the files that it still needs.


def received_files(files: Mapping[str, FileInfo], state: RecordDict) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each of the `files`, or raise `LacksStart` to get them."""
    with received_starts() as cache:
        lacking = {}
        for name, info in files.items():
            if holds(folder := cache / _key(name, info), ModelOffer(files={name: info})):
                os.utime(folder)  # It counts as used.
            else:
                shutil.rmtree(folder, ignore_errors=True)  # It may be damaged.
                lacking[name] = info
        if lacking:
            remove_unused_starts(cache)
            state[_WANTED] = ConfigRecord({"json": ModelOffer(files=lacking).model_dump_json()})
            raise LacksStart
        for name, info in files.items():
            yield name, (cache / _key(name, info) / name).read_bytes()


def receive_start(chunk: Chunk | None, content: bytes, state: RecordDict) -> Chunk | None:
    """Store a chunk of the files that the node has asked for, and return the next one it needs."""
    if _WANTED not in state:
        raise NotEncoded
    wanted = ModelOffer.model_validate_json(str(state.config_records[_WANTED]["json"]))
    with received_starts() as cache:
        for name, info in [*wanted.files.items()]:
            offer = ModelOffer(files={name: info}, chunk=chunk)
            if needed := receive(offer, content, cache / _key(name, info)):
                return needed
            del wanted.files[name]
            state[_WANTED] = ConfigRecord({"json": wanted.model_dump_json()})
    return None


def _key(name: str, info: FileInfo) -> str:
    return f"{info.sha256[:16]}-{name}"
