"""How a node rounds its update to a few levels, and how the server reads the sum.

Before rounding, the node adds an offset of up to half a level, and the server takes the offsets off
the sum again (subtractive dither). The error is then 0 on average, however small a node's part is,
and half of what rounding at random would give. Unlike error feedback, this keeps no state on a
node, so nothing is lost when a node restarts or a run is resumed.
"""

from collections.abc import Iterable

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.privacy.secagg_masks import UNIT, draw

_OFFSETS = 2**16


def largest_level(update_bits: int) -> int:
    """Return the largest L for which so many bits hold the sum of three numbers from -L to L."""
    return ((1 << update_bits) - 1) // 6


def bits_of_sum(update_bits: int, nodes: int) -> int:
    return (2 * nodes * largest_level(update_bits)).bit_length()


def rounded(part: Floats, update_bits: int, dither: int) -> Floats:
    """Turn values from -1 to 1 into levels, as multiples of the secure sum's finest unit."""
    largest = largest_level(update_bits)
    levels: Floats = np.rint(part * largest + _offsets(dither, len(part))).clip(-largest, largest)
    return levels * UNIT


def restored(total: Floats, update_bits: int, dithers: Iterable[int]) -> Floats:
    """Return the sum of the parts, from the `total` of what `rounded` made of them."""
    levels = total / UNIT
    for dither in dithers:
        levels -= _offsets(dither, len(total))
    return levels / largest_level(update_bits)


def _offsets(dither: int, count: int) -> Floats:
    (drawn,) = draw(f"dither {dither}".encode(), _OFFSETS, [(count,)])
    return (drawn + 0.5) / _OFFSETS - 0.5
