"""The numbers of the secure sum: its masks, and the grid on which values travel."""

import hashlib
import math
from collections.abc import Callable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from numpy.typing import NDArray

from absa_fl.arrays import Floats

MODULUS = 2**32
LEVELS = 2**24  # Between -1 and 1. The sum of 255 nodes' values stays below the modulus.
UNIT = 2 / LEVELS  # From one level to the next.
CHECK_VALUES = 8  # Zeros at the end of each vector. Masks that fail to cancel show there.

Masks = list[NDArray[np.int64]]
MaskGenerator = Callable[[bytes, int, list[tuple[int, ...]]], Masks]


def draw(seed: bytes, modulus: int, shapes: list[tuple[int, ...]]) -> Masks:
    """Draw masks from ChaCha20's key stream. Flower's generator keeps only 32 bits of the seed.

    Every seed is new and makes one mask, so the nonce can be constant.
    """
    assert MODULUS % modulus == 0
    cipher = algorithms.ChaCha20(hashlib.sha256(seed).digest(), bytes(16))
    stream = Cipher(cipher, None).encryptor()
    words = (np.frombuffer(stream.update(bytes(4 * math.prod(one))), "<u4") for one in shapes)
    return [
        (values.astype(np.int64) & (modulus - 1)).reshape(shape)
        for values, shape in zip(words, shapes, strict=True)
    ]


def signature(generator: MaskGenerator) -> str:
    """Return a digest that is equal for two generators that draw the same masks."""
    (sample,) = generator(bytes(range(32)), MODULUS, [(64,)])
    return hashlib.sha256(sample.astype("<i8").tobytes()).hexdigest()


def on_grid(values: Floats) -> Floats:
    """Round each value to the nearest level, and append the check values.

    Flower's own rounding is random. This leaves it nothing to do, so a run repeats to the bit.
    """
    if not (np.abs(values) <= 1).all():
        raise ValueError("The secure sum takes values from -1 to 1, and clips none.")
    return np.concatenate([np.rint(values / UNIT) * UNIT, np.zeros(CHECK_VALUES)])
