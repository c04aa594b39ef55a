"""What another machine meets: only the Fleet API, only for invited keys, and a reason if not."""

import asyncio
import re
import time
from contextlib import suppress
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from absa_fl.core import events
from absa_fl.core.errors import USER_FAULTS, explain
from absa_fl.deployment import wire
from absa_fl.deployment.folder import FederationFolder, Roster
from absa_fl.federation import keys, records
from absa_fl.federation.flower_private import FLEET, superlink

_FLEET_PATH = re.compile(f"{FLEET}[a-z-]+")
_ASK = "Ask the coordinator for a new invitation."
_REPEAT_SECONDS = 60
_SILENCE_SECONDS = 300  # Then a transfer's connection is closed, to free its memory.


class _Refusal(Exception):
    def __init__(self, cause: str, fix: str = "", status: int = wire.REFUSED) -> None:
        self.cause, self.fix, self.status = cause, fix, status


class _Restarted(Exception):
    """The node has joined an earlier start of this server, and has to join this one."""


class Gate:
    """An ASGI app around the SuperLink's. It reads no body before it knows the sender."""

    def __init__(self, link: superlink.SuperLink, folder: FederationFolder) -> None:
        self._link, self._folder = link, folder
        self._roster, self._roster_stamp = Roster(address=""), (0, 0)
        self._nodes: dict[str, tuple[str, int]] = {}  # By public key: name and Flower's id.
        self._processes: dict[int, str | None] = {}
        self._held: dict[int, asyncio.Event] = {}  # Wakes each node's latest request.
        self._said_at: dict[str, float] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        link.grid.on_push = self._wake
        self._follow_roster()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loop, request = asyncio.get_running_loop(), Request(scope, receive)
        try:
            await self._serve(request, send)
        except _Refusal as refusal:
            host = request.client.host if request.client else "an unknown host"
            self._say(re.sub(r"[\d,]+ s ", "", refusal.cause), f"Refused {host}: {refusal.cause}")
            text = f"{refusal.cause} {refusal.fix}".strip()
            content = {"code": 0, "detail": text}  # As Flower words its own.
            headers = {"connection": "close", wire.REFUSAL_HEADER: quote(text)}
            await JSONResponse(content, refusal.status, headers)(scope, receive, send)
        except _Restarted:  # Unlike a refusal, this makes the node connect again.
            await Response(None, wire.JOIN_AGAIN, {"connection": "close"})(scope, receive, send)
        except (ClientDisconnect, TimeoutError):
            pass  # The connection is closed, and the node is asked again once it is back.

    async def _serve(self, request: Request, send: Send) -> None:
        node, path = self._admit(request), request.scope["path"]
        body = await self._read(request, node)
        try:
            answer = self._link.answer(node, path, body)
        except Exception:  # Anything at all can be in the body.
            raise _Refusal("A node may send nothing but its own replies.") from None
        if path == superlink.PULL and not await self._hold(node):
            answer = b""
        if answer is not None:
            return await self._write(answer, send, node)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await request.receive()

        return await self._link.app(request.scope, replay, send)

    async def _read(self, request: Request, node: int) -> bytes:
        body, chunks = bytearray(), request.stream()
        while chunk := await asyncio.wait_for(anext(chunks), _SILENCE_SECONDS):
            body += chunk
            if len(body) % wire.SLICE_BYTES < len(chunk):  # Another slice is whole.
                self._link.grid.moved_at[node] = time.monotonic()
        return bytes(body)

    async def _write(self, body: bytes, send: Send, node: int) -> None:
        """Each slice waits until the node has taken earlier ones. Given the whole body at once,
        uvicorn would count the connection as idle, and close it in mid-transfer."""
        headers = [
            (b"content-type", b"application/protobuf"),
            (b"content-length", b"%d" % len(body)),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        for part in wire.slices(body):
            async with asyncio.timeout(_SILENCE_SECONDS):
                await send({"type": "http.response.body", "body": part, "more_body": True})
            if len(part) == wire.SLICE_BYTES:
                self._link.grid.moved_at[node] = time.monotonic()
        await send({"type": "http.response.body"})

    def release(self) -> None:
        """Let every held request go, before the server stops."""
        for node in list(self._held):
            self._wake(node)

    def _admit(self, request: Request) -> int:
        path = request.scope["path"]
        if request.method != "POST" or not _FLEET_PATH.fullmatch(path):
            raise _Refusal("Only Flower's Fleet API answers here.", status=403)
        if not (signed := superlink.signer(request.headers)):
            raise _Refusal("The request is not signed with a node's key.", status=401)
        self._follow_roster()
        key, ahead = keys.public_text(signed[0]), signed[1]
        if revoked := self._roster.revoked.get(key):
            raise _Refusal(f"The key of {revoked} has been revoked.", _ASK)
        if key not in self._nodes:
            raise _Refusal("The key is unknown to this federation.", _ASK)
        name, node = self._nodes[key]
        if not -superlink.MAX_BEHIND < ahead < superlink.MAX_AHEAD:
            raise _Refusal(
                f"The clock of {name} is {abs(ahead):,.0f} s "
                f"{'ahead of' if ahead > 0 else 'behind'} the server's.",
                "Set both machines' clocks by NTP.",
            )
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > wire.MAX_BODY_BYTES:
            limit = wire.MAX_BODY_BYTES // 2**20
            raise _Refusal(f"A request from {name} has no length, or is over {limit} MiB.")
        process = request.headers.get(wire.PROCESS_HEADER)
        # `flower-supernode` sends neither header. Its messages name their release.
        release = request.headers.get(wire.RELEASE_HEADER)
        if process is not None and (mismatch := records.release_mismatch(release, "the server")):
            raise _Refusal(f"{name} runs {mismatch}.", f"{records.SAME_RELEASE}.")
        if path == superlink.ACTIVATE:
            self._processes[node] = process
            self._link.make_way(node)
            events.log(f"{name} has connected from {request.client and request.client.host}.")
        elif process is not None and node not in self._processes:
            raise _Restarted
        elif self._processes.get(node, process) != process:
            raise _Refusal(
                f"Another process has since joined as {name}.", "Run one node for each invitation."
            )
        return node

    async def _hold(self, node: int) -> bool:
        """Waits for a message, so that the node hears of it at once and need not keep asking."""
        self._link.grid.drop_unanswered(node)
        if earlier := self._held.get(node):
            earlier.set()  # Its connection is dead, so it must not take the next message.
        self._held[node] = news = asyncio.Event()
        if not self._link.grid.has_new_message(node):
            with suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), wire.HOLD_SECONDS)
        self._follow_roster()
        return self._held[node] is news and self._link.grid.has_new_message(node)

    def _wake(self, node: int) -> None:
        """Wake a node's held request. The ServerApp's thread calls this."""
        if self._loop and (news := self._held.get(node)):
            self._loop.call_soon_threadsafe(news.set)

    def _follow_roster(self) -> None:
        """Read the roster again, so that `federation add` and `revoke` affect a running server."""
        try:
            status = self._folder.file.stat()
            if self._roster_stamp == (stamp := (status.st_ino, status.st_mtime_ns)):
                return None
            roster = self._folder.roster()
            valid = {
                text: (name, keys.public_key(text, f"{self._folder.file}: {name}"))
                for name, text in roster.nodes.items()
            }
        except USER_FAULTS as error:
            if not self._roster.address:
                raise
            return self._say("roster", f"The list of nodes stays as it was. {explain(error)}")
        for text in self._nodes.keys() - valid.keys():
            self._link.unregister(self._nodes.pop(text)[1])
        for text in valid.keys() - self._nodes.keys():
            self._nodes[text] = valid[text][0], self._link.register(*valid[text])
        self._roster, self._roster_stamp = roster, stamp
        return None

    def _say(self, topic: str, line: str) -> None:
        """Log a refusal sparingly, so that an open port's stray requests do not fill the output."""
        if time.monotonic() > self._said_at.get(topic, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
            self._said_at[topic] = time.monotonic()
            events.log(line)
