"""The limits of the service. docs/service.md states them for its users."""

from dataclasses import dataclass

MAX_ITEMS = 256  # In one request.
MAX_ASPECT_CHARACTERS = 200


@dataclass(frozen=True)
class Limits:
    """What one request, and all of them together, may take in memory and in time."""

    body_bytes: int = 2**20
    # Each found aspect repeats its sentence, so results can be far larger than their request.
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
