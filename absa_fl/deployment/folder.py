"""The coordinator's folder, which says who is invited to the federation.

federation.json     the format's version, the address, the level and the public keys
ca.*, server.*      the certificate authority and the server's certificate, with their keys
invitations/NAME    what goes to each node
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.deployment.certificates import Certificates
from absa_fl.deployment.invitation import (
    NAME_PATTERN,
    is_single_use,
    remove_invitation,
    write_invitation,
)
from absa_fl.deployment.levels import Level
from absa_fl.deployment.members import MAX_NODES, Members
from absa_fl.federation import keys

_FORMAT_VERSION = 3
_NAME = re.compile(NAME_PATTERN)


class Roster(BaseModel):
    """The content of federation.json."""

    address: str
    level: Level | None  # A federation from before release 0.3.0 has none.
    nodes: dict[str, str]  # Each name's public key.
    revoked: dict[str, str]  # Each public key's name, which may have been given again since.
    receivers: list[str]  # Those of the `nodes` that get the model and bring no data.
    awaited: list[str]  # Those of the `nodes` whose key is still that of an unused invitation.
    used: dict[str, str]  # As `revoked`, for invitations' keys that have enrolled another.

    @property
    def contributors(self) -> list[str]:
        return sorted(self.nodes.keys() - set(self.receivers))

    def members(self) -> Members:
        """Return what a node is told about those that may be in a sum with it."""
        names = self.contributors
        enrolled = {name: self.nodes[name] for name in names if name not in self.awaited}
        return Members(keys=enrolled, awaited=[name for name in names if name not in enrolled])

    def holder_of(self, key: str) -> str | None:
        """Return the name that has, or once had, this public key."""
        holders = {public: name for name, public in self.nodes.items()} | self.revoked | self.used
        return holders.get(key)


class FederationFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path / "federation.json"
        self.certificates = Certificates(path)

    def create(self, address: Address, names: Sequence[str], level: Level | None = None) -> None:
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise AbsaError(
                f"{self.path} is not empty. Name a new folder, or invite another node with "
                "`absa-fl federation add`."
            )
        if address.ip and address.ip.is_unspecified:
            raise AbsaError(f"Nodes cannot connect to {address}. Give the address that they reach.")
        for count, name in enumerate(names):
            _check_name(name, names[:count])
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.certificates.create(address)
        roster = Roster(
            address=str(address),
            level=level,
            nodes={},
            revoked={},
            receivers=[],
            awaited=[],
            used={},
        )
        for name in names:
            self._invite(roster, name, keys.new_key())
        write_json(self.file, _FORMAT_VERSION, roster)

    def roster(self) -> Roster:
        remedy = "Name the folder that `absa-fl federation init` made."
        return read_json(self.file, _FORMAT_VERSION, Roster, remedy, _migrate)

    def address(self) -> Address:
        return Address.parse(self.roster().address, str(self.file))

    def invitation(self, name: str) -> Path:
        return self.path / "invitations" / name

    def add(
        self, name: str, key: keys.PrivateKey | keys.PublicKey, receive_only: bool = False
    ) -> None:
        with self._changing() as roster:
            _check_name(name, roster.nodes)
            roster.receivers += [name] * receive_only
            self._invite(roster, name, key)

    def revoke(self, name: str) -> None:
        with self._changing() as roster:
            if name not in roster.nodes:
                raise AbsaError(
                    f"{self.path} has no node {name}. It has {', '.join(roster.nodes) or 'none'}."
                )
            roster.revoked[roster.nodes.pop(name)] = name
            roster.receivers = [other for other in roster.receivers if other != name]
            roster.awaited = [other for other in roster.awaited if other != name]
        if _NAME.fullmatch(name):
            remove_invitation(self.invitation(name))

    def enrol(self, invited_key: str, own_key: str) -> bool:
        """Replace an invitation's key with the node's own, and return whether it was unused.

        Both are the same for a node that signs with the invitation's key, as a plain SuperNode
        does. That uses the invitation up too, so that its true owner would notice a copy.
        """
        with self._changing() as roster:
            name = roster.holder_of(invited_key)
            if name not in roster.awaited or roster.nodes[name] != invited_key:
                return False
            if own_key != invited_key:
                _check_key_is_new(own_key, roster)
                roster.nodes[name], roster.used[invited_key] = own_key, name
            roster.awaited.remove(name)
            return True

    def _invite(self, roster: Roster, name: str, key: keys.PrivateKey | keys.PublicKey) -> None:
        if isinstance(key, keys.PublicKey):
            _check_key_is_new(keys.public_text(key), roster)
        address = Address.parse(roster.address, str(self.file))
        authority = self.certificates.read_authority()
        remove_invitation(self.invitation(name))  # From an `add` that was cut off.
        receives, level = name in roster.receivers, roster.level
        roster.nodes[name] = write_invitation(
            self.invitation(name), name, address, authority, key, receives, level
        )
        roster.awaited += [name] * is_single_use(key, level)

    @contextmanager
    def _changing(self) -> Iterator[Roster]:
        self.roster()  # Leaves no lock in a folder that is no federation's.
        with FileLock(self.path / ".lock"):
            yield (roster := self.roster())
            write_json(self.file, _FORMAT_VERSION, roster)


def _migrate(stored: dict[str, Any], version: int) -> None:
    if version < 2:
        stored["receivers"] = []  # Every node brings data.
    stored |= {"level": None, "awaited": [], "used": {}}


def _check_key_is_new(key: str, roster: Roster) -> None:
    if holder := roster.holder_of(key):
        raise AbsaError(f"That key has been used for {holder}. Ask for a new one.")


def _check_name(name: str, taken: Collection[str]) -> None:
    if not _NAME.fullmatch(name):
        raise AbsaError(
            f"{name!r} cannot name a node. Use up to 40 letters, digits, dots, hyphens and "
            "underscores, and begin with a letter or a digit."
        )
    if name.casefold() in map(str.casefold, taken):
        raise AbsaError(f"{name} is already invited. Choose another name, or revoke it first.")
    if len(taken) >= MAX_NODES:
        raise AbsaError(f"A federation has at most {MAX_NODES:,} nodes. Revoke one first.")
