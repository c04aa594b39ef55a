"""Writes the finished model and the run's start as ordinary folders, from what a secure node holds.

That spares it two downloads. None of its texts has a part in this.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from flwr.app import ConfigRecord, Message, RecordDict

from absa_fl.config.manifest import CARD, HEAD, Manifest
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.files import sha256_of
from absa_fl.federation import records
from absa_fl.federation.secure_messages import FinishedModel, SmallFile
from absa_fl.runs.card import write_card
from client_app.config import NodeConfig
from client_app.mode import ASSEMBLED, HAS_START_MODEL, as_private_as_the_data, note_training_files
from client_app.model_transfer import start_model_for, writing_model
from client_app.node import Node
from client_app.secure.built_model import forget_model, model_of, weights_from


def assemble(node: Node, message: Message) -> RecordDict:
    """Put the finished model into the owner's folder, and its start where the verdict finds it."""
    finished, model = records.parse(FinishedModel, message.content), model_of(node)
    config = NodeConfig.read(node.context.node_config)
    weights = weights_from(records.unpack(message.content).arrays, node.state, model)
    if not config.out or ASSEMBLED in node.state:
        return records.pack()
    with as_private_as_the_data(config):
        if finished.start:
            shutil.rmtree(start := start_model_for(config.out), ignore_errors=True)
            with writing_model(start) as folder:
                _write(node, model.first_weights, finished.start, finished.files, folder)
                write_card(folder, None)
            node.state[HAS_START_MODEL] = ConfigRecord()
        with writing_model(config.out) as folder:
            _write(node, weights, finished.manifest, finished.files, folder)
    node.state[ASSEMBLED] = ConfigRecord({"graph": bool(finished.manifest.graph)})
    forget_model()  # The verdict needs its memory.
    note_training_files(node, Manifest.read(config.out).sha256[HEAD])
    events.log(f"The finished model is in {config.out.resolve()}")
    return records.pack()


def _write(
    node: Node, weights: Floats, manifest: Manifest, files: Mapping[SmallFile, bytes], folder: Path
) -> None:
    """Write the model with these shared `weights`. It gets its graph only if it is kept."""
    (model := model_of(node)).load(weights)
    model.write_weights(folder)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    written = sorted(file for file in folder.rglob("*") if file.is_file() and file.name != CARD)
    digests = {file.relative_to(folder).as_posix(): sha256_of(file) for file in written}
    manifest.model_copy(update={"graph": None, "sha256": digests}).write(folder)
