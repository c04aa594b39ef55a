"""Gives each node of a deployed run the finished model, and the start to compare it with.

A secure node holds the start and the shared weights, and puts both models together itself. Any
other gets their files. Every owner gets both, so that the server cannot tell which one is kept.
"""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import get_args

from rich.filesize import decimal

from absa_fl.config.manifest import MANIFEST, Manifest, card_files, model_folder
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.files import sha256_of
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import FileInfo
from absa_fl.federation.records import Arrays
from absa_fl.federation.secure_messages import FinishedModel, SmallFile
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.report import write_results
from absa_fl.runs.tables import scores_sentence, verdict_sentence
from server_app.nodes.manager import NodeManager
from server_app.nodes.transfer import Dialogue, send_files
from server_app.nodes.transport import InvalidReply, listed, sleep_briefly


class Delivery:
    """A finished run's model and its start, in each form that a node may need."""

    def __init__(
        self, folder: RunFolder, settings: Settings, final_weights: Sequence[Arrays]
    ) -> None:
        self.folder, self.metrics = folder, Metrics.read(folder.metrics)
        self._manifest, self._final_weights = Manifest.read(folder.model), final_weights
        self._start = self._start_manifest = None
        start = model_folder(settings.model.start_from or folder.start_model)
        # A user may have removed an earlier model, or put another in its place, since the run.
        if (start / MANIFEST).is_file():
            earlier = Manifest.read(start)
            has_heads = earlier.extraction or not self._manifest.extraction
            if has_heads and earlier.lineage == self._manifest.lineage[:-1]:
                self._start, self._start_manifest = start, earlier
        self._listings: dict[Path, dict[str, FileInfo]] = {}

    def to(self, name: str) -> Dialogue[None]:
        """Give one node the model, and then end its run."""
        is_owner = name in self.metrics.nodes
        try:
            if is_owner and (yield from self._assembling()):
                events.log(f"{name} has the model.")
            else:
                yield from self._files(name, is_owner)
        except InvalidReply as error:
            events.warn(f"{name} did not get the model: it {error}")
        text = _final_message(name, self.metrics)
        yield kinds.SHUTDOWN, records.pack({"finished": True, "text": text})

    def _assembling(self) -> Dialogue[bool]:
        """Return whether the node has put the model together. One that has restarted cannot."""
        for weights in self._final_weights:
            reply = yield kinds.ASSEMBLE, records.pack(self._description, weights)
            if reply.has_content() or reply.error.code != kinds.OUT_OF_STEP:
                return reply.has_content()
        return False

    def _files(self, name: str, is_owner: bool) -> Dialogue[None]:
        announce = partial(events.log, f"Sending the model to {name}.")
        if (yield from self._send(kinds.MODEL, self.folder.model, announce)):
            events.log(f"{name} has the model.")
        earlier, task = self._start_manifest, bool(self._manifest.extraction)
        if is_owner and self._start and earlier and bool(earlier.extraction) == task:
            announce = partial(events.log, f"Sending the run's start to {name}, for its verdict.")
            try:
                yield from self._send(kinds.START_MODEL, self._start, announce)
            except (InvalidReply, OSError):
                events.warn(f"{name} did not get the run's start, and so gets no verdict.")

    def _send(self, kind: str, model: Path, announce: partial[None]) -> Dialogue[bool]:
        def read(file: str, offset: int, size: int) -> bytes:
            with (model / file).open("rb") as opened:
                opened.seek(offset)
                return opened.read(size)

        if model not in self._listings:
            self._listings[model] = _listing(model)
        return send_files(kind, self._listings[model], read, announce)

    @cached_property
    def _description(self) -> dict[str, object]:
        files = {name: self.folder.model / name for name in get_args(SmallFile)}
        return FinishedModel(
            manifest=self._manifest,
            start=self._start_manifest and _at_step_0(self._start_manifest, self._manifest),
            files={name: file.read_bytes() for name, file in files.items() if file.is_file()},
        ).model_dump(mode="json")


def deliver(manager: NodeManager, delivery: Delivery, receivers: set[str]) -> None:
    """Offer the model to every node, each at its own pace. A failure here costs the run nothing."""
    transport, settings, metrics = manager.transport, manager.settings, delivery.metrics
    nodes, before = metrics.nodes.keys() | receivers, transport.traffic.model_copy(deep=True)
    # Nodes that have just been left out are not waited for a second time.
    expected = manager.present | receivers if manager.present else nodes
    deadlines = dict.fromkeys(expected, time.monotonic() + settings.node_timeout)
    transfers: dict[int, Dialogue[None]] = {}
    informed: set[str] = set()
    events.info(f"\nTelling the nodes, and waiting up to {settings.node_timeout:g} s for each.")
    while any(deadline > time.monotonic() for deadline in deadlines.values()):
        for node, name in manager.online().items():
            if name in nodes and node not in transfers:
                transfers[node] = delivery.to(name)
                transport.ask(node, *next(transfers[node]))
                deadlines[name] = time.monotonic() + settings.node_timeout
        for node, _, reply in transport.collect():
            name = transport.names[node]
            if node in transfers and name in deadlines:
                try:
                    transport.ask(node, *transfers[node].send(reply))
                    deadlines[name] = time.monotonic() + settings.node_timeout
                except StopIteration:
                    informed.add(name)
                    del deadlines[name]
        for node in transfers:
            if (name := transport.names[node]) in deadlines:
                moving = transport.moved_at(node) + settings.node_timeout
                deadlines[name] = max(deadlines[name], moving)
        sleep_briefly()
    if uninformed := nodes - informed:
        events.warn(
            f"{listed(uninformed)} did not hear of the end, and may lack the model. "
            "The same command with --resume offers it again."
        )
    for name, result in metrics.nodes.items():
        result.bytes_received += transport.traffic.to_node[name] - before.to_node[name]
        result.bytes_sent += transport.traffic.from_node[name] - before.from_node[name]
    write_results(delivery.folder, metrics)
    most = max(node.bytes_sent + node.bytes_received for node in metrics.nodes.values())
    events.info(f"Traffic  Up to {decimal(most)} for each site, with the start and the model.")


def _at_step_0(start: Manifest, finished: Manifest) -> Manifest:
    """Describe the start as the run took it: with its own history, in the run's architecture."""
    keys = "preset", "pooling", "aspect_segment", "max_length", "memory", "polarities"
    changes = {key: getattr(finished, key) for key in keys}
    if not finished.extraction:
        changes["extraction"] = None
    if (start.pooling, start.memory) != (finished.pooling, finished.memory):
        changes["temperature"] = 1  # It was fitted to other logits.
    return start.model_copy(update=changes)


def _listing(model: Path) -> dict[str, FileInfo]:
    unlisted = [*card_files(model), model / MANIFEST]
    digests = Manifest.read(model).sha256 | {file.name: sha256_of(file) for file in unlisted}
    return {name: FileInfo((model / name).stat().st_size, digests[name]) for name in digests}


def _final_message(name: str, metrics: Metrics) -> str:
    """Tell an owner their own results, and nobody else's. A node's data set has its name."""
    sentences = ["The run has finished."]
    if (result := metrics.datasets.get(name)) and (test := result.test):
        sentences.append(scores_sentence(test, "this node's test data"))
        if result.alone:
            sentences.append(verdict_sentence(result.alone.comparison, "training alone"))
        if result.earlier:
            baseline = "the earlier model" if metrics.settings.start_from else "the start"
            sentences.append(verdict_sentence(result.earlier.comparison, baseline))
    return " ".join(sentences)
