"""The protections that a node's owner can choose, and their limits."""

from typing import Annotated, Literal

from pydantic import Field

Mode = Literal["split", "secure"]

MIN_PEERS = 2  # In a sum of two, each node could subtract its own part and see the other's.

Epsilon = Annotated[float, Field(ge=0.1, le=20)]
PeerCount = Annotated[int, Field(ge=MIN_PEERS, le=99)]
