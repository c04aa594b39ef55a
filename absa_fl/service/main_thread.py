"""Lets the event loop's thread have the main thread run the model.

The main thread has loaded the model, and so has its OpenMP threads. Any other would start a second
set, and once there are more of them than cores, they sleep between a batch's operations.
"""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_POLL_SECONDS = 0.1

_Value = TypeVar("_Value")


class MainThreadExecutor(Executor):
    """Runs what is submitted on the thread that calls `work_while`."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, fn: Callable[..., _Value], /, *args: Any, **kwargs: Any) -> Future[_Value]:
        future: Future[_Value] = Future()
        self._calls.put(partial(_settle, future, partial(fn, *args, **kwargs)))
        return future

    def work_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            with suppress(Empty):
                self._calls.get(timeout=_POLL_SECONDS)()


def _settle(future: Future[_Value], call: Callable[[], _Value]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
