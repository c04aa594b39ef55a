"""The members' own keys, and the short code by which owners check that they know the same ones.

The server tells each node the members. It could tell two nodes different keys, and sign for those
itself. Their codes then differ, which their owners notice when they compare them by another way.

To hide that, the server needs two lists with one code. It can vary both, so a code of n bits takes
it about 2^(n/2) tries. Here that is 2^50 runs of scrypt, each with 32 MiB.
"""

import json
import math
import time
from base64 import b32encode
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import BaseModel, Field, ValidationError

from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.deployment.certificates import pem_of
from absa_fl.deployment.invitation import Invitation, NodeName
from absa_fl.federation import keys
from absa_fl.federation.records import ProtocolError
from client_app.consent import paragraph

MAX_NODES = 1000

_FORMAT_VERSION = 1
_GROUPS, _GROUP_LENGTH = 4, 5  # Each character has five bits.
_MISREAD = str.maketrans("018", "OIB", " -")  # Base 32 has none of these three digits.
_CHECK_SECONDS = 60


class Members(BaseModel):
    """The nodes that bring data, as the server names them."""

    keys: Annotated[dict[NodeName, str], Field(max_length=MAX_NODES)]  # Public keys, by name.
    # These have yet to use their invitations, and so have no key of their own.
    awaited: Annotated[list[NodeName], Field(max_length=MAX_NODES)] = []

    def code(self, invitation: Invitation) -> str:
        """Return the code for these names and keys under the invitation's authority."""
        return _code(pem_of(invitation.authority), json.dumps(self.keys, sort_keys=True))

    def changes_since(self, before: "Members") -> str:
        """Say who has come, who has gone and who has another key."""
        changes = []
        for name in sorted(self.keys.keys() | before.keys.keys()):
            if name not in before.keys:
                changes.append(f"{name} is new")
            elif name not in self.keys:
                changes.append(f"{name} has gone")
            elif self.keys[name] != before.keys[name]:
                changes.append(f"{name} has another key")
        return ", ".join(changes)


class PinnedMembers:
    """The members that a node keeps to, from the first time that it asks until it is stopped.

    `insisted` is the code that the owner has given. `on_pin` gets the members and their code.
    """

    def __init__(
        self, invitation: Invitation, insisted: str | None, on_pin: Callable[[Members, str], None]
    ) -> None:
        self._invitation, self.insisted, self._on_pin = invitation, insisted, on_pin
        self._pinned: Members | None = None
        self._announced, self._checked_at = "", -math.inf

    @property
    def is_due(self) -> bool:
        """Whether it is time to ask the server for the members."""
        return not self._pinned or time.monotonic() > self._checked_at + _CHECK_SECONDS

    def take(self, members: Members) -> None:
        """Pin the server's first list. Of a later one, only tell the owner how it differs."""
        code, self._checked_at = members.code(self._invitation), time.monotonic()
        if not self._pinned:
            if self.insisted and code != self.insisted:
                raise AbsaError(
                    f"The server names {', '.join(sorted(members.keys))} as the members, with the "
                    f"code {code}, and --peer-code is {self.insisted}. Nothing was sent. Check the "
                    "code with the other owners. If it differs from theirs, do not take part."
                )
            announce(members, self._invitation)
            self._on_pin(members, code)
            self._pinned = members
        elif code != self._announced and (changes := members.changes_since(self._pinned)):
            events.warn(
                f"The members have changed: {changes}. Their code is now {code}. This node joins "
                "no sum with a new key until you start it again, so compare that code first."
            )
        self._announced = code


def read_members(answer: bytes, invitation: Invitation) -> Members:
    """Return the members in the server's answer, if they can be those of this node."""
    try:
        members = Members.model_validate_json(answer)
        parsed = {name: keys.public_key(text, name) for name, text in members.keys.items()}
    except (ValidationError, AbsaError):
        raise ProtocolError("a list of members that cannot be read") from None
    members.keys = {name: keys.public_text(key) for name, key in parsed.items()}
    if members.keys.get(invitation.name) != keys.public_text(invitation.key.public_key()):
        raise ProtocolError("a list of members without this node's own key")
    if len(set(members.keys.values())) < len(members.keys):
        raise ProtocolError("a list of members in which two have one key")
    return members


def announce(members: Members, invitation: Invitation) -> None:
    """Show the members and their code, and how they differ from those of the node's last run."""
    names, file = ", ".join(sorted(members.keys)), invitation.memory / f"{invitation.name}.json"
    awaited = f" Not yet there: {', '.join(members.awaited)}." * bool(members.awaited)
    events.info(paragraph("Members", f"{names}.{awaited}"))
    events.info(
        f"Code     {members.code(invitation)}: compare it with each of these owners, and not "
        "through the coordinator"
    )
    if file.exists():
        before = read_json(file, _FORMAT_VERSION, Members, "Remove it, and it is written again.")
        if changes := members.changes_since(before):
            events.warn(
                f"The members have changed since this node last ran: {changes}. Their code was "
                f"{before.code(invitation)}, so compare the new one."
            )
    write_json(file, _FORMAT_VERSION, members, 0o600)


def read_code(typed: str) -> str:
    """Return a code as it is printed, however it was taken down."""
    plain = typed.upper().translate(_MISREAD)
    if len(plain) != _GROUPS * _GROUP_LENGTH or not (plain.isascii() and plain.isalnum()):
        raise AbsaError(
            f"--peer-code takes the {_GROUPS * _GROUP_LENGTH} letters and digits that a node "
            "prints as its Code, or `show` to print them and stop."
        )
    return _grouped(plain)


@lru_cache(maxsize=4)
def _code(authority: bytes, members: str) -> str:
    digest = Scrypt(b"absa-fl members " + authority, 15, 2**15, 8, 1).derive(members.encode())
    return _grouped(b32encode(digest).decode())


def _grouped(characters: str) -> str:
    firsts = range(0, _GROUPS * _GROUP_LENGTH, _GROUP_LENGTH)
    return "-".join(characters[first : first + _GROUP_LENGTH] for first in firsts)
