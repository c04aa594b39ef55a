"""`--track tensorboard`: event files in the run's folder."""

from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from absa_fl.runtime import events
from absa_fl.tracking.tracker import EVENTS_FOLDER, EVENTS_SUFFIX, Outcome, Tracker

_FLUSH_SECONDS = 5


class TensorBoardTracker(Tracker):
    _writer: SummaryWriter

    def __init__(self, folder: Path) -> None:
        self._folder = folder / EVENTS_FOLDER
        events.info(f"Track    TensorBoard, in {self._folder}")

    def start(self, parameters: Mapping[str, str], step: int) -> None:
        # A run that was killed has logged steps beyond its checkpoint. TensorBoard drops those.
        self._writer = SummaryWriter(
            str(self._folder),
            purge_step=step + 1,
            flush_secs=_FLUSH_SECONDS,
            filename_suffix=EVENTS_SUFFIX,
        )
        listed = "\n".join(f"    {key} = {value}" for key, value in parameters.items())
        self._writer.add_text("settings", listed, step)

    def log(self, values: Mapping[str, float], step: int) -> None:
        for key, value in values.items():
            self._writer.add_scalar(key, value, step)

    def close(self, outcome: Outcome) -> None:
        self._writer.close()
