"""What happens around every request: access, refusals, faults and metrics."""

import time
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from absa_fl.service.access import Access
from absa_fl.service.metrics import Metrics
from absa_fl.service.refusal import Refusal, report_fault

NEED_THE_TOKEN = ("/predict", "/extract", "/metrics")


class Guard:
    """The metrics name the `paths`, and count any other as "other", since it could be a review."""

    def __init__(
        self, app: ASGIApp, access: Access, metrics: Metrics, paths: Collection[str]
    ) -> None:
        self._app, self._access, self._metrics, self._paths = app, access, metrics, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, exchange = time.perf_counter(), _Exchange(receive, send)
        if refusal := await self._refusal_of(scope, exchange):
            response = JSONResponse({"detail": refusal.detail}, refusal.status, refusal.headers)
            await response(scope, exchange.receive, exchange.send)
        path = scope["path"] if scope["path"] in self._paths else "other"
        self._metrics.count_request(path, exchange.status, time.perf_counter() - began)
        await exchange.end()

    async def _refusal_of(self, scope: Scope, exchange: "_Exchange") -> Refusal | None:
        """Let the app answer. If it does not, return why, without the frames that hold the body."""
        try:
            self._access.check_origin(headers := Headers(scope=scope))
            # An unknown path needs the token too, since the router takes "/extract\n" as a match.
            if scope["path"] not in self._paths or scope["path"] in NEED_THE_TOKEN:
                self._access.check_token(headers)
            await self._app(scope, exchange.receive, exchange.send)
        except Refusal as refusal:
            return Refusal(refusal.status, refusal.detail, refusal.headers)
        except Exception as error:
            return report_fault(error)
        return None


class _Exchange:
    """One request and its response, which is sent at once but ends only after the request has.

    To close a connection on an unread body resets it. A client that reads only when it has sent
    everything, as most do, would then see a broken connection and not why it was refused.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.status, self._has_more, self._left_open = 0, True, False

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_more = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        elif self._has_more and self.status != 408:
            message, self._left_open = {**message, "more_body": True}, True
        await self._send(message)

    async def end(self) -> None:
        """Discard the rest of the body. The connection's own deadline bounds the wait."""
        if self._left_open:
            while self._has_more:
                await self.receive()
            await self._send({"type": "http.response.body"})
