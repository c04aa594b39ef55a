"""Opens a listening socket, and explains why that failed."""

import errno
import socket

from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError


def open_port(address: Address, port_flag: str, host_remedy: str) -> socket.socket:
    """Listen on the address's IP.

    A name other than localhost may stand for a router, so it gets every interface. An error names
    the `port_flag` that chooses another port, or the `host_remedy` if the IP is not this machine's.
    """
    host = str(address.ip or ("127.0.0.1" if address.host == "localhost" else ""))
    dual = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if dual or ":" in host else socket.AF_INET
    try:
        listening = socket.create_server((host, address.port), family=family, dualstack_ipv6=dual)
    except OSError as error:
        other_port = f"choose another with {port_flag}"
        causes: dict[int | None, str] = {
            errno.EADDRINUSE: f"the port is taken. Stop the program that has it, or {other_port}",
            errno.EACCES: f"ports below 1024 need privileges, so {other_port}",
            errno.EADDRNOTAVAIL: f"this machine does not have that address. {host_remedy}",
        }
        cause = causes.get(error.errno, error.strerror)
        raise AbsaError(f"Cannot listen on {address}: {cause}.") from error
    # A response's head and body are two writes, and the second must not wait for the first.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening
