"""Poisson samples and Gaussian noise, from a source of random bytes such as `os.urandom`."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from absa_fl.arrays import Floats

RandomBytes = Callable[[int], bytes]


def poisson_sample(count: int, rate: float, source: RandomBytes) -> NDArray[np.bool_]:
    """Take each of `count` items with the probability `rate`, whatever becomes of the others."""
    return _words(count, source) < np.uint64(int(rate * 2**64))


def gaussian_noise(count: int, deviation: float, source: RandomBytes) -> Floats:
    """Each value has a bit for its sign and 63 for its size, which can reach 9 deviations."""
    words = _words(count, source)
    tail = ((words >> np.uint64(1)).astype(np.float64) + 0.5) / 2.0**64
    noise: Floats = deviation * ndtri(tail) * np.where(words & np.uint64(1), 1, -1)
    return noise


def _words(count: int, source: RandomBytes) -> NDArray[np.uint64]:
    return np.frombuffer(source(8 * count), np.uint64)
