"""The interface of a tracker, TensorBoard's tracker, and the files that trackers leave behind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from absa_fl.core import events

Outcome = Literal["FINISHED", "KILLED", "FAILED"]  # In MLflow's words.

MLFLOW_RECORD = ".absa-fl-mlflow.json"
_EVENTS_FOLDER, _EVENTS_SUFFIX = "tensorboard", ".absa-fl"
_FLUSH_SECONDS = 5


class Tracker(ABC):
    """Records a run. Its constructor checks that it can be used, and records nothing yet."""

    @abstractmethod
    def start(self, parameters: Mapping[str, str], step: int) -> None:
        """Begin the tracked run, or continue it after `step` if the run's folder has one."""

    @abstractmethod
    def log(self, values: Mapping[str, float], step: int) -> None:
        """Record the values that the run has at `step`."""

    @abstractmethod
    def close(self, outcome: Outcome) -> None:
        """Write what is left, and record how the run has ended."""


class TensorBoardTracker(Tracker):
    """Writes event files into the run's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / _EVENTS_FOLDER
        events.info(f"Track    TensorBoard, in {self._folder}")

    def start(self, parameters: Mapping[str, str], step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # A run that was killed has logged steps beyond its checkpoint. TensorBoard drops those.
        self._writer = SummaryWriter(
            str(self._folder),
            purge_step=step + 1,
            flush_secs=_FLUSH_SECONDS,
            filename_suffix=_EVENTS_SUFFIX,
        )
        listed = "\n".join(f"    {key} = {value}" for key, value in parameters.items())
        self._writer.add_text("settings", listed, step)

    def log(self, values: Mapping[str, float], step: int) -> None:
        for key, value in values.items():
            self._writer.add_scalar(key, value, step)

    def close(self, outcome: Outcome) -> None:
        self._writer.close()


def forget_tracked_run(folder: Path) -> None:
    """Remove what trackers wrote for the earlier run in `folder`, so that a new one starts anew."""
    for file in (folder / _EVENTS_FOLDER).glob(f"events.out.tfevents.*{_EVENTS_SUFFIX}"):
        file.unlink()
    (folder / MLFLOW_RECORD).unlink(missing_ok=True)
