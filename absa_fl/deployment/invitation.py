"""The folder that a coordinator hands to a data owner.

invitation.json   the format's version, the node's name and public key, and the server's address
ca.pem            the authority that vouches for the server
node.key          the node's private key, unless its owner has made their own

A node that randomises its labels adds secret-used.json (see client_app/protection.py).
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from pydantic import BaseModel

from absa_fl.core import events
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.deployment.certificates import pem_of, read_certificate
from absa_fl.federation import keys

INVITATION_FILE = "invitation.json"

_FORMAT_VERSION = 2
_AUTHORITY, _KEY = "ca.pem", "node.key"


@dataclass(frozen=True)
class Invitation:
    """An invitation as a node has read and checked it."""

    name: str
    address: Address
    authority: x509.Certificate
    key: keys.PrivateKey
    folder: Path
    key_file: Path
    receive_only: bool  # It only informs the owner. The server goes by its own list.

    @classmethod
    def read(cls, path: Path, own_key: Path | None = None) -> Self:
        """Read the invitation's folder. `own_key` is the key's file, if the owner has made it."""
        folder = path.parent if path.name == INVITATION_FILE else path
        file = folder / INVITATION_FILE
        remedy = "Name the whole folder invitations/NAME, as the coordinator sent it."
        stored = read_json(file, _FORMAT_VERSION, _Stored, remedy, _migrate)
        key_file = own_key or folder / _KEY
        if not own_key and not key_file.exists():
            raise AbsaError(f"{folder} holds no key. Name the one that you made with --key FILE.")
        key = keys.read_private_key(key_file)
        if keys.public_text(key.public_key()) != stored.public_key:
            raise AbsaError(
                f"{key_file} is not the key that {stored.name} was invited with. Name that one "
                "with --key FILE, or ask the coordinator for a new invitation."
            )
        if os.name == "posix" and key_file.stat().st_mode & 0o077:
            events.warn(f"Other users can read {key_file}. Give it mode 600 with chmod.")
        address = Address.parse(stored.address, str(file))
        authority = read_certificate(folder / _AUTHORITY)
        return cls(stored.name, address, authority, key, folder, key_file, stored.receive_only)

    @property
    def came_with_its_key(self) -> bool:
        """Whether the coordinator has made the node's key, and so could sign with it."""
        return (self.folder / _KEY).exists()


def write_invitation(
    folder: Path,
    name: str,
    address: Address,
    authority: x509.Certificate,
    key: keys.PrivateKey | keys.PublicKey,
    receive_only: bool = False,
) -> str:
    """Write an invitation's folder, and return the node's public key."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if isinstance(key, keys.PrivateKey):
        keys.write_private_key(folder / _KEY, key)
        key = key.public_key()
    keys.write_secret(folder / _AUTHORITY, pem_of(authority))
    public = keys.public_text(key)
    stored = _Stored(name=name, address=str(address), public_key=public, receive_only=receive_only)
    write_json(folder / INVITATION_FILE, _FORMAT_VERSION, stored, mode=0o600)
    return public


def remove_invitation(folder: Path) -> None:
    """Remove what `write_invitation` wrote, and leave whatever else has been put there."""
    for name in (INVITATION_FILE, _AUTHORITY, _KEY):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


class _Stored(BaseModel):
    name: str
    address: str
    public_key: str
    receive_only: bool


def _migrate(stored: dict[str, Any], version: int) -> None:
    stored["receive_only"] = False  # In version 1, every node brings data.
