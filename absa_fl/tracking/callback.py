"""Passes a run's events to a program's `on_event`, in their public form."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from absa_fl import events as public
from absa_fl.errors import AbsaError, Interrupted
from absa_fl.runs.events import EpochFinished, StepFinished, TrainingStarted
from absa_fl.runtime import events, interrupt
from absa_fl.tracking.main_training import of_main_training

OnEvent = Callable[[public.Event], object]


@contextmanager
def calling(on_event: OnEvent | None) -> Iterator[None]:
    """Call `on_event` while the block runs.

    If it raises, the run is stopped as by Ctrl-C, so that it saves a checkpoint. The exception is
    raised again once the block has ended.
    """
    if on_event is not None and not callable(on_event):
        raise AbsaError(f"Give on_event a function of one event, not {type(on_event).__name__}.")
    raised: list[Exception] = []

    def listen(event: events.Event) -> None:
        if on_event is not None and not raised and (told := _public_form(event)):
            try:
                on_event(told)
            except Exception as error:
                raised.append(error)
                interrupt.request()

    try:
        with events.listening(of_main_training(listen)):
            yield
    except Interrupted as stop:
        if not raised:
            raise
        raised[0].add_note(str(stop))
    if raised:
        raise raised[0]


def _public_form(event: events.Event) -> public.Event | None:
    match event:
        case TrainingStarted(step=step, total_steps=total, epochs=epochs):
            return public.TrainingStarted(step=step, total_steps=total, epochs=epochs)
        case StepFinished(step, total, loss):
            return public.StepFinished(step=step, total_steps=total, loss=_loss(loss))
        case EpochFinished(epoch, epochs):
            return public.EpochFinished(
                epoch=epoch.epoch,
                epochs=epochs,
                step=epoch.step,
                loss=_loss(epoch.loss),
                dev_f1={name: scores.f1 for name, scores in epoch.dev.items()},
                mean_dev_f1=epoch.mean_dev_f1,
            )
        case events.Warned(text):
            return public.Warned(text=text)
    return None


def _loss(loss: float | None) -> float:
    return math.nan if loss is None else float(loss)
