"""The end of a deployed run: the model for each node that wants it, and then a `Shutdown`."""

import time
from collections.abc import Generator

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.config.manifest import MANIFEST, Manifest, card_files
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import FileInfo, ModelNeed
from absa_fl.report import verdicts
from absa_fl.report.tables import points
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import Metrics
from absa_fl.runtime import events
from absa_fl.storage.files import sha256_of
from absa_fl.tasks.metrics import ExtractionScores
from server_app.nodes.deadline import listed
from server_app.nodes.manager import NodeManager
from server_app.nodes.transport import sleep_briefly
from server_app.nodes.validation import InvalidReply, fields_of

_CHUNK_BYTES = 4 * 2**20

# It yields the kind and the content of each message, and is sent the node's reply.
Transfer = Generator[tuple[str, RecordDict], Message, None]


def distribute_model(manager: NodeManager, folder: RunFolder, receivers: set[str]) -> None:
    """Offer the model to every node, each at its own pace. A failure here costs the run nothing."""
    transport, settings = manager.transport, manager.settings
    metrics = Metrics.read(folder.metrics)
    nodes = metrics.nodes.keys() | receivers
    unlisted = [*card_files(folder.model), folder.model / MANIFEST]
    digests = Manifest.read(folder.model).sha256 | {one.name: sha256_of(one) for one in unlisted}
    files = {
        name: FileInfo((folder.model / name).stat().st_size, digests[name]) for name in digests
    }
    # Nodes that have just been left out are not waited for a second time.
    expected = manager.present | receivers if manager.present else nodes
    deadlines = dict.fromkeys(expected, time.monotonic() + settings.node_timeout)
    transfers: dict[int, Transfer] = {}
    told: set[str] = set()
    events.info(f"\nTelling the nodes, and waiting up to {settings.node_timeout:g} s for each.")
    while any(deadline > time.monotonic() for deadline in deadlines.values()):
        for node, name in manager.online().items():
            if name in nodes and node not in transfers:
                transfers[node] = _transfer(name, _last_words(name, metrics), folder, files)
                transport.ask(node, *next(transfers[node]))
                deadlines[name] = time.monotonic() + settings.node_timeout
        for node, _, reply in transport.collect():
            name = transport.names[node]
            if node in transfers and name in deadlines:
                try:
                    transport.ask(node, *transfers[node].send(reply))
                    deadlines[name] = time.monotonic() + settings.node_timeout
                except StopIteration:
                    told.add(name)
                    del deadlines[name]
        for node in transfers:
            if (name := transport.names[node]) in deadlines:
                moving = transport.moved_at(node) + settings.node_timeout
                deadlines[name] = max(deadlines[name], moving)
        sleep_briefly()
    if untold := nodes - told:
        events.warn(
            f"{listed(untold)} did not hear of the end, and may lack the model. "
            "The same command with --resume offers it again."
        )


def _last_words(name: str, metrics: Metrics) -> str:
    """Tell an owner their own results, and nobody else's. A node's data set has its name."""
    said = ["The run has finished."]
    if (result := metrics.datasets.get(name)) and (test := result.test):
        said.append(
            f"On this node's test data, macro-F1 is {points(test.macro_f1)} and accuracy "
            f"{points(test.accuracy)}, on {test.rows:,} rows."
        )
        if isinstance(test, ExtractionScores) and test.pairs:
            said.append(f"Pair F1 is {points(test.pairs.f1)}.")
        if alone := verdicts.against_alone(result):
            said.append(verdicts.sentence(alone, "training alone"))
        if result.earlier:
            baseline = "the earlier model" if metrics.settings.start_from else "the public start"
            said.append(verdicts.sentence(result.earlier.comparison, baseline))
    return " ".join(said)


def _transfer(name: str, text: str, folder: RunFolder, files: dict[str, FileInfo]) -> Transfer:
    try:
        yield from _offer(name, folder, files)
    except InvalidReply as error:
        events.warn(f"{name} did not get the model: it {error}")
    yield kinds.SHUTDOWN, records.pack({"finished": True, "text": text})


def _offer(name: str, folder: RunFolder, files: dict[str, FileInfo]) -> Transfer:
    chunk, content, reached = None, b"", (-1, 0)
    while True:
        offer = {"files": files, "chunk": chunk and chunk.model_dump()}
        arrays = {"content": np.frombuffer(content, np.uint8)}
        reply = yield kinds.MODEL, records.pack(offer, arrays)
        if (chunk := fields_of(reply, ModelNeed).chunk) is None:
            break
        if chunk.file not in files or not chunk.offset < files[chunk.file].size:
            raise InvalidReply("asked for something that is no part of the model.")
        if (position := ([*files].index(chunk.file), chunk.offset)) < reached:
            raise InvalidReply("asked again for a part that it had been sent.")
        if not content:
            events.log(f"Sending the model to {name}.")
        with (folder.model / chunk.file).open("rb") as file:
            file.seek(chunk.offset)
            content = file.read(_CHUNK_BYTES)
        reached = position[0], chunk.offset + len(content)
    if content:
        events.log(f"{name} has the model.")
