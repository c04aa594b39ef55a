"""A node's HTTPS connection to the server, its proxy, and the explanations of its faults."""

import ipaddress
import math
import secrets
import socket
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote

import httpx
import socksio

from absa_fl._version import __version__
from absa_fl.core import events
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.deployment import wire
from absa_fl.deployment.certificates import pem_of
from absa_fl.deployment.invitation import Invitation
from absa_fl.federation.records import ProtocolError

RETRY_SECONDS = 2
REPEAT_SECONDS = 60  # Between two lines that say the same.

_SILENCE_SECONDS = wire.HOLD_SECONDS + 15
_CONNECT_SECONDS = 10
_KEEP_ALIVE_SECONDS = 60
# Buffers on the way take in this much of an upload at once. While the slowest line that we allow
# for (256 kbit/s) empties them, the node sees nothing move.
_BUFFERED_BYTES, _SLOWEST_BYTES_PER_SECOND = 8 * 2**20, 32_000
# OpenSSL's codes for why a certificate is refused.
_OUT_OF_DATE, _OTHER_HOST = {9, 10}, {62, 64}


def stay_connected(
    invitation: Invitation, wait: float, talk: Callable[[httpx.Client, Callable[[], None]], None]
) -> None:
    """Call `talk` until it returns, with a new client whenever the connection is lost.

    It also gets a function with which it says that the server was just there. From then on, the
    server has `wait` seconds to come back.
    """
    process, address = secrets.token_hex(8), invitation.address
    lost_at, logged_cause, logged_at = time.monotonic(), "", -math.inf

    def was_there() -> None:
        nonlocal lost_at, logged_cause
        lost_at, logged_cause = time.monotonic(), ""

    while True:
        try:
            with http_client(invitation, process) as http:
                return talk(http, was_there)
        except ProtocolError as error:
            raise AbsaError(f"The server sent {error}. Tell the coordinator.") from error
        except httpx.HTTPError as error:
            cause = f"Cannot reach the server at {address}: {temporary_cause(error, invitation)}."
        remaining = lost_at + wait - time.monotonic()
        if remaining <= 0:
            raise AbsaError(f"{cause} Gave up after {wait:g} s; --wait sets that time.")
        if cause != logged_cause or time.monotonic() > logged_at + REPEAT_SECONDS:
            events.log(f"{cause} Trying for {remaining:.0f} s more.")
            logged_cause, logged_at = cause, time.monotonic()
        time.sleep(min(RETRY_SECONDS, remaining))


def http_client(invitation: Invitation, process: str) -> httpx.Client:
    """Return a client that trusts the invitation's authority and no other.

    `process` is a random name, by which the server tells apart two nodes with one invitation.
    """
    tls = ssl.create_default_context(cadata=pem_of(invitation.authority).decode())
    tls.minimum_version = ssl.TLSVersion.TLSv1_3
    limits = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)
    return httpx.Client(
        transport=_Transport(verify=tls, limits=limits, proxy=proxy_for(invitation.address)),
        trust_env=False,
        timeout=httpx.Timeout(_SILENCE_SECONDS, connect=_CONNECT_SECONDS),
        headers={
            wire.PROCESS_HEADER: process,
            wire.RELEASE_HEADER: __version__,
            "accept-encoding": "identity",
            **({wire.VOUCHER_HEADER: invitation.voucher.header()} if invitation.voucher else {}),
        },
        event_hooks={"response": [_check_length]},
    )


