"""Who may use the service."""

import errno
import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self
from urllib.parse import urlsplit

from absa_fl.core import events
from absa_fl.core.address import IP, Address
from absa_fl.core.errors import AbsaError
from absa_fl.service.limits import Refusal

# MERGED absa_fl.service.access:
# (the docstring above is this part's)

TOKEN_VARIABLE = "ABSA_FL_TOKEN"  # Not a flag, which every user of the machine could read.

_SHORTEST_TOKEN = 16
_MAKE_ONE = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one'


@dataclass(frozen=True)
class Access:
    """Requests need the `token`, if there is one. With `only_local`, no web site may send any."""

    token: str = field(default="", repr=False)
    only_local: bool = False

    @classmethod
    def of(cls, address: IP, no_token: bool) -> Self:
        """Choose by the address to listen on, the environment's token, and `--no-token`."""
        token = os.environ.get(TOKEN_VARIABLE)
        if token is None:
            if not (address.is_loopback or no_token):
                raise AbsaError(
                    f"Other machines can reach {address}, so set {TOKEN_VARIABLE} to a secret: "
                    f"{_MAKE_ONE}. To answer whoever reaches the port, give --no-token."
                )
            if not address.is_loopback:
                events.warn("Whoever reaches this port can use the model.")
            return cls(only_local=not no_token)
        if no_token:
            raise AbsaError(f"{TOKEN_VARIABLE} is set. Unset it, or drop --no-token.")
        if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token := token.strip()):
            raise AbsaError(
                f"{TOKEN_VARIABLE} needs {_SHORTEST_TOKEN} or more ASCII characters, and no "
                f"space: {_MAKE_ONE}."
            )
        if not address.is_loopback:
            events.warn("The token and the reviews travel unencrypted, unless a proxy adds TLS.")
        return cls(token)

    def check_origin(self, headers: Mapping[str, str]) -> None:
        """Refuse what a browser on this machine sends for some web site.

        Such a request names the site in Origin. A site whose own name leads to 127.0.0.1 (DNS
        rebinding) need send no Origin, but is then named in Host.
        """
        if not self.only_local:
            return
        host = headers.get("host", "localhost")  # HTTP/1.0 has none, and no browser speaks that.
        own = f"http://{host}"
        if not _is_loopback(own) or headers.get("origin", own) != own:
            raise Refusal(
                403,
                "Without a token, Host must be localhost or a loopback address, and no other "
                f"site's page may call. Behind a proxy, set {TOKEN_VARIABLE} or give --no-token.",
            )

    def check_token(self, headers: Mapping[str, str]) -> None:
        if not self.token:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            detail = "This service needs its token. Send the header 'Authorization: Bearer TOKEN'."
        elif hmac.compare_digest(given.strip().encode(), self.token.encode()):
            return
        else:
            detail = "The token is wrong."
        raise Refusal(401, detail, {"WWW-Authenticate": "Bearer"})


@lru_cache(maxsize=16)
def _is_loopback(url: str) -> bool:
    try:
        name = urlsplit(url).hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


# MERGED absa_fl.service.port:
# The socket on which the service listens.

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
