"""The node's own secret, from which its label noise comes. Nobody else ever gets it."""

import secrets
from pathlib import Path

from filelock import FileLock
from flwr.app import Context
from pydantic import BaseModel

from absa_fl.environment import state_folder
from absa_fl.errors import AbsaError
from absa_fl.protocol import Digest
from absa_fl.settings import from_run_config
from absa_fl.versioned import read_json, write_json
from client_app.config import NodeConfig, is_simulated

FORMAT_VERSION = 1


class _Stored(BaseModel):
    secret: Digest


def secret_file(config: NodeConfig) -> Path:
    """Not in the invitation, which the coordinator has seen."""
    return config.secret or state_folder() / "node-secret.json"


def secret_of(context: Context) -> bytes:
    """A simulated node's follows from the run's seed, so that a simulation can be repeated."""
    if is_simulated(context.node_config):
        return f"seed {from_run_config(context.run_config).seed}".encode()
    file = secret_file(NodeConfig.read(context.node_config))
    if file.is_dir():
        raise AbsaError(f"{file} is a folder. Give --secret a file's name.")
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{file}.lock"):  # Two nodes may start together, and must keep one secret.
            if not file.exists():
                write_json(file, FORMAT_VERSION, _Stored(secret=secrets.token_hex(32)), 0o600)
    remedy = (
        "Restore it from a copy. Removing it makes a new one, and a server that has seen your "
        "labels under both learns more of them."
    )
    return bytes.fromhex(read_json(file, FORMAT_VERSION, _Stored, remedy).secret)
