"""Ctrl-C, SIGTERM and SIGHUP. They stop a command at once, unless work has to be saved first."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from absa_fl.core.errors import Interrupted

EXIT_STATUS = 130

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_requested = threading.Event()
_in_users_program = threading.Event()
_deferring: list[None] = []  # An entry for each `deferred` block that is running.


def listen() -> None:
    """Take over the signals. Only the main thread can, so on another this does nothing."""
    if _on_main_thread():
        for number in _SIGNALS:
            # Under nohup, SIGHUP is ignored and has to stay so.
            if number != signal.SIGHUP or signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _on_signal)


@contextmanager
def listening() -> Iterator[None]:
    """Take over the signals for a block of a user's program, which a second signal never exits."""
    if not _on_main_thread():
        try:
            yield
        finally:
            _requested.clear()  # Code can request a stop too, which must not outlast the block.
        return
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    _in_users_program.set()
    listen()
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _in_users_program.clear()
        _requested.clear()


def request() -> None:
    """Ask the work to stop, as a first signal does in a `deferred` block."""
    _requested.set()


def requested() -> bool:
    return _requested.is_set()


def check() -> None:
    """Raise `Interrupted` if a stop has been requested."""
    if requested():
        raise Interrupted("Stopped.")


@contextmanager
def deferred() -> Iterator[None]:
    """Let a first signal in the block only set `requested`, which the code must look at."""
    _deferring.append(None)
    try:
        yield
    finally:
        _deferring.pop()


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _on_signal(number: int, frame: FrameType | None) -> None:
    if requested():
        if number == signal.SIGHUP:  # A terminal that closes sends it twice.
            return
        if _in_users_program.is_set():
            raise KeyboardInterrupt
        # Safe even in mid-write: every file is replaced atomically.
        os._exit(EXIT_STATUS)
    request()
    if not _deferring:
        raise KeyboardInterrupt
