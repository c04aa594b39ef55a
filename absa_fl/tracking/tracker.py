"""What a run needs from a tracker, and the files that trackers leave in the run's folder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

Outcome = Literal["FINISHED", "KILLED", "FAILED"]  # In MLflow's words.

EVENTS_FOLDER, EVENTS_SUFFIX = "tensorboard", ".absa-fl"
MLFLOW_RECORD = ".absa-fl-mlflow.json"


class Tracker(ABC):
    """Making one checks that it can be used. Nothing is recorded before `start`."""

    @abstractmethod
    def start(self, parameters: Mapping[str, str], step: int) -> None:
        """Begin the tracked run, or continue it after `step` if the run's folder has one."""

    @abstractmethod
    def log(self, values: Mapping[str, float], step: int) -> None:
        """Record the values that the run has at `step`."""

    @abstractmethod
    def close(self, outcome: Outcome) -> None:
        """Write what is left, and record how the run has ended."""


def forget_tracked_run(folder: Path) -> None:
    """Remove what trackers wrote for the earlier run in `folder`, so that a new one starts anew."""
    for file in (folder / EVENTS_FOLDER).glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"):
        file.unlink()
    (folder / MLFLOW_RECORD).unlink(missing_ok=True)
