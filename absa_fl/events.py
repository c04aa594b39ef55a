"""The events that `absa_fl.train` passes to its `on_event` function.

A run sends one `TrainingStarted`, then `StepFinished` events with an `EpochFinished` after each
epoch. `Warned` can come at any time. Models that are trained only for comparison send no steps or
epochs. A later release may add events and attributes, so ignore those that you do not know.

Example:
    Print each epoch's dev score::

        import absa_fl
        from absa_fl.events import EpochFinished, Event

        def show(event: Event) -> None:
            if isinstance(event, EpochFinished):
                print(f"Epoch {event.epoch} of {event.epochs}: {event.mean_dev_f1}")

        absa_fl.train(preset="quick", on_event=show, out="runs/watched")
"""

from dataclasses import dataclass

__all__ = ["EpochFinished", "Event", "StepFinished", "TrainingStarted", "Warned"]


class Event:
    """The base class of all events."""


@dataclass(frozen=True, kw_only=True)
class TrainingStarted(Event):
    """Training begins, or a resumed run goes on.

    Attributes:
        step: The steps that were taken before, which is 0 unless the run is resumed.
        total_steps: The steps that are planned for the whole run.
        epochs: The epochs that are planned. With `patience`, the run may end sooner.
    """

    step: int
    total_steps: int
    epochs: int


@dataclass(frozen=True, kw_only=True)
class StepFinished(Event):
    """The model's weights have been updated. Secure mode sends one for each round of steps.

    Attributes:
        step: The steps that have been taken so far.
        total_steps: The steps that are planned for the whole run.
        loss: The mean training loss of this epoch so far. It is NaN in a run with an epsilon,
            whose nodes send no loss.
    """

    step: int
    total_steps: int
    loss: float


@dataclass(frozen=True, kw_only=True)
class EpochFinished(Event):
    """An epoch has ended, and the model has been scored on the dev data.

    Attributes:
        epoch: The epoch's number, counted from 1.
        epochs: The epochs that are planned.
        step: The steps that have been taken so far.
        loss: The epoch's mean training loss, or NaN in a run with an epsilon.
        dev_f1: The score that chooses the best epoch, from 0 to 1, by the data set's name. It is
            empty without dev data.
        mean_dev_f1: The mean of `dev_f1`, or None without dev data.
    """

    epoch: int
    epochs: int
    step: int
    loss: float
    dev_f1: dict[str, float]
    mean_dev_f1: float | None


@dataclass(frozen=True, kw_only=True)
class Warned(Event):
    """The run has printed a warning, and goes on.

    Attributes:
        text: The warning's message.
    """

    text: str
