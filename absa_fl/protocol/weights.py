"""The shared weights as they travel to a node: whole, or as a change of those that it holds.

    weights                        all of them
    digest                         the node holds these weights already
    digest, change, change_units   it holds those from before the last round, which this has changed

The server moves its own weights by exactly that change, so both sides have the same to the bit.
"""

import hashlib
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Floats, Ints
from absa_fl.privacy import packing
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays

_BLOCK = 1024  # So many weights in a row share a unit.


def digest_of(weights: Floats) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(weights.data).digest(), np.uint8)


class Change(NamedTuple):
    """Each weight moves by (its level + 1/2) x its block's unit. With one bit, that is a sign."""

    levels: Ints  # Whole numbers around 0, of so many `bits`.
    units: NDArray[np.float32]
    bits: int

    @classmethod
    def nearest(cls, wanted: Floats, bits: int) -> Self:
        """Round a change to about the levels that lose least of a normal distribution."""
        firsts, half = np.arange(0, len(wanted), _BLOCK), 1 << (bits - 1)
        squares = np.add.reduceat(wanted**2, firsts) / np.diff(firsts, append=len(wanted))
        units = (np.sqrt(squares) * (bits + 2) / 2**bits).astype(np.float32)
        each = np.repeat(np.where(units > 0, units, 1), _BLOCK)[: len(wanted)]
        return cls(np.floor(wanted / each).clip(-half, half - 1).astype(np.int64), units, bits)

    def applied_to(self, weights: Floats) -> Floats:
        moves = (self.levels + 0.5) * np.repeat(self.units, _BLOCK)[: len(weights)]
        changed: Floats = weights + moves.astype(weights.dtype)
        return changed

    def arrays(self) -> Arrays:
        return {"change": packing.pack(self.levels, self.bits), "change_units": self.units}

    @classmethod
    def from_arrays(cls, arrays: Arrays, count: int, bits: int) -> Self:
        packed = records.checked(arrays, "change", np.uint8, (packing.packed_size(count, bits),))
        units = records.checked(arrays, "change_units", np.float32, (math.ceil(count / _BLOCK),))
        return cls(packing.centred(packing.unpack(packed, count, bits), bits), units, bits)
