"""What the server's gate and a node's connection agree on, beyond Flower's Fleet API."""

from collections.abc import Iterator

from absa_fl.protocol import records

MAX_BODY_BYTES = records.MAX_BYTES + 2**20  # With Flower's framing.
HOLD_SECONDS = 10  # How long the server keeps a node's request for a message open.
# A body moves in slices of this size, so that a time limit measures silence and not the whole body.
SLICE_BYTES = 16 * 2**10
RELEASE_HEADER = "absa-fl-release"
PROCESS_HEADER = "absa-fl-process"  # Tells apart two processes that use one invitation.
# A refusal that trying again will not mend. With this status `flower-supernode` stops as well.
REFUSED = 412
REFUSAL_HEADER = "absa-fl-refusal"  # Its reason. Flower's own errors have none.
JOIN_AGAIN = 409  # The server has restarted since the node joined.


def slices(body: bytes) -> Iterator[bytes]:
    return (body[first : first + SLICE_BYTES] for first in range(0, len(body), SLICE_BYTES))
