"""How the shared weights travel to a node, and its masked vector back, in few bits.

The weights travel as one of these sets of arrays. The server moves its own weights by exactly the
change that it sends, so both sides have the same to the bit.

    weights                        all of them
    digest                         the node holds these weights already
    digest, change, change_units   it holds those from before the last round, which this has changed

With an empty array `keep`, the node also holds on to these weights, as the best epoch's so far.

Flower's masked vector is a weight, the job's values and the check values, each modulo 2^32. If the
values of a round's update are so small that their sum fits `sum_bits`, only that many of their
lowest bits travel, as `narrow`. Those bits are masked as well as all 32 were, and they give the sum
modulo 2^sum_bits. The other values travel whole, as `masked`.
"""

import hashlib
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from absa_fl.core.arrays import Floats, Ints
from absa_fl.federation import records
from absa_fl.federation.records import Arrays
from absa_fl.federation.secagg_masks import CHECK_VALUES

_BLOCK = 1024  # So many weights in a row share a unit.
_AFTER_THE_UPDATE = 1 + CHECK_VALUES  # A round's last value is its loss.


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
        return {"change": pack(self.levels, self.bits), "change_units": self.units}

    @classmethod
    def from_arrays(cls, arrays: Arrays, count: int, bits: int) -> Self:
        packed = records.checked_array(arrays, "change", np.uint8, (packed_size(count, bits),))
        units = records.checked_array(
            arrays, "change_units", np.float32, (math.ceil(count / _BLOCK),)
        )
        return cls(centred(unpack(packed, count, bits), bits), units, bits)


def masked_arrays(vector: Ints, sum_bits: int | None) -> Arrays:
    """Return the arrays in which a node sends Flower's masked vector."""
    if not sum_bits:
        return {"masked": vector.astype(np.uint32)}
    weight, update, rest = np.split(vector, [1, -_AFTER_THE_UPDATE])
    whole = np.concatenate([weight, rest]).astype(np.uint32)
    return {"masked": whole, "narrow": pack(update, sum_bits)}


def masked_vector(arrays: Arrays, size: int, sum_bits: int | None) -> Ints:
    """Return Flower's vector for a job of `size` values. The bits that did not travel are 0."""
    count = size - 1 if sum_bits else 0
    shape = (1 + size - count + CHECK_VALUES,)
    whole = records.checked_array(arrays, "masked", np.uint32, shape).astype(np.int64)
    if not sum_bits:
        return whole
    narrow = records.checked_array(arrays, "narrow", np.uint8, (packed_size(count, sum_bits),))
    return np.concatenate([whole[:1], unpack(narrow, count, sum_bits), whole[1:]])


def without_unsent_bits(levels: Ints, sum_bits: int | None) -> Ints:
    """Return an unmasked sum of the job's values and the check values, as it truly is."""
    if not sum_bits:
        return levels
    update, rest = np.split(levels, [-_AFTER_THE_UPDATE])
    return np.concatenate([centred(update, sum_bits), rest])


def packed_size(count: int, bits: int) -> int:
    return bits * math.ceil(count / 8)


def pack(values: Ints, bits: int) -> NDArray[np.uint8]:
    """Pack small whole numbers: the lowest bit of all values, then the next bit of all, and so on.

    `unpack` turns [-1, 0, 1] of 2 bits into [3, 0, 1], and `centred` turns that back.
    """
    low = values.astype(np.uint32)
    return np.concatenate([np.packbits((low >> bit).astype(np.uint8) & 1) for bit in range(bits)])


def unpack(packed: NDArray[np.uint8], count: int, bits: int) -> Ints:
    """Return the `count` values that were packed, modulo 2^bits."""
    values = np.zeros(count, dtype=np.uint32)
    for bit, plane in enumerate(np.split(packed, bits)):
        values |= np.unpackbits(plane, count=count).astype(np.uint32) << bit
    return values.astype(np.int64)


def centred(values: Ints, bits: int) -> Ints:
    """Return the numbers nearest to 0 that equal `values` modulo 2^bits."""
    half = 1 << (bits - 1)
    return ((values + half) & (2 * half - 1)) - half
