"""One wait for nodes: how long it may last, and what is said meanwhile."""

import math
import time
from collections.abc import Collection

from absa_fl.errors import AbsaError
from absa_fl.runtime import events
from server_app.nodes.transport import sleep_briefly

_FIRST_REMINDER_SECONDS, _REMINDER_SECONDS = 10, 30
_LISTED = 8


class NodeFailure(AbsaError):
    """The run cannot go on without a node that gave an error, a wrong answer or no answer."""


class Diverged(NodeFailure):
    """A secure node's loss is not finite. The run's settings are at fault, and not the node."""


class Deadline:
    """All nodes are waited for until `patience` runs out, and enough of them until `limit` does.
    Both count from the start of the wait, or from the last progress of a transfer."""

    def __init__(self, patience: float, limit: float, purpose: str, remedy: str) -> None:
        self._patience, self._limit, self._purpose, self._remedy = patience, limit, purpose, remedy
        self._began, self._spoke_at = time.monotonic(), -math.inf

    def keep_waiting(
        self, missing: Collection[str], enough: bool, moved_at: float = 0, working: bool = False
    ) -> bool:
        """Return whether to go on waiting. If the `missing` nodes are connected and `working` on
        their answers, nothing is said before half of the patience has passed."""
        now = time.monotonic()
        waited = now - max(self._began, moved_at)
        allowed = self._patience if enough else self._limit
        if enough and (not missing or waited > allowed):
            return False
        if waited > allowed:
            raise NodeFailure(
                f"Too few nodes: waited {allowed:g} s for {listed(missing)} {self._purpose}. "
                f"{self._remedy}"
            )
        quiet = max(_FIRST_REMINDER_SECONDS, self._patience / 2 if working else 0)
        if waited > quiet and now > self._spoke_at + _REMINDER_SECONDS:
            self._spoke_at = now
            events.log(
                f"Waiting {allowed - waited:.0f} s more for {listed(missing)} {self._purpose}. "
                f"Then the run {'goes on' if enough else 'stops'}."
            )
        sleep_briefly()
        return True


def listed(names: Collection[str]) -> str:
    """Name a few nodes, and count the rest."""
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(sorted(names)[:_LISTED]) + more or "more nodes"
