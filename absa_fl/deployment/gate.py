"""Authenticates and enrols nodes, and exposes only Flower's Fleet API and the members to them."""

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
from absa_fl.deployment.invitation import Voucher
from absa_fl.federation import keys, records
from absa_fl.federation.flower_private import FLEET, superlink

_FLEET_PATH = re.compile(f"{FLEET}[a-z-]+")
_ASK_AGAIN = "Ask the coordinator for a new invitation."
_REPEAT_SECONDS = 60
_SILENCE_SECONDS = 300  # Then a transfer's connection is closed, to free its memory.


class Gate:
    """An ASGI app around the SuperLink's. It reads no body before it knows the sender."""

    def __init__(self, link: superlink.SuperLink, folder: FederationFolder) -> None:
        self._link, self._folder = link, folder
        self._roster_stamp: tuple[int, int] | None = None
        self._roster: Roster
        self._nodes: dict[str, tuple[str, int]] = {}  # By public key: name and Flower's id.
        self._processes: dict[int, str | None] = {}  # The one that joined last as each node.
        self._long_polls: dict[int, asyncio.Event] = {}  # Wakes each node's latest request.
        self._logged_at: dict[str, float] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        link.grid.on_push = self._wake
        self._reload_roster()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._loop, request = asyncio.get_running_loop(), Request(scope, receive)
        try:
            await self._serve(request, send)
        except _Refusal as refusal:
            topic = re.sub(r"[\d,]+ s ", "", refusal.cause)  # A skewed clock's seconds vary.
            self._log_sparingly(topic, f"Refused {_host(request)}: {refusal.cause}")
            text = f"{refusal.cause} {refusal.fix}".strip()
            content = {"code": 0, "detail": text}  # As Flower words its own.
            headers = {"connection": "close", wire.REFUSAL_HEADER: quote(text)}
            await JSONResponse(content, refusal.status, headers)(scope, receive, send)
        except _Restarted:  # Unlike a refusal, this makes the node connect again.
            await Response(None, wire.JOIN_AGAIN, {"connection": "close"})(scope, receive, send)
        except (ClientDisconnect, TimeoutError):
            pass  # The connection is closed, and the node is asked again once it is back.

    def end_long_polls(self) -> None:
        """Answer every request that waits for a message, before the server stops."""
        for node in list(self._long_polls):
            self._wake(node)

    async def _serve(self, request: Request, send: Send) -> None:
        node, path = self._authenticate(request), request.scope["path"]
        body = await self._read(request, node)
        if path == wire.MEMBERS_PATH:
            return await self._write(self._roster.members().model_dump_json().encode(), send, node)
        try:
            answer = self._link.answer(node, path, body)
        except Exception:  # Anything at all can be in the body.
            raise _Refusal("A node may send nothing but its own replies.") from None
        if path == superlink.PULL and not await self._wait_for_message(node):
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
        """Send a response in slices, each once the node has taken the earlier ones.

        Given the whole body at once, uvicorn would count the connection as idle, and close it in
        mid-transfer.
        """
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

    def _authenticate(self, request: Request) -> int:
        """Return the id of the node that has sent a request, or refuse the request."""
        path = request.scope["path"]
        if request.method != "POST" or not _FLEET_PATH.fullmatch(path):
            raise _Refusal("Only Flower's Fleet API answers here.", status=403)
        if not (signed := superlink.signer(request.headers)):
            raise _Refusal("The request is not signed with a node's key.", status=401)
        self._reload_roster()
        ahead = signed[1]
        name, node = self._identify(signed[0], request)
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
        if path == wire.MEMBERS_PATH:  # A node may ask before it joins.
            return node
        if path == superlink.ACTIVATE:
            self._processes[node] = process
            self._link.allow_rejoin(node)
            events.log(f"{name} has connected from {_host(request)}.")
        elif process is not None and node not in self._processes:
            raise _Restarted
        elif self._processes.get(node, process) != process:
            raise _Refusal(
                f"Another process has since joined as {name}.", "Run one node for each invitation."
            )
        return node

    def _identify(self, signer: keys.PublicKey, request: Request) -> tuple[str, int]:
        """Return the name and id of a key's node. At its first request, the key is enrolled."""
        key = invited_key = keys.public_text(signer)
        if key not in self._nodes and key not in self._roster.revoked:
            voucher = Voucher.checked(request.headers.get(wire.VOUCHER_HEADER, ""), signer)
            invited_key = voucher.invited_key if voucher else key
        if invited_key in self._nodes and self._nodes[invited_key][0] in self._roster.awaited:
            self._enrol(invited_key, key, _host(request))
        if key in self._nodes:
            return self._nodes[key]
        if revoked := self._roster.revoked.get(invited_key):
            raise _Refusal(f"The key of {revoked} has been revoked.", _ASK_AGAIN)
        if name := self._roster.holder_of(invited_key):
            raise _Refusal(
                f"The invitation of {name} has already been used, for another key.",
                "If you used it, give that key with --key FILE. If not, or if the key is lost, ask "
                f"the coordinator to revoke {name} and to add it again.",
            )
        raise _Refusal("The key is unknown to this federation.", _ASK_AGAIN)

    def _enrol(self, invited_key: str, key: str, host: str) -> None:
        name = self._nodes[invited_key][0]
        try:
            enrolled = self._folder.enrol(invited_key, key)
        except USER_FAULTS as error:
            self._log_sparingly("enrol", f"The key of {name} cannot be stored. {explain(error)}")
            fix = "The coordinator has the reason."
            raise _Refusal(f"The key of {name} was not enrolled.", fix) from None
        self._reload_roster(changed=True)
        if enrolled:
            how = "a key of its own" if key != invited_key else "the invitation's key"
            events.log(f"{name} has used its invitation from {host}, and signs with {how}.")

    async def _wait_for_message(self, node: int) -> bool:
        """Keep a node's request open for a while, and return whether it has a message to take."""
        self._link.grid.drop_unanswered(node)
        if earlier := self._long_polls.get(node):
            earlier.set()  # Its connection is dead, so it must not take the next message.
        self._long_polls[node] = woken = asyncio.Event()
        if not self._link.grid.has_new_message(node):
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), wire.HOLD_SECONDS)
        self._reload_roster()
        return self._long_polls[node] is woken and self._link.grid.has_new_message(node)

    def _wake(self, node: int) -> None:
        """Wake a node's long poll. The ServerApp's thread calls this."""
        if self._loop and (woken := self._long_polls.get(node)):
            self._loop.call_soon_threadsafe(woken.set)

    def _reload_roster(self, changed: bool = False) -> None:
        """Read the roster again, so that `federation add` and `revoke` affect a running server."""
        try:
            status = self._folder.file.stat()
            if self._roster_stamp == (stamp := (status.st_ino, status.st_mtime_ns)) and not changed:
                return
            roster = self._folder.roster()
            valid = {
                text: (name, keys.public_key(text, f"{self._folder.file}: {name}"))
                for name, text in roster.nodes.items()
            }
        except USER_FAULTS as error:
            if not self._roster_stamp:
                raise
            self._log_sparingly("roster", f"The list of nodes stays as it was. {explain(error)}")
            return
        for text in self._nodes.keys() - valid.keys():
            self._link.unregister(self._nodes.pop(text)[1])
        for text in valid.keys() - self._nodes.keys():
            self._nodes[text] = valid[text][0], self._link.register(*valid[text])
        self._roster, self._roster_stamp = roster, stamp

    def _log_sparingly(self, topic: str, line: str) -> None:
        """Log each `topic` once a minute, so that stray requests do not fill the output."""
        if time.monotonic() > self._logged_at.get(topic, -_REPEAT_SECONDS) + _REPEAT_SECONDS:
            self._logged_at[topic] = time.monotonic()
            events.log(line)


def _host(request: Request) -> str:
    return request.client.host if request.client else "an unknown host"


class _Refusal(Exception):
    """Ends a request. The node is told the `cause` and the `fix`, and the log has the cause."""

    def __init__(self, cause: str, fix: str = "", status: int = wire.REFUSED) -> None:
        self.cause, self.fix, self.status = cause, fix, status


class _Restarted(Exception):
    """The node has joined an earlier start of this server, and has to join this one."""
