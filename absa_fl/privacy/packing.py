"""Small whole numbers, packed into as few bits as they need.

unpack(pack(np.array([-1, 0, 1]), 2), 3, 2)  # [3, 0, 1], modulo 2^2
centred(np.array([3, 0, 1]), 2)  # [-1, 0, 1]
"""

import math

import numpy as np
from numpy.typing import NDArray

from absa_fl.arrays import Ints


def packed_size(count: int, bits: int) -> int:
    return bits * math.ceil(count / 8)


def pack(values: Ints, bits: int) -> NDArray[np.uint8]:
    """Return the lowest bit of all values, then the next bit of all, and so on."""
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
