"""The service's limits, which docs/service.md states, and the refusals that end a request."""

import traceback
from collections.abc import Mapping
from dataclasses import dataclass

from absa_fl.core import events
from absa_fl.core.errors import AbsaError

MAX_ITEMS = 256  # In one request.
MAX_ASPECT_CHARACTERS = 200
MAX_SPELLINGS = 50  # Of all aspects in a request to /mentions. The text is searched for each.
MAX_LIST_CHARACTERS = 50_000  # In the categories of one request. The model reads their examples.


@dataclass(frozen=True)
class Limits:
    """What one request, and all of them together, may take in memory and in time."""

    body_bytes: int = 2**20
    # Each aspect and opinion repeats its sentence, so results can be far larger than their request.
    result_characters: int = 8_000_000
    queued_requests: int = 256
    queued_characters: int = 2_000_000
    connections: int = 1000  # Many systems let a process open 1,024 files.
    # Each of these two holds for all connections together.
    arriving_bytes: int = 64 * 2**20
    unsent_bytes: int = 64 * 2**20

    body_seconds: float = 30
    # Load balancers reuse an idle connection for up to 60 seconds, and would find it closed.
    keep_alive_seconds: int = 75
    stopping_seconds: float = 10  # How long a stalled client can delay a shutdown.


class Refusal(Exception):
    """Ends a request with an HTTP `status`. Its `detail` goes to the client, and into no log."""

    def __init__(self, status: int, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status)
        self.status, self.detail, self.headers = status, detail, headers


def busy(cause: str) -> Refusal:
    return Refusal(503, f"{cause} Try again shortly.", {"Retry-After": "1"})


def client_left() -> Refusal:
    """Return the refusal that only the metrics see, under the status that nginx has for this."""
    return Refusal(499, "The client closed its connection.")


def failed() -> Refusal:
    """Return the client's answer to a fault, whose cause only `log_fault` records."""
    return Refusal(500, "The service failed on this request. Its log has the cause.")


def log_fault(error: BaseException) -> None:
    """Log an exception's type and traceback, but not its message, which may quote a review."""
    if isinstance(error, AbsaError):  # These quote no data.
        events.log(f"A request failed. {error}")
    else:
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        events.log(f"A request failed with {type(error).__name__}, at:\n{frames}")
