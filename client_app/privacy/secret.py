"""The node's own secret, from which its label noise comes. Nobody else ever gets it."""

import hashlib
import secrets
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from absa_fl.errors import AbsaError
from absa_fl.protocol.messages import Digest
from absa_fl.runtime import events
from absa_fl.runtime.environment import state_folder
from absa_fl.storage.versioned import read_json, write_json
from client_app.config import NodeConfig

FORMAT_VERSION = 1
RECORD_VERSION = 1

_SPENDS_AGAIN = "a server that has seen your labels under both learns more of them"


class _Stored(BaseModel):
    secret: Digest


class _Record(BaseModel):
    """Says that labels have been randomised with a secret, so that its loss is noticed."""

    sha256: Digest  # Of the secret.


def secret_file(config: NodeConfig) -> Path:
    """Return the secret's place. It is not in the invitation, which the coordinator has seen."""
    return config.secret or state_folder() / "node-secret.json"


def secret_of(config: NodeConfig, invitation: Path | None = None) -> bytes:
    """Return the node's secret, which is made on first use.

    Once it has randomised labels, it is recorded in the state folder and in the `invitation`'s.
    While either record lasts, no other secret takes its place.
    """
    if (file := secret_file(config)).is_dir():
        raise AbsaError(f"{file} is a folder. Give --secret a file's name.")
    records = _records(file, invitation) if config.label_epsilon else []
    secret = _read(file) if file.exists() else None
    if others := [one for one in records if one.exists() and not _is_of(one, secret)]:
        raise AbsaError(
            f"This node has randomised its labels before, and {file} "
            f"{'holds another secret' if secret else 'is gone'}. Restore that secret, or name it "
            f"with --secret. To use a new one, remove {' and '.join(map(str, others))}; but "
            f"{_SPENDS_AGAIN}."
        )
    secret = secret or _make(file, warn=bool(config.label_epsilon))
    for record in (one for one in records if not one.exists()):
        with suppress(OSError):  # An invitation may be mounted read-only.
            write_json(record, RECORD_VERSION, _Record(sha256=hashlib.sha256(secret).hexdigest()))
    return secret


def _records(file: Path, invitation: Path | None) -> list[Path]:
    name = hashlib.sha256(bytes(file.absolute())).hexdigest()[:16]
    in_state = state_folder() / "secrets-used" / f"{name}.json"
    return [in_state, invitation / "secret-used.json"] if invitation else [in_state]


def _is_of(record: Path, secret: bytes | None) -> bool:
    stored = read_json(record, RECORD_VERSION, _Record, "Remove it, and it is written again.")
    return secret is not None and stored.sha256 == hashlib.sha256(secret).hexdigest()


def _make(file: Path, warn: bool) -> bytes:
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # Two nodes may start together, and must keep one secret.
        if not file.exists():
            write_json(file, FORMAT_VERSION, _Stored(secret=secrets.token_hex(32)), 0o600)
            if warn:
                events.warn(
                    f"A new secret has been made in {file}. If these labels were ever randomised "
                    f"with another, stop now and restore that one: {_SPENDS_AGAIN}."
                )
    return _read(file)


def _read(file: Path) -> bytes:
    remedy = f"Restore it from a copy. A new one can take its place, but {_SPENDS_AGAIN}."
    return bytes.fromhex(read_json(file, FORMAT_VERSION, _Stored, remedy).secret)
