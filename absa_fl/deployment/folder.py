"""The coordinator's folder, which says who is invited to the federation.

federation.json     the format's version, the address, and the public keys, valid and revoked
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
from absa_fl.deployment.invitation import remove_invitation, write_invitation
from absa_fl.federation import keys

_FORMAT_VERSION = 2
_MAX_NODES = 1000
_NAME = re.compile(r"[^\W_][\w.-]{0,39}")


class Roster(BaseModel):
    """The content of federation.json."""

    address: str
    nodes: dict[str, str]  # Each name's public key.
    revoked: dict[str, str]  # Each public key's name, which may have been given again since.
    receivers: list[str]  # Those of the `nodes` that get the model and bring no data.

    @property
    def contributors(self) -> list[str]:
        return sorted(self.nodes.keys() - set(self.receivers))


class FederationFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path / "federation.json"
        self.certificates = Certificates(path)

    def create(self, address: Address, names: Sequence[str]) -> None:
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
        roster = Roster(address=str(address), nodes={}, revoked={}, receivers=[])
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
        if _NAME.fullmatch(name):
            remove_invitation(self.invitation(name))

    def _invite(self, roster: Roster, name: str, key: keys.PrivateKey | keys.PublicKey) -> None:
        if isinstance(key, keys.PublicKey):
            text = keys.public_text(key)
            holders = {public: holder for holder, public in roster.nodes.items()} | roster.revoked
            if text in holders:
                raise AbsaError(f"That key has been used for {holders[text]}. Ask for a new one.")
        address = Address.parse(roster.address, str(self.file))
        authority = self.certificates.read_authority()
        remove_invitation(self.invitation(name))  # From an `add` that was cut off.
        roster.nodes[name] = write_invitation(
            self.invitation(name), name, address, authority, key, name in roster.receivers
        )

    @contextmanager
    def _changing(self) -> Iterator[Roster]:
        self.roster()  # Leaves no lock in a folder that is no federation's.
        with FileLock(self.path / ".lock"):
            yield (roster := self.roster())
            write_json(self.file, _FORMAT_VERSION, roster)


def _migrate(stored: dict[str, Any], version: int) -> None:
    stored["receivers"] = []  # In version 1, every node brings data.


def _check_name(name: str, taken: Collection[str]) -> None:
    if not _NAME.fullmatch(name):
        raise AbsaError(
            f"{name!r} cannot name a node. Use up to 40 letters, digits, dots, hyphens and "
            "underscores, and begin with a letter or a digit."
        )
    if name.casefold() in map(str.casefold, taken):
        raise AbsaError(f"{name} is already invited. Choose another name, or revoke it first.")
    if len(taken) >= _MAX_NODES:
        raise AbsaError(f"A federation has at most {_MAX_NODES:,} nodes. Revoke one first.")
