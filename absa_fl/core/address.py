"""Parses HOST:PORT, and opens a listening socket on it."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Self

from absa_fl.core.errors import AbsaError

IP = ipaddress.IPv4Address | ipaddress.IPv6Address

_FORM = re.compile(r"(?:https://)?(?:\[([^\]%]+)\]|([^:/]+)):([0-9]{1,5})/?")
_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9][a-z0-9-]{0,62}\.)*[a-z][a-z0-9-]{0,62}")


@dataclass(frozen=True)
class Address:
    """A host's name or IP address, and a port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, place: str) -> Self:
        """Read `text`. An error begins with `place`, such as the flag that gave the text."""
        if match := _FORM.fullmatch(text.strip().lower()):
            address = cls(match[1] or match[2], int(match[3]))
            if (address.ip or _NAME.fullmatch(address.host)) and 0 < address.port < 2**16:
                return address
        raise AbsaError(
            f"{place}: {text!r} is not HOST:PORT. Write it as in fl.example.org:9092, "
            "192.0.2.7:9092 or [2001:db8::7]:9092."
        )

    @property
    def ip(self) -> IP | None:
        """The host as an IP address, or None if it is a name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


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
