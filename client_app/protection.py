"""Redaction and label noise, applied to a node's examples before anything else reads them.

The noise comes from the node's secret, which is also kept here. Nobody else ever gets it.
"""

import hashlib
import json
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from absa_fl.core import events
from absa_fl.core.environment import state_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.datasets import DataSet, Protect, Splits
from absa_fl.data.document import Document, Example, polarity_examples
from absa_fl.data.splits import sentence_key
from absa_fl.federation.messages import Digest
from absa_fl.privacy.label_noise import randomise
from absa_fl.privacy.redaction import Redactor, read_terms
from client_app.config import NodeConfig, NodeOptions
from client_app.shard import Protected

# It begins the name that stands in for an unknown writer. No other name has a space.
NO_PERSON = "text "
_Mention = tuple[str, str, int | None]  # What the copies of an example have in common.

_SECRET_VERSION = 1
_RECORD_VERSION = 1

_SPENDS_AGAIN = "a server that has seen your labels under both learns more of them"


def protection(
    options: NodeOptions, read_secret: Callable[[], bytes], whole_texts: bool = False
) -> Protect:
    """Return the function that protects a data set. The secret is read only for label noise."""
    epsilon = options.label_epsilon
    if not (options.redacts or epsilon):
        return _with_persons if options.epsilon else dict
    terms = tuple(read_terms(options.redact_terms)) if options.redact_terms else ()
    secret = read_secret() if epsilon else b""
    return _Protection(options.redacts, terms, epsilon, bool(options.epsilon), whole_texts, secret)


def with_safe_categories(dataset: DataSet, options: NodeOptions) -> DataSet:
    """Leave out a described category if any of its words would be redacted in a text."""
    if not (options.redacts and dataset.categories):
        return dataset
    redactor = Redactor(read_terms(options.redact_terms) if options.redact_terms else ())
    kept = (
        category
        for category in dataset.categories
        if not any(map(redactor.hides_name, [*category.wordings(), *category.examples]))
    )
    return replace(dataset, categories=tuple(kept))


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
    records = _usage_records(file, invitation) if config.label_epsilon else []
    secret = _read_secret(file) if file.exists() else None
    if others := [path for path in records if path.exists() and not _is_record_of(path, secret)]:
        raise AbsaError(
            f"This node has randomised its labels before, and {file} "
            f"{'holds another secret' if secret else 'is gone'}. Restore that secret, or name it "
            f"with --secret. To use a new one, remove {' and '.join(map(str, others))}; but "
            f"{_SPENDS_AGAIN}."
        )
    secret = secret or _make_secret(file, warn=bool(config.label_epsilon))
    used = _SecretUsed(sha256=hashlib.sha256(secret).hexdigest())
    for record in (path for path in records if not path.exists()):
        with suppress(OSError):  # An invitation may be mounted read-only.
            write_json(record, _RECORD_VERSION, used)
    return secret


def _with_persons(splits: Splits) -> Splits:
    """Make each text whose writer is not known, with its copies, a person of its own.

    This comes before redaction and windows, which can make parts of two texts the same.
    """
    return {
        split: [
            replace(row, person=row.person or NO_PERSON + sentence_key(row.text)) for row in rows
        ]
        for split, rows in splits.items()
    }


@dataclass(frozen=True)
class _Protection:
    """Protects a data set. It is hashable, so that its results can be cached."""

    redacts: bool
    terms: tuple[str, ...]
    epsilon: float | None
    private: bool
    whole_texts: bool
    secret: bytes = field(repr=False)

    def __call__(self, splits: Splits) -> Splits:
        splits = _with_persons(splits) if self.private else splits
        redact = Redactor(self.terms)
        shared = _shared_labels(splits) if self.epsilon else {}

        def protect(document: Document) -> Document:
            protected = Protected.of(document)
            if self.epsilon:  # Only the papers' task allows this, where a row has one example.
                mention = _mention(*document.examples())
                true = shared[mention]
                label = randomise(true, _noise_identity(mention, true), self.secret, self.epsilon)
                opinions = tuple(opinion._replace(polarity=label) for opinion in document.opinions)
                protected = replace(protected, opinions=opinions)
            return redact(protected) if self.redacts else protected

        # Files are often sorted by label or by name, so their order must not reach the server.
        return {split: sorted(map(protect, rows), key=self._key) for split, rows in splits.items()}

    def _key(self, document: Document) -> tuple[object, ...]:
        """Sort by what the node may send of a document. Stored fingerprints follow this order."""
        if self.whole_texts:
            return document.text, repr(document.aspects), repr(document.opinions)
        return document.text, [(e.aspect, str(e.start), e.label) for e in document.examples()]


def _shared_labels(splits: Splits) -> dict[_Mention, int]:
    """Give all copies of an example their commonest label, so that they share one draw.

    With a draw for each copy the server could take their majority. With a draw for each label,
    two copies that came out different would prove that their true labels differ.
    """
    votes: dict[_Mention, Counter[int]] = {}
    for example in polarity_examples(chain(*splits.values())):
        votes.setdefault(_mention(example), Counter())[example.label] += 1
    return {mention: max(sorted(count), key=count.__getitem__) for mention, count in votes.items()}


def _mention(example: Example) -> _Mention:
    place = example.start and sum(map(str.isalnum, example.text[: example.start]))
    return sentence_key(example.text), sentence_key(example.aspect), place


def _noise_identity(mention: _Mention, label: int) -> bytes:
    """Return the bytes from which an example's noise is drawn.

    A corrected label gets a new draw: under the old, a change would prove that both were true.

    Noise that has been disclosed depends on this, so a change here is one of the secret's format.
    """
    return json.dumps([*mention, label]).encode()


class _SecretFile(BaseModel):
    secret: Digest


class _SecretUsed(BaseModel):
    """Says that labels have been randomised with a secret, so that its loss is noticed."""

    sha256: Digest  # Of the secret.


def _usage_records(file: Path, invitation: Path | None) -> list[Path]:
    name = hashlib.sha256(bytes(file.absolute())).hexdigest()[:16]
    in_state = state_folder() / "secrets-used" / f"{name}.json"
    return [in_state, invitation / "secret-used.json"] if invitation else [in_state]


def _is_record_of(record: Path, secret: bytes | None) -> bool:
    stored = read_json(record, _RECORD_VERSION, _SecretUsed, "Remove it, and it is written again.")
    return secret is not None and stored.sha256 == hashlib.sha256(secret).hexdigest()


def _make_secret(file: Path, warn: bool) -> bytes:
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):  # Two nodes may start together, and must keep one secret.
        if not file.exists():
            write_json(file, _SECRET_VERSION, _SecretFile(secret=secrets.token_hex(32)), 0o600)
            if warn:
                events.warn(
                    f"A new secret has been made in {file}. If these labels were ever randomised "
                    f"with another, stop now and restore that one: {_SPENDS_AGAIN}."
                )
    return _read_secret(file)


def _read_secret(file: Path) -> bytes:
    remedy = f"Restore it from a copy. A new one can take its place, but {_SPENDS_AGAIN}."
    return bytes.fromhex(read_json(file, _SECRET_VERSION, _SecretFile, remedy).secret)
