"""The shared weights as they travel to a node: whole, or as a change of those that it holds.

    weights                        all of them
    digest                         the node holds these weights already
    digest, change, change_unit    it holds those from before the last round, which this has changed

The server moves its own weights by exactly that change, so both sides have the same to the bit.
"""

import hashlib
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Floats, Ints
from absa_fl.privacy import packing
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays


def digest_of(weights: Floats) -> NDArray[np.uint8]:
    return np.frombuffer(hashlib.sha256(weights.data).digest(), np.uint8)


class Change(NamedTuple):
    """Each weight moves by its level, a whole number of so many `bits`, times the `unit`."""

    levels: Ints
    unit: float
    bits: int

    @classmethod
    def nearest(cls, wanted: Floats, bits: int) -> Self:
        """Round a change to levels that reach `bits` times its root mean square."""
        largest = packing.largest_level(bits)
        unit = bits * float(np.sqrt(np.mean(wanted**2))) / largest or 1.0
        return cls(np.rint(wanted / unit).clip(-largest, largest).astype(np.int64), unit, bits)

    def applied_to(self, weights: Floats) -> Floats:
        return weights + (self.levels * self.unit).astype(weights.dtype)

    def arrays(self) -> Arrays:
        packed = packing.pack(self.levels, self.bits)
        return {"change": packed, "change_unit": np.array([self.unit])}

    @classmethod
    def from_arrays(cls, arrays: Arrays, count: int, bits: int) -> Self:
        packed = records.checked(arrays, "change", np.uint8, (packing.packed_size(count, bits),))
        (unit,) = records.checked(arrays, "change_unit", np.float64, (1,), 0, 1e6)
        return cls(packing.centred(packing.unpack(packed, count, bits), bits), float(unit), bits)
