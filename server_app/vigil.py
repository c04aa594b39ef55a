"""One wait for nodes: how long it may last, and what is said meanwhile."""

import time
from collections.abc import Collection

from absa_fl import terminal
from absa_fl.errors import AbsaError
from server_app.courier import rest

_FIRST_WORD_SECONDS = 10
_LISTED = 8


class NodeFailure(AbsaError):
    """The run cannot go on without a node that gave an error, a wrong answer or no answer."""


class Vigil:
    """All nodes are waited for until `patience` runs out, and enough of them until `limit` does."""

    def __init__(self, patience: float, limit: float, purpose: str, remedy: str) -> None:
        self._patience, self._limit, self._purpose, self._remedy = patience, limit, purpose, remedy
        self._began = time.monotonic()
        self._speak_after: float = _FIRST_WORD_SECONDS

    def goes_on(self, missing: Collection[str], enough: bool) -> bool:
        waited = time.monotonic() - self._began
        allowed = self._patience if enough else self._limit
        if enough and (not missing or waited > allowed):
            return False
        if waited > allowed:
            raise NodeFailure(
                f"Too few nodes: waited {allowed:g} s for {listed(missing)} {self._purpose}. "
                f"{self._remedy}"
            )
        if waited > self._speak_after:
            self._speak_after = waited + terminal.PLAIN_LINE_SECONDS
            terminal.log(
                f"Waiting {allowed - waited:.0f} s more for {listed(missing)} {self._purpose}. "
                f"Then the run {'goes on' if enough else 'stops'}."
            )
        rest()
        return True


def listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more or "more nodes"