def temporary_cause(error: httpx.HTTPError, invitation: Invitation) -> str:
    """Say why the server cannot be reached now, or raise an error if waiting would not help."""
    address = invitation.address
    if isinstance(error, httpx.HTTPStatusError):
        if reason := error.response.headers.get(wire.REFUSAL_HEADER):
            raise AbsaError(f"The server refused this node. {first_line(unquote(reason), 400)}.")
        if error.response.status_code == wire.JOIN_AGAIN:
            return "it has restarted"
        return f"it answered with HTTP status {error.response.status_code}"
    cause: BaseException = error
    while not isinstance(cause, OSError) and (inner := cause.__cause__ or cause.__context__):
        cause = inner
    if isinstance(cause, ssl.SSLCertVerificationError):
        raise AbsaError(f"The certificate of {address} {_certificate_fault(cause.verify_code)}")
    if isinstance(cause, ssl.SSLError) and _is_other_protocol(cause):
        raise AbsaError(
            f"What listens at {address} is not an absa-fl server, as it does not speak TLS 1.3. "
            "Check the address and the port with the coordinator."
        )
    if isinstance(error, httpx.ConnectError) and (proxy := proxy_for(address)):
        return f"there is no way through the proxy at {proxy.url.netloc.decode()}"
    if isinstance(cause, socket.gaierror):
        return f"the name {address.host} is not known here. Check the address"
    if isinstance(cause, ConnectionRefusedError):
        return "nothing listens there. The server is not running, or the address is wrong"
    if isinstance(error, httpx.ConnectTimeout):
        return "no answer came. Check the address, the network and the firewalls"
    if isinstance(error, httpx.TimeoutException):
        return "the connection was made, and then went silent"
    if isinstance(error, httpx.ConnectError | httpx.ProxyError):
        return f"{first_line(error)}. Check the address, the network and the firewalls"
    return "the connection broke"


def proxy_for(address: Address) -> httpx.Proxy | None:
    """Return the proxy that the environment names for the address, if any.

    httpx can read these variables itself, but it fails on a range of IPv6 addresses in NO_PROXY,
    and takes a range of IPv4 addresses for its first one.
    """
    proxies = urllib.request.getproxies()
    kind = "https" if "https" in proxies else "all"
    exempt = [entry.strip() for entry in proxies.get("no", "").split(",")]
    if kind not in proxies or any(_matches_no_proxy(entry, address) for entry in exempt):
        return None
    try:
        return httpx.Proxy(proxies[kind] if "://" in proxies[kind] else f"http://{proxies[kind]}")
    except (ValueError, httpx.InvalidURL):  # Its text is not quoted, as it may hold a password.
        raise AbsaError(
            f"{kind.upper()}_PROXY is not a proxy's address that begins with http://, https://, "
            f"socks5:// or socks5h://. Correct it, or add {address.host} to NO_PROXY."
        ) from None


@dataclass(frozen=True)
class _Sliced(httpx.SyncByteStream):
    body: bytes

    def __iter__(self) -> Iterator[bytes]:
        return wire.slices(self.body)


class _Transport(httpx.HTTPTransport):
    """Uploads in slices. httpx gives each write one time limit, however large it is."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.stream = _Sliced(request.content)
        draining = min(len(request.content), _BUFFERED_BYTES) / _SLOWEST_BYTES_PER_SECOND
        for limit in ("write", "read"):
            request.extensions["timeout"][limit] += draining
        try:
            return super().handle_request(request)
        except socksio.SOCKSError as error:  # httpx lets this one through.
            raise httpx.ProxyError("the SOCKS proxy gave no usable answer") from error


def _check_length(response: httpx.Response) -> None:
    """Refuse a response that is too long, before its body is read."""
    length = response.headers.get("content-length", "")
    plain = not {"content-encoding", "transfer-encoding"} & response.headers.keys()
    if not (plain and length.isdecimal() and int(length) <= wire.MAX_BODY_BYTES):
        raise ProtocolError(f"an answer of no length, or over {wire.MAX_BODY_BYTES // 2**20} MiB")


def _matches_no_proxy(entry: str, address: Address) -> bool:
    """Match one entry of NO_PROXY: `*`, a range or an IP address, a domain, or HOST:PORT."""
    try:
        network = ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        domain = "." + entry.lower().lstrip("*.")
        return entry == "*" or any(f".{name}".endswith(domain) for name in (address.host, address))
    return address.ip is not None and address.ip in network


def _is_other_protocol(error: ssl.SSLError) -> bool:
    return any(word in str(error.reason) for word in ("VERSION", "RECORD_LAYER", "PROTOCOL"))


def _certificate_fault(code: int) -> str:
    if code in _OUT_OF_DATE:
        return (
            f"is not valid at this machine's time, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC. "
            "Set the clock by NTP. If it is right, ask the coordinator to restart the server."
        )
    if code in _OTHER_HOST:
        return "is for another host. Use the address that the coordinator gave the federation."
    return (
        "is not from this invitation's authority. Another server has that address, the federation "
        "was made anew, or a proxy opens the connection. Ask the coordinator for a new invitation."
    )
