"""Bounds what slow, silent and vanished clients can hold.

uvicorn waits for ever for a request's head, and for a client to read its response.
"""

import asyncio
import json
import time
from typing import Any, cast

from uvicorn.protocols.http.h11_impl import H11Protocol

from absa_fl.service.limits import Limits

_DETAIL = json.dumps({"detail": "The service has too many connections. Try again shortly."})
_TOO_MANY = (
    "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n"
    f"connection: close\r\ncontent-length: {len(_DETAIL)}\r\n\r\n{_DETAIL}"
).encode()


class BoundedConnection(H11Protocol):
    """A connection that is dropped if its client keeps it waiting, or if room is needed.

    One whose request waits for the model is never dropped. Of uvicorn's two parsers, only this
    one limits the size of a request's head.
    """

    def __init__(self, limits: Limits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits, self._patience = limits, limits.keep_alive_seconds + limits.body_seconds
        self._deadline: asyncio.TimerHandle | None = None
        self._waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_deadline()
        if len(self.connections) > self._limits.connections:
            waiting = [one for one in self._open() if one._waits_for_client()]
            min(waiting, key=lambda one: one._waiting_since)._turn_away()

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
        for one in sorted(self._open() - {self}, key=lambda one: one._waiting_since, reverse=True):
            room -= (unsent := one.transport.get_write_buffer_size())
            if unsent and room < 0:
                one.transport.abort()

    def shutdown(self) -> None:
        super().shutdown()
        self._patience = self._limits.stopping_seconds
        self._restart_deadline()

    def _open(self) -> "set[BoundedConnection]":
        return cast("set[BoundedConnection]", self.connections)

    def _waits_for_client(self) -> bool:
        cycle = self.cycle
        return not cycle or cycle.response_complete or cycle.more_body or self.flow.write_paused

    def _restart_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._waiting_since = time.perf_counter()  # uvloop's own clock ticks in milliseconds.
        self._deadline = self.loop.call_later(self._patience, self._on_deadline)

    def _on_deadline(self) -> None:
        if self._waits_for_client():
            self.transport.abort()
        else:
            self._restart_deadline()

    def _turn_away(self) -> None:
        """Make room. A request that is on its way over this connection gets 503."""
        cycle = self.cycle
        in_mid_response = cycle and cycle.response_started and not cycle.response_complete
        if not (in_mid_response or self.transport.is_closing()):
            self.transport.write(_TOO_MANY)
        self.transport.abort()
        self.connections.discard(self)  # At once, since more may arrive before it has closed.
