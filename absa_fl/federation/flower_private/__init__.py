"""Every use of a name that Flower does not export. The tests of the engines guard them.

Those of the SuperLink, the SuperNode and each side of SecAgg+ have their own modules, as some are
slow to import.
"""

import logging
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import tomli_w
from flwr.app import Context, Message, RecordDict, UserConfig
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.serverapp import ServerApp
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from absa_fl.federation.secagg_masks import MaskGenerator

__all__ = ["Run"]

FLEET = "/v1/fleet/"
MAX_OBJECTS = 3  # Flower moves one of our messages as itself, its `RecordDict` and its record.
# Errors that Flower makes in the place of a reply that will not come.
LOST_CODES = {
    ErrorCode.MESSAGE_UNAVAILABLE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE,
    ErrorCode.NODE_UNAVAILABLE,
}
# The pyproject.toml of the Flower app. It must never change, because owners pin the hash of the
# bundle that holds it.
APP_PROJECT = b"""\
[project]
name = "absa-fl"
version = "1.0.0"
description = "Runs the installed absa-fl"
dependencies = []

[tool.flwr.app]
publisher = "absa-fl"

[tool.flwr.app.components]
serverapp = "server_app.app:app"
clientapp = "client_app.app:app"
"""


def begin_run(run_id: int, task_id: int = 1) -> Run:
    """Set the globals from which a `Message` takes its sender, as Flower's own runtimes do."""
    TaskIdentity.task_id = task_id
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    return Run.create_empty(run_id)


def transmit(message: Message) -> Message:
    """Return the message as its receiver would get it: with an id, serialised and parsed."""
    proto = message_to_proto(message)
    proto.metadata.message_id = uuid4().hex
    return message_from_proto(ProtoMessage.FromString(proto.SerializeToString()))


@contextmanager
def strong_masks(side: Any, draw: MaskGenerator) -> Iterator[None]:
    """Make one `side` of SecAgg+ draw our masks. Flower has no argument for its generator."""
    original, side.pseudo_rand_gen = side.pseudo_rand_gen, draw
    try:
        yield
    finally:
        side.pseudo_rand_gen = original


@contextmanager
def quiet() -> Iterator[None]:
    """Switch off Flower's log, which has lines for every round, while the block runs."""
    logger = logging.getLogger("flwr")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def run_simulation(server: ServerApp, client: ClientApp, nodes: int, config: UserConfig) -> None:
    """Do what `flwr run` does, without a SuperLink.

    The public `run_simulation` is deprecated, and passes no run config.
    """
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    # Flower reads the nodes' run config from an app folder.
    project = tomllib.loads(APP_PROJECT.decode())
    project["tool"]["flwr"]["app"]["config"] = config
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pyproject.toml").write_text(tomli_w.dumps(project), encoding="utf-8")
        _run_simulation(
            num_supernodes=nodes,
            exit_event=EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
            server_app=server,
            client_app=client,
            server_app_context=Context(0, SUPERLINK_NODE_ID, {}, RecordDict(), config),
            backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
            app_dir=folder,
            is_app=True,
        )
