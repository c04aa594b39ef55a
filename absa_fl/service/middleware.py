"""What every request passes through: the access check, the reading of its body, and metrics."""

import asyncio
import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from absa_fl.service.access import PATHS_WITH_TOKEN, Access
from absa_fl.service.limits import Limits, Refusal, busy, client_left, failed, log_fault

# A body up to this size is always taken, so that slow uploads cannot shut it out.
SMALL_BODY = 32 * 2**10

_SECONDS_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_ITEMS_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class Metrics:
    """The service's Prometheus metrics. No label takes its value from a client."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "absa_fl_requests", "Requests that have ended.", ["path", "status"], registry=registry
        )
        self.request_seconds = Histogram(
            "absa_fl_request_seconds",
            "The time from a request's head to its answer, if that was 200.",
            ["path"],
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )
        self.queued_requests = Gauge(
            "absa_fl_queued_requests",
            "Requests that wait for the model, or are being computed.",
            registry=registry,
        )
        self.batch_items = Histogram(
            "absa_fl_batch_items",
            "The items in a batch.",
            buckets=_ITEMS_BUCKETS,
            registry=registry,
        )
        self.batch_seconds = Histogram(
            "absa_fl_batch_seconds",
            "The model's time for a batch.",
            buckets=_SECONDS_BUCKETS,
            registry=registry,
        )

    def count_request(self, path: str, status: int, seconds: float) -> None:
        self.requests.labels(path, status).inc()
        if status == 200:  # Refusals are quick, and would make an overloaded service look fast.
            self.request_seconds.labels(path).observe(seconds)


class Guard:
    """ASGI middleware that checks access, sends refusals and faults as JSON, and counts requests.

    The metrics name the known `paths`, and count any other as "other", since it could be a review.
    """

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
        """Let the app answer, or return its refusal, without the traceback that holds the body."""
        try:
            self._access.check_origin(headers := Headers(scope=scope))
            # An unknown path needs the token too, since the router takes "/extract\n" as a match.
            if scope["path"] not in self._paths or scope["path"] in PATHS_WITH_TOKEN:
                self._access.check_token(headers)
            await self._app(scope, exchange.receive, exchange.send)
        except Refusal as refusal:
            return Refusal(refusal.status, refusal.detail, refusal.headers)
        except Exception as error:
            log_fault(error)
            return failed()
        return None


class BodyReader:
    """Receives the bodies of requests, in bounded memory and time."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._arriving = 0  # The bytes that have come of all unfinished bodies.

    async def read(self, request: Request) -> bytes:
        """Return the request's body, which has to be declared as JSON."""
        # A browser sends this type for another site only if the server agrees, and ours never does.
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind != "application/json":
            raise Refusal(415, "Send JSON, with the header 'Content-Type: application/json'.")
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "Send the body without compression.")
        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(seconds := self._limits.body_seconds):
                return await self._receive(request)
        except TimeoutError:
            detail = f"The body did not arrive within {seconds:g} seconds."
            raise Refusal(408, detail, {"Connection": "close"}) from None
        except ClientDisconnect:
            raise client_left() from None

    async def _receive(self, request: Request) -> bytes:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                self._arriving += len(chunk)
                self._check_size(len(body))  # A chunked body declares no length.
                if len(body) > SMALL_BODY and self._arriving > self._limits.arriving_bytes:
                    raise busy("Too many large requests are arriving.")
            return bytes(body)
        finally:
            self._arriving -= len(body)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.body_bytes):
            raise Refusal(413, f"A body may have {limit:,} bytes. Send fewer texts at a time.")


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
