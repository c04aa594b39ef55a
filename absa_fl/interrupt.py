"""Ctrl-C and SIGTERM. They stop a command at once, except where work has to be saved first."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from absa_fl.errors import Interrupted

EXIT_STATUS = 130

_requested = threading.Event()
_deferring: list[None] = []


def listen() -> None:
    """Take over both signals. Only the main thread may call this."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _on_signal)


def request() -> None:
    _requested.set()


def requested() -> bool:
    return _requested.is_set()


def check() -> None:
    if requested():
        raise Interrupted("Stopped.")


@contextmanager
def deferred() -> Iterator[None]:
    """Inside, a first signal only sets `requested`, and the code must look at it."""
    _deferring.append(None)
    try:
        yield
    finally:
        _deferring.pop()


def _on_signal(number: int, frame: FrameType | None) -> None:
    if requested():
        # Safe even in mid-write: every file is replaced atomically.
        os._exit(EXIT_STATUS)
    request()
    if not _deferring:
        raise KeyboardInterrupt
