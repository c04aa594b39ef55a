"""The server's one port, with TLS, served on a thread beside the training."""

import asyncio
import errno
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from absa_fl.deployment.address import Address
from absa_fl.deployment.certificates import Certificates
from absa_fl.deployment.gate import Gate
from absa_fl.errors import AbsaError

# Longer than a window, so that an exchange needs no new handshake, and long enough for the last
# slices of a response to leave the buffers.
_KEEP_ALIVE_SECONDS = 300
_UNSENT_BYTES = 128 * 2**10


def bind(address: Address) -> socket.socket:
    """Open the server's socket on the address's IP.

    A name may stand for a router, or for loopback on this machine alone, so it gets every
    interface.
    """
    host = str(address.ip or ("127.0.0.1" if address.host == "localhost" else ""))
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        port = socket.create_server((host, address.port), family=family, dualstack_ipv6=both)
    except OSError as error:
        causes: dict[int | None, str] = {
            errno.EADDRINUSE: "the port is taken. Stop the server that has it",
            errno.EADDRNOTAVAIL: "this machine does not have that address. If a router forwards "
            f"it, add --listen 0.0.0.0:{address.port}",
            errno.EACCES: "ports below 1024 need privileges. Forward it to one given by --listen",
        }
        cause = causes.get(error.errno, error.strerror)
        raise AbsaError(f"Cannot listen on {address}: {cause}.") from error
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The kernel would take megabytes at once, and a slow download would look like silence.
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return port


@contextmanager
def serving(gate: Gate, port: socket.socket, certificates: Certificates) -> Iterator[None]:
    config = uvicorn.Config(
        gate,
        ssl_certfile=certificates.server,
        ssl_keyfile=certificates.server_key,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_config=None,
        log_level="critical",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    try:
        config.load()
    except ssl.SSLError as error:
        raise AbsaError(
            f"{certificates.server} does not fit its key. Remove it, and a new one is issued."
        ) from error
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    server = uvicorn.Server(config)
    thread = threading.Thread(target=asyncio.run, args=[server.serve([port])], daemon=True)
    thread.start()
    try:
        yield
    finally:
        gate.release()
        server.should_exit = True
        thread.join(5)
