"""A node's record: what the owner agreed to and what the node sent, in writing.

Each start of the node makes a folder in that of `--record`, named for its time:

    consent.txt    what the node printed before it connected
    told.txt       what it printed afterwards, such as the members' code, its scores and its verdict
    record.json    the versions, the settings of the node and of the run, its peers and its epsilon
    verdict.json   how the run's model compares with its start, and which of them is kept
    sent.jsonl     a line for each reply, which is on the disk before the reply leaves

Only a warning in told.txt can quote the node's data. No other user can open the folder.
"""

import hashlib
import os
import platform
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Message
from pydantic import BaseModel, Field, JsonValue

from absa_fl._version import __version__
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import write_text
from absa_fl.core.text import printable
from absa_fl.core.versioned import write_json
from absa_fl.federation import keys, kinds, records
from absa_fl.privacy.spending import Standing
from client_app.node import OwnedNode
from client_app.own_ledger import Account, persons_in
from client_app.replies import what_is_sent

FORMAT_VERSION = 1

_LIBRARIES = ("flwr", "cryptography", "opacus", "torch", "transformers", "numpy")
_BULKY = {"featurizer", "shapes", "start_weights", "tokenizer_json", "topic_vocab"}


class Federation(BaseModel):
    """Whom the node has joined, and as whom."""

    node: str
    server: str
    authority: str  # These two are fingerprints.
    own_key: str


class _Peers(BaseModel):
    ids: list[str] = []  # As the server has named them in any sum.
    signed_by: list[str] = []  # The pinned keys that have signed for them.
    members: dict[str, str] = {}  # The fingerprint of each member's key, by its name,
    code: str | None = None  # and the code that the owners compare.


class _Summary(BaseModel):
    started: datetime
    federation: Federation
    versions: dict[str, str]
    node_settings: dict[str, JsonValue]
    run_settings: dict[str, JsonValue] = {}  # As far as the server has told them.
    peers: _Peers = Field(default_factory=_Peers)
    epsilon_spent: float | None = None  # In all runs on the node's ledger.
    delta: float | None = None


class _Sent(BaseModel):
    version: int = FORMAT_VERSION
    time: datetime
    kind: str
    what: str
    bytes: int
    sha256: str | None  # Of the reply's fields and arrays.


class Record:
    """The folder of one start of a node."""

    def __init__(self, folder: Path, node: OwnedNode, federation: Federation, consent: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise AbsaError(f"{folder} is a file. Give --record a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        self._node, now = node, _now()
        self.folder = Path(tempfile.mkdtemp(prefix=f"{now:%Y-%m-%dT%H%M%SZ}-", dir=folder))
        versions = {"absa-fl": __version__, "python": platform.python_version()}
        settings = node.options.model_dump(exclude_none=True)
        self._summary = _Summary(
            started=now,
            federation=federation,
            versions=versions | {name: version(name) for name in _LIBRARIES},
            node_settings={name: _as_json(value) for name, value in settings.items()},
        )
        lines = (f"{printable(line)}\n" for line in consent.splitlines())
        write_text(self.folder / "consent.txt", "".join(lines))
        self._write_summary()

    def note(self, message: Message, reply: Message) -> None:
        """Record a reply that is about to leave. If that fails, so does the node."""
        kind, before = message.metadata.message_type, self._summary.model_copy(deep=True)
        size, digest = 0, None
        if reply.has_error() and reply.error.code == kinds.LACKS_START:
            self._learn_from(message)  # It is not sent a second time.
        if reply.has_content():
            self._learn_from(message)
            content: dict[str, Any] = dict(reply.content.config_records["absa-fl"])
            size = records.size(reply.content)
            digest = hashlib.sha256(content["fields"].encode() + content["arrays"]).hexdigest()
        what = what_is_sent(self._node, message, reply) or "a receipt for a piece of a model"
        sent = _Sent(time=_now(), kind=kind, what=what, bytes=size, sha256=digest)
        with (self.folder / "sent.jsonl").open("a", encoding="utf-8") as file:
            file.write(sent.model_dump_json() + "\n")
            file.flush()
            os.fsync(file.fileno())
        if self._summary != before or kind == kinds.MASKED:
            self._write_summary()

    def note_members(self, public_keys: Mapping[str, str], code: str) -> None:
        """Record the members that the node has pinned."""
        self._summary.peers.code = code
        self._summary.peers.members = {
            name: keys.fingerprint(keys.public_key(text, name))
            for name, text in public_keys.items()
        }
        self._write_summary()

    def note_told(self, event: events.Event) -> None:
        """Record a line that the owner is shown."""
        if isinstance(event, events.Info | events.Activity | events.Warned):
            with (self.folder / "told.txt").open("a", encoding="utf-8") as file:
                for line in event.text.splitlines():
                    file.write(f"{_now():%Y-%m-%dT%H:%M:%SZ} {printable(line)}\n")

    def _learn_from(self, message: Message) -> None:
        kind, summary = message.metadata.message_type, self._summary
        if kind in (kinds.HELLO, kinds.ENCODE, kinds.PREPARE):
            fields = records.unpack(message.content).fields
            summary.run_settings |= {key: fields[key] for key in fields if key not in _BULKY}
        elif kind == kinds.SHARES:
            ids = records.unpack(message.content).fields["keys"].keys()
            others = ids - {str(message.metadata.dst_node_id)}
            signers = self._node.state.config_records.get("sum", ConfigRecord()).get("signers")
            signed = map(str, signers) if isinstance(signers, list) else ()
            summary.peers.ids = sorted({*summary.peers.ids, *others})
            summary.peers.signed_by = sorted({*summary.peers.signed_by, *signed})

    def _write_summary(self) -> None:
        if limit := self._node.limit:
            self._summary.epsilon_spent = self._standing(limit.delta).spent(limit.delta)
            self._summary.delta = limit.delta
        write_json(self.folder / "record.json", FORMAT_VERSION, self._summary)

    def _standing(self, delta: float) -> Standing:
        node = self._node
        if account := Account.load(node.state):
            return account.standing(node.ledger())
        persons, _ = persons_in(node.read_shard().examples("train"))
        return Standing.of(node.ledger().read(), persons, delta)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _as_json(value: object) -> JsonValue:
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [*map(_as_json, value)]
    return value if isinstance(value, int | float) else printable(str(value))
