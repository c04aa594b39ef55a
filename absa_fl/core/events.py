"""How the code reports what it does. It emits typed events, and listeners decide what to show.

    with events.listening(received.append):
        events.warn("north is away.")
    assert received == [Warned("north is away.")]

The events here suit any work. Those of a training run are in absa_fl/runs/events.py, and the
listener that prints is in absa_fl/runs/terminal.py.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Event:
    """Something that has happened. A listener ignores the kinds that it does not know."""


@dataclass(frozen=True)
class Info(Event):
    """A line about what a command is doing or has found."""

    text: str


@dataclass(frozen=True)
class Activity(Event):
    """Something that can happen at any time of a long run, so that its time matters."""

    text: str


@dataclass(frozen=True)
class Warned(Event):
    """Something is amiss, and the work goes on."""

    text: str


@dataclass(frozen=True)
class StageStarted(Event):
    """A long piece of work has begun. `Progress` events about it follow."""

    title: str


@dataclass(frozen=True)
class Progress(Event):
    """The stage that began last has `done` so many of its `total` items."""

    done: int
    total: int
    note: str = ""


@dataclass(frozen=True)
class StageEnded(Event):
    """The stage that began last has finished or failed."""


Listener = Callable[[Event], None]

# These hold for the whole process, as a server's connections and its run have several threads.
_listeners: list[Listener] = []
_unmuted: list[tuple[type[Event], ...]] = [(Event,)]  # A stack, of which the last entry counts.


def emit(event: Event) -> None:
    """Pass `event` to every listener, once each, even if one was added several times."""
    if isinstance(event, _unmuted[-1]):
        for listener in dict.fromkeys(_listeners):
            listener(event)


def info(text: str) -> None:
    emit(Info(text))


def log(text: str) -> None:
    emit(Activity(text))


def warn(text: str) -> None:
    emit(Warned(text))


@contextmanager
def stage(title: str) -> Iterator[None]:
    """Emit `StageStarted` before the block, and `StageEnded` after it."""
    emit(StageStarted(title))
    try:
        yield
    finally:
        emit(StageEnded())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Pass every event to `listener` while the block runs."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def muted(*but: type[Event]) -> Iterator[None]:
    """Drop every event while the block runs, `but` those of these kinds."""
    _unmuted.append(but)
    try:
        yield
    finally:
        _unmuted.pop()
