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
from pathlib import Path
from typing import Annotated, Any, TypeVar

from filelock import FileLock
from pydantic import (
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    model_validator,
)

from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import read_json, write_json
from absa_fl.privacy.options import PrivacyLimit, SamplingRate

FORMAT_VERSION = 2

_REMEDY = "Restore it from a copy. Without it, nobody can say what these texts have given away."
_SAMPLE_SIZE, _SAMPLE_DIGITS = 500, 10  # Version 1 kept the lowest digests alone, and shorter.
_SAME_DATA = 0.2  # Of the smaller data set's texts. Unrelated ones share a few stock phrases.
_LONG_AGO = datetime.fromtimestamp(0, UTC)

# In the file they are one string, which reads far faster than a list.
Digests = Annotated[
    frozenset[str],
    BeforeValidator(lambda given: given.split() if isinstance(given, str) else given),
    PlainSerializer(lambda digests: " ".join(sorted(digests))),
]


def digest_of(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


class Entry(BaseModel):
    """Something that holds for the texts and persons with these `digests`."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    digests: Digests = frozenset()
    sample: Digests = frozenset()  # Only an entry from format version 1 has this.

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


_SomeEntry = TypeVar("_SomeEntry", bound=Entry)


class Entries(BaseModel):
    stages: list[Stage] = []
    decisions: list[Decision] = []
    version: int = Field(default=FORMAT_VERSION, exclude=True)  # Of the file that they came from.

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: Any) -> Any:
        if not isinstance(stored, dict) or stored.get("version") != 1:
            return stored
        old = _Version1.model_validate(stored)
        stages, decisions = [], []
        for stage in old.stages:
            facts = stage.limit, stage.noise_multiplier, stage.after, old.texts
            own = {"id": digest_of(repr(facts)), "sample": old.texts}
            stages.append(stage.model_dump() | own | {"runs": 1, "run_steps": stage.allowed})
            decisions = [own | {"limit": stage.limit, "at": stage.last_step_at or _LONG_AGO}]
        return {"version": 1, "stages": stages, "decisions": decisions}

    @staticmethod
    def read(file: Path) -> "Entries":
        if file.is_dir():
            raise AbsaError(f"{file} is a folder. Give --ledger a file's name.")
        return read_json(file, FORMAT_VERSION, Entries, _REMEDY) if file.exists() else Entries()

    @property
    def all(self) -> list[Entry]:
        return [*self.stages, *self.decisions]

    def merged(self, other: "Entries") -> "Entries":
        stages = sorted([*self.stages, *other.stages], key=lambda stage: stage.taken)
        return Entries(
            stages=_joined(stages), decisions=_joined([*self.decisions, *other.decisions])
        )

    def limits(self, digests: frozenset[str]) -> dict[str, PrivacyLimit]:
        """Return the limit of each of these texts and persons that has one."""
        latest: dict[str, PrivacyLimit | None] = {}
        for decision in sorted(self.decisions, key=lambda decision: decision.at):
            latest |= dict.fromkeys(digests & decision.digests, decision.limit)
        return {digest: limit for digest, limit in latest.items() if limit}

    def decide(self, digests: frozenset[str], limit: PrivacyLimit | None) -> None:
        """Set the limit of these texts and persons, or with None lift it."""
        before = self.limits(digests)
        if changed := frozenset(one for one in digests if before.get(one) != limit):
            # A clock that was set back must not let an earlier decision win.
            at = max([datetime.now(UTC), *(one.at + datetime.resolution for one in self.decisions)])
            self.decisions.append(Decision(digests=changed, limit=limit, at=at))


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


class Ledger:
    """One ledger, of which each of the `files` is a copy. Any `older` files are only read.

    One that is not `shared` among processes takes no lock.
    """

    def __init__(self, *files: Path, older: Sequence[Path] = (), shared: bool = True) -> None:
        self.files = [*dict.fromkeys(file.resolve() for file in files)]
        self._older, self._shared = older, shared

    def read(self) -> Entries:
        entries = Entries()
        for file in dict.fromkeys([*self.files, *self._older]):
            entries = entries.merged(Entries.read(file))
        return entries

    @contextmanager
    def changing(self, remembered: Entries | None = None) -> Iterator[Entries]:
        """Yield the entries under a lock, and store them unless the block fails.

        The entries that a process has `remembered` count even if the files have since lost them.
        """
        with ExitStack() as locks:
            for file in sorted(self.files):
                file.parent.mkdir(parents=True, exist_ok=True)
                if self._shared and not file.is_dir():
                    locks.enter_context(FileLock(f"{file}.lock"))
            entries = self.read().merged(remembered or Entries())
            yield entries
            for file in self.files:
                write_json(file, FORMAT_VERSION, entries, 0o600)


def _joined(entries: Sequence[_SomeEntry]) -> list[_SomeEntry]:
    """Keep the last entry of each id, with the digests of all of them."""
    joined: dict[str, _SomeEntry] = {}
    for entry in entries:
        digests = entry.digests | joined.get(entry.id, entry).digests
        joined[entry.id] = entry.model_copy(update={"digests": digests})
    return [*joined.values()]
