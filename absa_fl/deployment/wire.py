"""What the server's gate and a node's connection agree on, beyond Flower's Fleet API."""

from absa_fl import protocol

MAX_BODY_BYTES = protocol.MAX_BYTES + 2**20  # With Flower's framing.
HOLD_SECONDS = 10  # How long the server keeps a node's request for a message open.
PROCESS_HEADER = "absa-fl-process"  # Tells apart two processes that use one invitation.
# A refusal that trying again will not mend. With this status `flower-supernode` stops as well.
REFUSED = 412
REFUSAL_HEADER = "absa-fl-refusal"  # Its reason. Flower's own errors have none.
