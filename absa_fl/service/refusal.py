"""How a request fails: what its client is told, and what the operator is."""

import traceback
from collections.abc import Mapping

from absa_fl.errors import AbsaError
from absa_fl.runtime import events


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


def report_fault(error: BaseException) -> Refusal:
    """Tell the operator of a fault in the service, and return the client's answer.

    An exception's message may quote a review, so only its type and its places in the code are
    told. An `AbsaError` quotes no data.
    """
    if isinstance(error, AbsaError):
        events.log(f"A request failed. {error}")
    else:
        places = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        events.log(f"A request failed with {type(error).__name__}, at:\n{places}")
    return Refusal(500, "The service failed on this request. Its log has the cause.")
