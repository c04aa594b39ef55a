"""Sends files to one node in chunks: a run's start, and its finished model."""

from collections.abc import Callable, Generator, Mapping
from typing import TypeVar

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.federation import records
from absa_fl.federation.messages import FileInfo, ModelNeed
from server_app.nodes.transport import InvalidReply, fields_of

_CHUNK_BYTES = 4 * 2**20

_Result = TypeVar("_Result")
# It yields the kind and the content of each message, and is sent the node's reply.
Dialogue = Generator[tuple[str, RecordDict], Message, _Result]


def send_files(
    kind: str,
    files: Mapping[str, FileInfo],
    read: Callable[[str, int, int], bytes],
    on_first_chunk: Callable[[], None],
) -> Dialogue[bool]:
    """Send each chunk that the node asks for, and return whether it has wanted any.

    `read` takes a file's name, an offset and the most bytes to return.
    """
    chunk, content, reached = None, b"", (-1, 0)
    while True:
        offer = {"files": files, "chunk": chunk and chunk.model_dump()}
        reply = yield kind, records.pack(offer, {"content": np.frombuffer(content, np.uint8)})
        if (chunk := fields_of(reply, ModelNeed).chunk) is None:
            return bool(content)
        if chunk.file not in files or not chunk.offset < files[chunk.file].size:
            raise InvalidReply("asked for something that is no part of the model.")
        if (position := ([*files].index(chunk.file), chunk.offset)) < reached:
            raise InvalidReply("asked again for a part that it had been sent.")
        if not content:
            on_first_chunk()
        content = read(chunk.file, chunk.offset, _CHUNK_BYTES)
        reached = position[0], chunk.offset + len(content)
