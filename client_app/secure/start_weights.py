"""Receives the layers in which a run's trained start differs from the node's encoder.

The node asks only for the layers that it lacks, and keeps them in its cache. So it gets them once,
a broken transfer goes on where it stopped, and the nodes of one machine share them.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from flwr.app import ConfigRecord, RecordDict

from absa_fl.core.environment import cache_folder
from absa_fl.federation.messages import Chunk, FileInfo, ModelOffer
from absa_fl.federation.records import LacksStart, ProtocolError
from absa_fl.federation.secure_messages import StartWeights
from client_app.model_transfer import holds, receive
from client_app.shard import NotEncoded

_WANTED = "start's files"  # The key, in the node's state, of the files that it has asked for.
_KEPT_SECONDS = 24 * 3600  # A new start removes those that have not been used for so long.


def changed_files(
    own_files: Iterable[tuple[str, bytes]], start: StartWeights, state: RecordDict
) -> Iterator[tuple[str, bytes]]:
    """Yield the start's files that differ from the node's, or raise `LacksStart` to get them."""
    own = {file: FileInfo.of(content) for file, content in own_files}
    if _sizes(own) != _sizes(start.files):
        raise ProtocolError("a start with other layers than this node's encoder")
    wanted = ModelOffer(files={f: info for f, info in start.files.items() if info != own[f]})
    with _folder_for(wanted) as folder:
        if not holds(folder, wanted):
            _make_room(folder)
            state[_WANTED] = ConfigRecord({"json": wanted.model_dump_json()})
            raise LacksStart
        for file in wanted.files:
            yield file, (folder / file).read_bytes()
        if wanted.files:
            os.utime(folder)  # It counts as used.


def receive_start(chunk: Chunk | None, content: bytes, state: RecordDict) -> Chunk | None:
    """Store a chunk of the files that the node has asked for, and return the next one it needs."""
    if _WANTED not in state:
        raise NotEncoded
    wanted = ModelOffer.model_validate_json(str(state.config_records[_WANTED]["json"]))
    with _folder_for(wanted) as folder:
        return receive(wanted.model_copy(update={"chunk": chunk}), content, folder)


@contextmanager
def _folder_for(wanted: ModelOffer) -> Iterator[Path]:
    """Yield the place of these files, while no other process may change it."""
    starts = cache_folder() / "received-starts"
    starts.mkdir(0o700, parents=True, exist_ok=True)  # An earlier model may be confidential.
    with FileLock(starts / "lock"):
        yield starts / hashlib.sha256(wanted.model_dump_json().encode()).hexdigest()[:16]


def _make_room(folder: Path) -> None:
    """Remove a damaged copy in `folder`, and the old starts beside it."""
    for other in filter(Path.is_dir, folder.parent.iterdir()):
        if other == folder or other.stat().st_mtime < time.time() - _KEPT_SECONDS:
            shutil.rmtree(other)


def _sizes(files: dict[str, FileInfo]) -> dict[str, int]:
    return {file: info.size for file, info in files.items()}
