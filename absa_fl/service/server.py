"""Runs the service under uvicorn, and bounds what slow, silent and vanished clients can hold."""

import asyncio
import gc
import json
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from absa_fl.core import events, interrupt
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.service.access import Access
from absa_fl.service.app import create_app
from absa_fl.service.batcher import PROBE, ServedModel
from absa_fl.service.limits import Limits

# The model's thread needs the GIL back after each of a batch's hundreds of operations. By default,
# an event loop that is busy refusing requests keeps it for 5 ms each time.
_SWITCH_SECONDS = 0.0002
_POLL_SECONDS = 0.1

_TOO_MANY_BODY = json.dumps({"detail": "The service has too many connections. Try again shortly."})
_TOO_MANY = (
    "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n"
    f"connection: close\r\ncontent-length: {len(_TOO_MANY_BODY)}\r\n\r\n{_TOO_MANY_BODY}"
).encode()


def serve_until_stopped(
    model: ServedModel, listening: socket.socket, access: Access, limits: Limits
) -> None:
    """Serve until the first signal, and finish the requests in flight. A second one ends all."""
    model.answer([PROBE])  # A model that cannot run ends the command, and fails no request.
    gc.freeze()  # Otherwise each full collection holds up all requests to visit old objects.
    sys.setswitchinterval(_SWITCH_SECONDS)
    worker, at_once = _OwnThreadsExecutor(), model.batches_at_once
    server = HttpServer(create_app(model, worker, access, limits, at_once), listening, limits)
    for _ in range(at_once - 1):
        threading.Thread(target=worker.work_while, args=[lambda: True], daemon=True).start()
    with interrupt.deferred():
        server.start()
        address = Address(*listening.getsockname()[:2])
        routes = "/predict, /mentions" + ", /extract" * bool(model.extraction)
        events.info(f"Serving POST {routes}, and a page, at http://{address}")
        worker.work_while(lambda: server.is_alive() and not interrupt.requested())
        if not interrupt.requested():
            raise AbsaError("The HTTP server has stopped by itself. Start it again.")
        server.stop()
        events.log("Stopping, once the requests in flight are answered.")
        worker.work_while(server.is_alive)
    events.log("Stopped.")


class HttpServer(threading.Thread):
    """Runs uvicorn on a thread of its own."""

    def __init__(self, app: FastAPI, listening: socket.socket, limits: Limits) -> None:
        super().__init__(name="http", daemon=True)
        connection: Any = partial(_BoundedConnection, limits)
        config = uvicorn.Config(
            app,
            http=connection,
            ws="none",
            lifespan="on",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=limits.keep_alive_seconds,
            # A request's address, or an exception's message, could hold a review.
            access_log=False,
            log_config=None,
            log_level="critical",
        )
        self._server, self._listening = uvicorn.Server(config), listening

    def run(self) -> None:
        self._server.run([self._listening])

    def stop(self) -> None:
        """Close the port. The thread ends when the requests in flight are answered."""
        self._server.should_exit = True


class _BoundedConnection(H11Protocol):
    """A connection that is dropped if its client keeps it waiting, or if room is needed.

    It subclasses uvicorn's internal protocol because no option of uvicorn, Hypercorn, Granian or
    aiohttp caps the open connections or drops a client that does not read its response.

    A connection whose request waits for the model is never dropped. Of uvicorn's two parsers, only
    this one limits the size of a request's head.
    """

    def __init__(self, limits: Limits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._wait_seconds = limits.keep_alive_seconds + limits.body_seconds
        self._deadline: asyncio.TimerHandle | None = None
        self._waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_deadline()
        if len(self.connections) > self._limits.connections:
            evictable = (other for other in self._oldest_first() if other._waits_for_client())
            next(evictable)._evict()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        # Pipelined requests pile up in the parser if they come faster than they are answered.
        if self.flow.read_paused and len(self.conn.trailing_data[0]) > self._limits.body_bytes:
            self.transport.abort()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_deadline()

    def pause_writing(self) -> None:
        """Drop the clients that have left a response unread longest, if too much is unsent."""
        super().pause_writing()
        room = self._limits.unsent_bytes - self.transport.get_write_buffer_size()
        for other in reversed(self._oldest_first()):
            if other is self:
                continue
            room -= (unsent := other.transport.get_write_buffer_size())
            if unsent and room < 0:
                other.transport.abort()

    def shutdown(self) -> None:
        super().shutdown()
        self._wait_seconds = self._limits.stopping_seconds
        self._restart_deadline()

    def _oldest_first(self) -> "list[_BoundedConnection]":
        """Return all open connections, beginning with the one that has waited longest."""
        connections = cast("set[_BoundedConnection]", self.connections)
        return sorted(connections, key=lambda connection: connection._waiting_since)

    def _waits_for_client(self) -> bool:
        cycle = self.cycle
        return not cycle or cycle.response_complete or cycle.more_body or self.flow.write_paused

    def _restart_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._waiting_since = time.perf_counter()  # uvloop's own clock ticks in milliseconds.
        self._deadline = self.loop.call_later(self._wait_seconds, self._on_deadline)

    def _on_deadline(self) -> None:
        if self._waits_for_client():
            self.transport.abort()
        else:
            self._restart_deadline()

    def _evict(self) -> None:
        """Make room. A request that is on its way over this connection gets 503."""
        cycle = self.cycle
        in_mid_response = cycle and cycle.response_started and not cycle.response_complete
        if not (in_mid_response or self.transport.is_closing()):
            self.transport.write(_TOO_MANY)
        self.transport.abort()
        self.connections.discard(self)  # At once, since more may arrive before it has closed.


class _OwnThreadsExecutor(Executor):
    """Runs what is submitted on the threads that call `work_while`.

    For torch that is the main thread alone, which has its OpenMP threads. Any other would start a
    second set, and once there are more of them than cores, they sleep between a batch's operations.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        self._calls.put(call)
        return future

    def work_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            with suppress(Empty):
                self._calls.get(timeout=_POLL_SECONDS)()
