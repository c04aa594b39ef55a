"""The end of a deployed run: the model for each node that wants it, and a farewell."""

import time
from collections.abc import Generator
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.config.manifest import MANIFEST, Manifest
from absa_fl.config.settings import Settings
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import ModelNeed
from absa_fl.report.tables import points
from absa_fl.runs.folder import RunFolder
from absa_fl.storage.files import sha256_of
from absa_fl.terminal import console
from server_app.nodes.deadline import listed
from server_app.nodes.manager import NodeManager
from server_app.nodes.transport import rest
from server_app.nodes.validation import InvalidReply, fields_of

_PIECE_BYTES = 4 * 2**20

Transfer = Generator[
    tuple[str, RecordDict], Message, None
]  # Yields a message, and is sent the reply.


def distribute_model(attendance: NodeManager, settings: Settings, folder: RunFolder) -> None:
    """Each node goes at its own pace. One that fails here costs the finished run nothing."""
    transport, nodes = attendance.transport, folder.read_metrics()["nodes"]
    digests = Manifest.read(folder.model).sha256 | {MANIFEST: sha256_of(folder.model / MANIFEST)}
    files = {name: ((folder.model / name).stat().st_size, digests[name]) for name in digests}
    # Nodes that have just been left out are not waited for a second time.
    expected = attendance.present or nodes.keys()
    deadlines = dict.fromkeys(expected, time.monotonic() + settings.node_timeout)
    talks: dict[int, Transfer] = {}
    told: set[str] = set()
    console.say(f"\nTelling the nodes, and waiting up to {settings.node_timeout:g} s for each.")
    while any(deadline > time.monotonic() for deadline in deadlines.values()):
        for node, name in attendance.online().items():
            if name in nodes and node not in talks:
                talks[node] = _talk(name, nodes[name], folder, files)
                transport.ask(node, *next(talks[node]))
                deadlines[name] = time.monotonic() + settings.node_timeout
        for node, _, reply in transport.collect():
            name = transport.names[node]
            if node in talks and name in deadlines:
                try:
                    transport.ask(node, *talks[node].send(reply))
                    deadlines[name] = time.monotonic() + settings.node_timeout
                except StopIteration:
                    told.add(name)
                    del deadlines[name]
        for node in talks:
            if (name := transport.names[node]) in deadlines:
                moving = transport.moved_at(node) + settings.node_timeout
                deadlines[name] = max(deadlines[name], moving)
        rest()
    if untold := nodes.keys() - told:
        console.warn(
            f"{listed(untold)} did not hear of the end, and may lack the model. "
            "The same command with --resume offers it again."
        )


def _talk(name: str, results: dict[str, Any], folder: RunFolder, files: dict[str, Any]) -> Transfer:
    text = "The run has finished."
    if test := results["test"]:
        text += (
            f" On this node's test data, macro-F1 is {points(test['macro_f1'])} and accuracy "
            f"{points(test['accuracy'])}."
        )
    try:
        yield from _offer(name, folder, files)
    except InvalidReply as error:
        console.warn(f"{name} did not get the model: it {error}")
    yield kinds.SHUTDOWN, records.pack({"finished": True, "text": text})


def _offer(name: str, folder: RunFolder, files: dict[str, Any]) -> Transfer:
    piece, content, reached = None, b"", (-1, 0)
    while True:
        offer = {"files": files, "piece": piece and piece.model_dump()}
        arrays = {"content": np.frombuffer(content, np.uint8)}
        reply = yield kinds.MODEL, records.pack(offer, arrays)
        if (piece := fields_of(reply, ModelNeed).piece) is None:
            break
        if piece.file not in files or not piece.offset < files[piece.file][0]:
            raise InvalidReply("asked for something that is no part of the model.")
        if (position := ([*files].index(piece.file), piece.offset)) < reached:
            raise InvalidReply("asked again for a part that it had been sent.")
        if not content:
            console.log(f"Sending the model to {name}.")
        with (folder.model / piece.file).open("rb") as file:
            file.seek(piece.offset)
            content = file.read(_PIECE_BYTES)
        reached = position[0], piece.offset + len(content)
    if content:
        console.log(f"{name} has the model.")
