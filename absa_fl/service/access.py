"""Decides who may use the service: callers with a token, or only programs on this machine."""

import hmac
import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self
from urllib.parse import urlsplit

from absa_fl.core import events
from absa_fl.core.address import IP
from absa_fl.core.errors import AbsaError
from absa_fl.service.limits import Refusal

TOKEN_VARIABLE = "ABSA_FL_TOKEN"  # Not a flag, which every user of the machine could read.
PATHS_WITH_TOKEN = ("/predict", "/mentions", "/extract", "/metrics")

_SHORTEST_TOKEN = 16
_HOW_TO_MAKE = 'python -c "import secrets; print(secrets.token_urlsafe())" makes one'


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
                    f"{_HOW_TO_MAKE}. To answer whoever reaches the port, give --no-token."
                )
            if not address.is_loopback:
                events.warn("Whoever reaches this port can use the model.")
            return cls(only_local=not no_token)
        if no_token:
            raise AbsaError(f"{TOKEN_VARIABLE} is set. Unset it, or drop --no-token.")
        if not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token := token.strip()):
            raise AbsaError(
                f"{TOKEN_VARIABLE} needs {_SHORTEST_TOKEN} or more ASCII characters, and no "
                f"space: {_HOW_TO_MAKE}."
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
        origin = f"http://{host}"
        if not _is_loopback(origin) or headers.get("origin", origin) != origin:
            raise Refusal(
                403,
                "Without a token, Host must be localhost or a loopback address, and no other "
                f"site's page may call. Behind a proxy, set {TOKEN_VARIABLE} or give --no-token.",
            )

    def check_token(self, headers: Mapping[str, str]) -> None:
        if not self.token:
            return
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            detail = "This service needs its token. Send the header 'Authorization: Bearer TOKEN'."
        elif hmac.compare_digest(token.strip().encode(), self.token.encode()):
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
