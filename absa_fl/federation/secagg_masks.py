"""The arithmetic of the secure sum: its masks, its grid of values, and the rounding of updates."""

import hashlib
import math
from collections.abc import Callable, Iterable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

from absa_fl.core.arrays import Floats

MODULUS = 2**32
LEVELS = 2**24  # Between -1 and 1. The sum of 255 nodes' values stays below the modulus.
UNIT = 2 / LEVELS  # From one level to the next.
CHECK_VALUES = 8  # Zeros at the end of each vector. Masks that fail to cancel show there.
_OFFSETS = 2**16

Masks = list[NDArray[np.int64]]
MaskGenerator = Callable[[bytes, int, list[tuple[int, ...]]], Masks]


def draw(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> Masks:
    """Draw masks from ChaCha20's key stream. Flower's generator keeps only 32 bits of the seed.

    Every seed is new and makes one mask, so the nonce can be constant.
    """
    assert MODULUS % modulus == 0
    cipher = algorithms.ChaCha20(hashlib.sha256(seed).digest(), bytes(16))
    stream = Cipher(cipher, None).encryptor()
    words = (np.frombuffer(stream.update(bytes(4 * math.prod(shape))), "<u4") for shape in shapes)
    return [
        (values.astype(np.int64) & (modulus - 1)).reshape(shape)
        for values, shape in zip(words, shapes, strict=True)
    ]


def signature(generator: MaskGenerator) -> str:
    """Return a digest that is equal for two generators that draw the same masks."""
    (sample,) = generator(bytes(range(32)), MODULUS, [(64,)])
    return hashlib.sha256(sample.astype("<i8").tobytes()).hexdigest()


def round_to_grid(values: Floats) -> Floats:
    """Round each value to the nearest level, and append the check values.

    Flower's own rounding is random. This leaves it nothing to do, so a run repeats to the bit.
    """
    if not (np.abs(values) <= 1).all():
        raise ValueError("The secure sum takes values from -1 to 1, and clips none.")
    return np.concatenate([np.rint(values / UNIT) * UNIT, np.zeros(CHECK_VALUES)])


def round_update(part: Floats, update_bits: int, dither: int) -> Floats:
    """Turn values from -1 to 1 into levels, as multiples of the secure sum's finest unit.

    Before rounding, the node adds an offset of up to half a level, and the server takes the offsets
    off the sum again (subtractive dither). The error is then 0 on average, however small a node's
    part is, and half of what rounding at random would give. Unlike error feedback, this keeps no
    state on a node, so nothing is lost when a node restarts or a run is resumed.
    """
    largest = largest_level(update_bits)
    levels: Floats = np.rint(part * largest + _offsets(dither, len(part))).clip(-largest, largest)
    return levels * UNIT


def restore_sum(total: Floats, update_bits: int, dithers: Iterable[int]) -> Floats:
    """Return the sum of the parts, from the `total` of what `round_update` made of them."""
    levels = total / UNIT
    for dither in dithers:
        levels -= _offsets(dither, len(total))
    return levels / largest_level(update_bits)


def largest_level(update_bits: int) -> int:
    """Return the largest L for which so many bits hold the sum of three numbers from -L to L."""
    return ((1 << update_bits) - 1) // 6


def bits_of_sum(update_bits: int, nodes: int) -> int:
    """Return the bits that hold the sum of so many nodes' rounded values."""
    return (2 * nodes * largest_level(update_bits)).bit_length()


def _offsets(dither: int, count: int) -> Floats:
    (drawn,) = draw(f"dither {dither}".encode(), _OFFSETS, [(count,)])
    return (drawn + 0.5) / _OFFSETS - 0.5
