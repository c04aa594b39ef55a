"""The socket on which the service listens."""

import errno
import ipaddress
import socket

from absa_fl.deployment.address import IP, Address
from absa_fl.errors import AbsaError

_CAUSES: dict[int | None, str] = {
    errno.EADDRINUSE: "the port is taken. Stop the program that has it, or give another --port",
    errno.EADDRNOTAVAIL: "this machine does not have that address. Give another --host",
    errno.EACCES: "ports below 1024 need privileges. Give a higher --port",
}


def ip_address(host: str) -> IP:
    """Read `--host`. A name could stand for any address, so only localhost is taken."""
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        raise AbsaError(
            f"--host: {host!r} is not an IP address. Give one of this machine, such as "
            "127.0.0.1, or 0.0.0.0 for all of them."
        ) from None


def open_port(address: IP, port: int) -> socket.socket:
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        listening = socket.create_server((str(address), port), family=family)
    except OSError as error:
        cause = _CAUSES.get(error.errno, error.strerror)
        raise AbsaError(f"Cannot listen on {Address(str(address), port)}: {cause}.") from error
    # A response's head and body are two writes, and the second must not wait for the first.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def url_of(listening: socket.socket) -> str:
    return f"http://{Address(*listening.getsockname()[:2])}"
