"""Which proxy, if any, the environment names for the server's address.

httpx can read these variables itself, but it fails on a range of IPv6 addresses in NO_PROXY, and
takes a range of IPv4 addresses for its first one.
"""

import ipaddress
import urllib.request

import httpx

from absa_fl.deployment.address import Address
from absa_fl.errors import AbsaError


def proxy_for(address: Address) -> httpx.Proxy | None:
    proxies = urllib.request.getproxies()
    kind = "https" if "https" in proxies else "all"
    exempt = [entry.strip() for entry in proxies.get("no", "").split(",")]
    if kind not in proxies or any(_covers(entry, address) for entry in exempt):
        return None
    try:
        return httpx.Proxy(proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}")
    except (ValueError, httpx.InvalidURL):  # Its text is not quoted, as it may hold a password.
        raise AbsaError(
            f"{kind.upper()}_PROXY is not a proxy's address that begins with http://, https://, "
            f"socks5:// or socks5h://. Correct it, or add {address.host} to NO_PROXY."
        ) from None


def _covers(entry: str, address: Address) -> bool:
    """Match one entry of NO_PROXY: `*`, a range or an IP address, a domain, or HOST:PORT."""
    try:
        network = ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        domain = "." + entry.lower().lstrip("*.")
        return entry == "*" or any(f".{one}".endswith(domain) for one in (address.host, address))
    return address.ip is not None and address.ip in network
