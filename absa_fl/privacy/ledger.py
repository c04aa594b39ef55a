"""A node's record of every private step that it has taken, in any run.

    ledger = Ledger(file)
    stage = next_stage(ledger.read().stages, limit, sampling_rate=0.2, steps=25)
    ledger.spend(stage)  # Before each step's result leaves the node.

A *stage* is the time for which the owner keeps one limit. Its first step fixes its sampling rate,
its noise and its number of steps, so a server can use steps up and can change nothing else.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field

from absa_fl.errors import AbsaError, ReportableError
from absa_fl.privacy.accountant import NoisySteps, epsilon_of, least_noise
from absa_fl.privacy.options import PrivacyLimit, SamplingRate
from absa_fl.storage.versioned import read_json, write_json

FORMAT_VERSION = 1

_REMEDY = "Restore it from a copy. Without it, nobody can say what these texts have given away."


class Stage(BaseModel):
    limit: PrivacyLimit
    sampling_rate: SamplingRate
    noise_multiplier: float = Field(ge=0, allow_inf_nan=False)
    allowed: int = Field(ge=0)  # The steps that reach the limit, after all earlier stages.
    taken: int = Field(default=0, ge=0)
    after: int = Field(ge=0)  # The steps of all earlier stages.
    last_step_at: datetime | None = None

    @property
    def left(self) -> int:
        return max(self.allowed - self.taken, 0)

    def is_same_as(self, other: "Stage") -> bool:
        progress = {"taken", "last_step_at"}
        return self.model_dump(exclude=progress) == other.model_dump(exclude=progress)


class Entries(BaseModel):
    stages: list[Stage]
    texts: list[str] = []  # Digests of some texts, by which a moved file is recognised.


def spent(stages: Sequence[Stage], delta: float) -> float:
    return epsilon_of(_history(stages), delta)


def next_stage(
    stages: Sequence[Stage], limit: PrivacyLimit, sampling_rate: float, steps: int
) -> Stage:
    """Return the stage that is under way, or a new one that spends what is left in `steps`."""
    if stages and stages[-1].limit == limit:
        return stages[-1]
    noise = least_noise(_history(stages), sampling_rate, steps, limit.epsilon, limit.delta)
    return Stage(
        limit=limit,
        sampling_rate=sampling_rate,
        noise_multiplier=noise or 0,
        allowed=steps if noise else 0,
        after=sum(one.taken for one in stages),
    )


class Ledger:
    """A ledger's file. One that is `shared` may be used by several processes at once."""

    def __init__(self, file: Path, shared: bool = True) -> None:
        self.file, self._shared = file, shared

    def read(self) -> Entries:
        if self.file.is_dir():
            raise AbsaError(f"{self.file} is a folder. Give --ledger a file's name.")
        if not self.file.exists():
            return Entries(stages=[])
        return read_json(self.file, FORMAT_VERSION, Entries, _REMEDY)

    def note_texts(self, digests: list[str]) -> None:
        """Record which texts the ledger is for. That also shows that it can be written."""
        with self._lock():
            self._write(Entries(stages=self.read().stages, texts=digests))

    def spend(self, stage: Stage) -> Stage:
        """Put one more step of `stage` on the disk and return the stage, or refuse the step."""
        with self._lock():
            entries = self.read()
            if not (entries.stages and entries.stages[-1].is_same_as(stage)):
                if stage.taken or stage.after != sum(one.taken for one in entries.stages):
                    raise ReportableError(
                        "Its privacy ledger has changed since this run began, so it takes no step."
                    )
                entries.stages.append(stage.model_copy())
            current = entries.stages[-1]
            if not current.left:
                raise ReportableError(
                    f"It has spent its epsilon of {stage.limit.epsilon:g}, and takes no more steps."
                )
            current.taken = max(current.taken, stage.taken) + 1
            current.last_step_at = datetime.now(UTC).replace(microsecond=0)
            self._write(entries)
            return current

    def _write(self, entries: Entries) -> None:
        write_json(self.file, FORMAT_VERSION, entries, 0o600)

    def _lock(self) -> AbstractContextManager[object]:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{self.file}.lock") if self._shared else nullcontext()


def _history(stages: Sequence[Stage]) -> tuple[NoisySteps, ...]:
    return tuple(NoisySteps(one.sampling_rate, one.noise_multiplier, one.taken) for one in stages)
