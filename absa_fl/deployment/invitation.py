"""The folder that a coordinator hands to a data owner, and the key that the node makes for it.

invitation.json   the format's version, the node's name and public key, the address and the level
ca.pem            the authority that vouches for the server
node.key          the invitation's private key, unless the owner has sent a public key of their own

The invitation's key only signs a `Voucher` for a key that the node makes on its own machine. The
node stores that key before it connects, and shows the voucher with every request. So it does not
matter when either side is stopped: the server enrols the key whenever it first sees it.

A node that randomises its labels adds secret-used.json (see client_app/protection.py).
"""

import hashlib
import os
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from cryptography import x509
from pydantic import BaseModel, Field

from absa_fl.core import events
from absa_fl.core.address import Address
from absa_fl.core.environment import state_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.deployment.certificates import fingerprint, pem_of, read_certificate
from absa_fl.deployment.levels import Level
from absa_fl.federation import keys

INVITATION_FILE = "invitation.json"
NAME_PATTERN = r"^[^\W_][\w.-]{0,39}$"
NodeName = Annotated[str, Field(pattern=NAME_PATTERN)]

_FORMAT_VERSION = 3
_AUTHORITY, _KEY = "ca.pem", "node.key"


class Voucher(NamedTuple):
    """An invitation's signature on the key that is to take its place."""

    invited_key: str  # The invitation's public key.
    signature: bytes

    @classmethod
    def issue(cls, invited_key: keys.PrivateKey, own_key: keys.PublicKey) -> Self:
        signature = keys.sign(invited_key, _statement(own_key))
        return cls(keys.public_text(invited_key.public_key()), signature)

    @classmethod
    def checked(cls, header: str, own_key: keys.PublicKey) -> Self | None:
        """Return the voucher in a request's `header`, if it is one for the request's key."""
        text, _, encoded = header.rpartition(" ")
        try:
            invited_key, signature = keys.public_key(text, "A voucher"), b64decode(encoded)
        except (AbsaError, ValueError):
            return None
        valid = keys.has_signed(invited_key, _statement(own_key), signature)
        return cls(keys.public_text(invited_key), signature) if valid else None

    def header(self) -> str:
        return f"{self.invited_key} {b64encode(self.signature).decode()}"


@dataclass(frozen=True)
class Invitation:
    """An invitation as a node has read and checked it, with the key that the node signs with."""

    name: str
    address: Address
    authority: x509.Certificate
    level: Level | None  # A federation from before release 0.3.0 has none.
    folder: Path
    receive_only: bool  # It only informs the owner. The server goes by its own list.
    key: keys.PrivateKey
    key_file: Path
    voucher: Voucher | None  # None if the server needs none, as it was given the key itself.

    @classmethod
    def read(cls, path: Path, own_key: Path | None = None) -> Self:
        """Read the invitation's folder, and make the node's key if it has none yet.

        `own_key` is the file of a key that the owner has made beforehand.
        """
        folder = path.parent if path.name == INVITATION_FILE else path
        file = folder / INVITATION_FILE
        remedy = "Name the whole folder invitations/NAME, as the coordinator sent it."
        stored = read_json(file, _FORMAT_VERSION, _Stored, remedy, _migrate)
        address = Address.parse(stored.address, str(file))
        authority = read_certificate(folder / _AUTHORITY)
        invited_key = _invited_key(folder, stored) if stored.single_use else None
        if stored.single_use and not own_key:
            digest = hashlib.sha256(stored.public_key.encode()).hexdigest()[:8]
            own_key = _memory_of(authority) / f"{stored.name}-{digest}.key"
            if invited_key:
                keys.make_pair_once(own_key)
            elif not own_key.exists():
                raise AbsaError(f"{folder / _KEY} is missing. {remedy}")
        key_file = own_key or folder / _KEY
        if not own_key and not key_file.exists():
            raise AbsaError(f"{folder} holds no key. Name the one that you made with --key FILE.")
        key = _read_secret_key(key_file)
        is_invited_key = keys.public_text(key.public_key()) == stored.public_key
        if not (is_invited_key or stored.single_use):
            raise AbsaError(
                f"{key_file} is not the key that {stored.name} was invited with. Name that one "
                "with --key FILE, or ask the coordinator for a new invitation."
            )
        voucher = None
        if invited_key and not is_invited_key:
            voucher = Voucher.issue(invited_key, key.public_key())
        about = stored.name, address, authority, stored.level, folder, stored.receive_only
        return cls(*about, key, key_file, voucher)

    @property
    def memory(self) -> Path:
        """The folder in which this machine keeps its keys and peers for the federation."""
        return _memory_of(self.authority)

    @property
    def has_coordinators_key(self) -> bool:
        """Whether the coordinator has made the key that the node signs with, and so has it too."""
        return (self.folder / _KEY).exists() and not self.voucher


def write_invitation(
    folder: Path,
    name: str,
    address: Address,
    authority: x509.Certificate,
    key: keys.PrivateKey | keys.PublicKey,
    receive_only: bool = False,
    level: Level | None = None,
) -> str:
    """Write an invitation's folder, and return its public key."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    single_use = is_single_use(key, level)
    if isinstance(key, keys.PrivateKey):
        keys.write_private_key(folder / _KEY, key)
        key = key.public_key()
    keys.write_secret(folder / _AUTHORITY, pem_of(authority))
    stored = _Stored(
        name=name,
        address=str(address),
        public_key=keys.public_text(key),
        single_use=single_use,
        receive_only=receive_only,
        level=level,
    )
    write_json(folder / INVITATION_FILE, _FORMAT_VERSION, stored, mode=0o600)
    return stored.public_key


def is_single_use(key: keys.PrivateKey | keys.PublicKey, level: Level | None) -> bool:
    """Return whether an invitation with this key serves only to enrol another."""
    return isinstance(key, keys.PrivateKey) and level is not None


def remove_invitation(folder: Path) -> None:
    """Remove what `write_invitation` wrote, and leave whatever else has been put there."""
    for name in (INVITATION_FILE, _AUTHORITY, _KEY):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


class _Stored(BaseModel):
    name: NodeName
    address: str
    public_key: str
    single_use: bool
    receive_only: bool
    level: Level | None


def _migrate(stored: dict[str, Any], version: int) -> None:
    if version < 2:
        stored["receive_only"] = False  # Every node brings data.
    stored |= {"single_use": False, "level": None}


def _invited_key(folder: Path, stored: _Stored) -> keys.PrivateKey | None:
    """Return the invitation's key, unless the owner has removed it after its use."""
    if not (file := folder / _KEY).exists():
        return None
    key = _read_secret_key(file)
    if keys.public_text(key.public_key()) != stored.public_key:
        raise AbsaError(f"{file} is from another invitation. Ask the coordinator for a new one.")
    return key


def _read_secret_key(file: Path) -> keys.PrivateKey:
    key = keys.read_private_key(file)
    if os.name == "posix" and file.stat().st_mode & 0o077:
        events.warn(f"Other users can read {file}. Give it mode 600 with chmod.")
    return key


def _memory_of(authority: x509.Certificate) -> Path:
    return state_folder() / "federations" / fingerprint(authority).replace(" ", "")


def _statement(own_key: keys.PublicKey) -> bytes:
    return f"absa-fl enrols {keys.public_text(own_key)}".encode()
