"""A network address, which users write as HOST:PORT."""

import ipaddress
import re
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
