"""The events that `train` passes to its `on_event`. This module is public.

    def show(event: absa_fl.events.Event) -> None:
        if isinstance(event, absa_fl.events.EpochFinished):
            print(event.epoch, event.mean_dev_f1)

A later release may add events and fields, so ignore those that you do not know.
"""

from dataclasses import dataclass

__all__ = ["EpochFinished", "Event", "StepFinished", "TrainingStarted", "Warned"]


class Event:
    """The base class of all events."""


@dataclass(frozen=True, kw_only=True)
class TrainingStarted(Event):
    """Training begins after `step` steps, which is 0 unless the run is resumed."""

    step: int
    total_steps: int
    epochs: int


@dataclass(frozen=True, kw_only=True)
class StepFinished(Event):
    """The model has taken `step` steps, and `loss` is the mean over this epoch so far.

    In a run with an epsilon the nodes tell no loss, so here and in `EpochFinished` it is NaN.
    """

    step: int
    total_steps: int
    loss: float


@dataclass(frozen=True, kw_only=True)
class EpochFinished(Event):
    """An epoch, counted from 1, has been scored on dev data.

    `dev_f1` has the score that chooses the epoch, from 0 to 1, by data set. Without dev data it is
    empty, and `mean_dev_f1` is None.
    """

    epoch: int
    epochs: int
    step: int
    loss: float
    dev_f1: dict[str, float]
    mean_dev_f1: float | None


@dataclass(frozen=True, kw_only=True)
class Warned(Event):
    """The run has printed a warning, and goes on."""

    text: str
