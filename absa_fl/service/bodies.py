"""Receives the bodies of requests, in bounded memory and time."""

import asyncio

from starlette.requests import ClientDisconnect, Request

from absa_fl.service.limits import Limits
from absa_fl.service.refusal import Refusal, busy, client_left

# A body up to this size is always taken, so that slow uploads cannot shut it out.
SMALL_BODY = 32 * 2**10


class BodyReader:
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
        if size > (most := self._limits.body_bytes):
            raise Refusal(413, f"A body may have {most:,} bytes. Send fewer texts at a time.")
