"""Starts a server, and sends it requests.

The clients share the server's cores, so they speak HTTP themselves, and only as much as they need.
"""

import asyncio
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import httpx

LOOPBACK = "127.0.0.1"


class Reply(NamedTuple):
    status: int
    body: bytes
    seconds: float


@dataclass(frozen=True)
class Client:
    """One connection, which is kept alive."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send(self, request: bytes) -> Reply:
        began = time.perf_counter()
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        (length,) = re.findall(rb"content-length: (\d+)", head)
        body = await self.reader.readexactly(int(length))
        return Reply(int(head.split()[1]), body, time.perf_counter() - began)


@asynccontextmanager
async def connected(port: int) -> AsyncIterator[Client]:
    reader, writer = await asyncio.open_connection(LOOPBACK, port)
    try:
        yield Client(reader, writer)
    finally:
        writer.close()


def extract_request(texts: Sequence[str]) -> bytes:
    body = json.dumps({"texts": texts})
    head = f"POST /extract HTTP/1.1\r\nHost: {LOOPBACK}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def get(port: int, path: str) -> str:
    return httpx.get(f"http://{LOOPBACK}:{port}{path}", timeout=300, trust_env=False).text


@contextmanager
def started(*command: object) -> Iterator[int]:
    """Run a server's `command` with a free `--port`, and yield that port once it answers."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port: int = probe.getsockname()[1]
    with subprocess.Popen([*map(str, command), f"--port={port}"], stdout=sys.stderr) as server:
        try:
            while not _answers(port):
                if server.poll() is not None:
                    sys.exit("A server failed to start, as above.")
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def _answers(port: int) -> bool:
    try:
        return bool(get(port, "/openapi.json"))
    except httpx.TransportError:
        return False
