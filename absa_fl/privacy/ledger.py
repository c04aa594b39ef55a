"""The stored record of what each text has spent, and of the limit that its owner has set.

    with Ledger(file).changing() as entries:  # No other process can use the file meanwhile.
        entries.stages.append(stage)

Entries are only added, and their counts only grow. So any two copies of a ledger can be merged, and
an older copy never takes anything back. spending.py has the rules for a step.
"""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, TypeVar

from filelock import FileLock
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
)

from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.privacy.options import PrivacyLimit, SamplingRate

FORMAT_VERSION = 2

_REMEDY = "Restore it from a copy. Without it, nobody can say what these texts have given away."
_SAMPLE_SIZE, _SAMPLE_DIGITS = 500, 10  # A sample has a data set's lowest digests, shortened.
_SAME_DATA = 0.2  # Of the smaller data set's texts. Unrelated ones share a few stock phrases.
_LONG_AGO = datetime.fromtimestamp(0, UTC)

# In the file they are one string, which reads far faster than a list.
Digests = Annotated[
    frozenset[str],
    BeforeValidator(lambda value: value.split() if isinstance(value, str) else value),
    PlainSerializer(lambda digests: " ".join(sorted(digests))),
]

_SomeEntry = TypeVar("_SomeEntry", bound="Entry")


def digest_of(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


class Entry(BaseModel):
    """Something that holds for the texts and persons with these `digests`."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    digests: Digests = frozenset()
    # An entry that was made for a whole data set gets its digests when that data is next read. It
    # knows the data by a sample of its texts, and as that for which its file was kept.
    sample: Digests = frozenset()
    covers_its_files_data: bool = Field(default=False, exclude=True)

    def recognise(self, texts: frozenset[str], digests: frozenset[str]) -> None:
        """Add all of a node's `digests` if its `texts` fit the sample, or else those in it."""
        if not self.sample:
            return
        end = max(self.sample) if len(self.sample) == _SAMPLE_SIZE else "g"
        comparable = [text for text in texts if text[:_SAMPLE_DIGITS] <= end]
        known = {text for text in comparable if text[:_SAMPLE_DIGITS] in self.sample}
        same_data = len(known) >= _SAME_DATA * max(min(len(comparable), len(self.sample)), 1)
        self.digests |= digests if same_data else known


class Stage(Entry):
    """The steps that a node has taken in one run. They all have one sampling rate and one noise."""

    limit: PrivacyLimit
    runs: int = Field(ge=1)  # The limit was to last for so many whole runs,
    run_steps: int = Field(ge=0)  # each of so many steps.
    sampling_rate: SamplingRate
    noise_multiplier: float = Field(ge=0, allow_inf_nan=False)
    taken: int = Field(default=0, ge=0)
    last_step_at: datetime | None = None


class Decision(Entry):
    """An owner has set a limit, or with None has lifted it. A text's latest decision counts."""

    limit: PrivacyLimit | None
    at: AwareDatetime


class Entries(BaseModel):
    stages: list[Stage] = []
    decisions: list[Decision] = []

    @staticmethod
    def read(file: Path) -> "Entries":
        if file.is_dir():
            raise AbsaError(f"{file} is a folder. Give --ledger a file's name.")
        if not file.exists():
            return Entries()
        return read_json(file, FORMAT_VERSION, Entries, _REMEDY, _migrate)

    @property
    def all(self) -> list[Entry]:
        return [*self.stages, *self.decisions]

    def merged(self, other: "Entries") -> "Entries":
        """Return the entries of both, each stage with the higher of its counts."""
        stages = sorted([*self.stages, *other.stages], key=lambda stage: stage.taken)
        decisions = [*self.decisions, *other.decisions]
        return Entries(stages=_joined(stages), decisions=_joined(decisions))

    def limits(self, digests: frozenset[str]) -> dict[str, PrivacyLimit]:
        """Return the limit of each of these texts and persons that has one."""
        latest: dict[str, PrivacyLimit | None] = {}
        for decision in sorted(self.decisions, key=lambda decision: decision.at):
            latest |= dict.fromkeys(digests & decision.digests, decision.limit)
        return {digest: limit for digest, limit in latest.items() if limit}

    def decide(self, digests: frozenset[str], limit: PrivacyLimit | None) -> None:
        """Set the limit of these texts and persons, or with None lift it."""
        before = self.limits(digests)
        if changed := frozenset(digest for digest in digests if before.get(digest) != limit):
            # A clock that was set back must not let an earlier decision win.
            later = (decision.at + datetime.resolution for decision in self.decisions)
            at = max([datetime.now(UTC), *later])
            self.decisions.append(Decision(digests=changed, limit=limit, at=at))


class Ledger:
    """One ledger, of which each of the `files` is a copy. Any `older` files are only read.

    One that is not `shared` among processes takes no lock.
    """

    def __init__(self, *files: Path, older: Sequence[Path] = (), shared: bool = True) -> None:
        self.files = [*dict.fromkeys(file.resolve() for file in files)]
        self._older, self._shared = older, shared

    def read(self) -> Entries:
        """Return the merged entries of all its files."""
        return reduce(Entries.merged, self._read_each().values(), Entries())

    @contextmanager
    def changing(self, remembered: Entries | None = None) -> Iterator[Entries]:
        """Yield the entries under a lock, and then update each copy that differs from them.

        Nothing is stored if the block fails. The entries that a process has `remembered` count even
        if the files have since lost them.
        """
        with ExitStack() as locks:
            for file in sorted(self.files):
                file.parent.mkdir(parents=True, exist_ok=True)
                if self._shared and not file.is_dir():
                    locks.enter_context(FileLock(f"{file}.lock"))
            stored = self._read_each()
            entries = reduce(Entries.merged, [*stored.values(), remembered or Entries()], Entries())
            yield entries
            for file in self.files:
                if stored[file].model_dump() != entries.model_dump():
                    write_json(file, FORMAT_VERSION, entries, 0o600)

    def _read_each(self) -> dict[Path, Entries]:
        return {file: Entries.read(file) for file in [*self.files, *self._older]}


def _joined(entries: Sequence[_SomeEntry]) -> list[_SomeEntry]:
    """Keep the last entry of each id, with the digests of all of them."""
    joined: dict[str, _SomeEntry] = {}
    for entry in entries:
        digests = entry.digests | joined.get(entry.id, entry).digests
        joined[entry.id] = entry.model_copy(update={"digests": digests})
    return [*joined.values()]


class _Version1Stage(BaseModel):
    limit: PrivacyLimit
    sampling_rate: float
    noise_multiplier: float
    allowed: int
    taken: int
    after: int
    last_step_at: datetime | None = None


class _Version1(BaseModel):
    stages: list[_Version1Stage]
    texts: list[str] = []


def _migrate(stored: dict[str, Any], version: int) -> None:
    """Version 1 had a file for each data set, with its steps and a sample of its texts."""
    old = _Version1.model_validate(stored)
    stored["stages"], stored["decisions"] = [], []
    for stage in old.stages:
        # The id must be the same at every reading, or the steps would be counted twice.
        facts = stage.limit, stage.noise_multiplier, stage.after, old.texts
        entry = {"id": digest_of(repr(facts)), "sample": old.texts, "covers_its_files_data": True}
        one_run = {"runs": 1, "run_steps": stage.allowed}
        stored["stages"].append(stage.model_dump() | entry | one_run)
        decided_at = stage.last_step_at or _LONG_AGO
        stored["decisions"] = [entry | {"limit": stage.limit, "at": decided_at}]
