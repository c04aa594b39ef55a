"""Tells a run's own training from those that follow it for `--compare-alone` and `--folds`."""

from absa_fl.runs.events import EpochFinished, StepFinished, TrainingEnded, TrainingStarted
from absa_fl.runtime.events import Event, Listener


def of_main_training(listener: Listener) -> Listener:
    """Return a listener that passes on every event but the steps and epochs of other models."""
    under_way = False

    def listen(event: Event) -> None:
        nonlocal under_way
        if isinstance(event, TrainingStarted | TrainingEnded):
            under_way = isinstance(event, TrainingStarted)
        if under_way or not isinstance(event, StepFinished | EpochFinished):
            listener(event)

    return listen
