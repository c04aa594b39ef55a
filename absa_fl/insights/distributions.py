"""The distributions that findings are tested by. SciPy would add half to a light install."""

import math
from typing import Any

import numpy as np

from absa_fl.core.arrays import Floats, Ints

Z_95 = 1.96

_FAR = 30.0  # Beyond so many standard deviations, erfc is about to underflow.

_erfc = np.vectorize(math.erfc, otypes=[float])


def log_normal_tail(z: Any) -> Floats:
    """Return the logarithm of the chance that a standard normal variable exceeds `z`."""
    near, far = np.minimum(z, _FAR), np.maximum(z, _FAR)
    by_series = -(far**2) / 2 - np.log(far * math.sqrt(2 * math.pi)) + np.log1p(-1 / far**2)
    tail: Floats = np.where(z > _FAR, by_series, np.log(_erfc(near / math.sqrt(2)) / 2))
    return tail


def hypergeometric(hits: Ints, total: int, marked: int, drawn: Ints | int) -> Floats:
    """Return the chance of so many `hits` among those `drawn` from a `total` with some `marked`."""
    log_factorials = np.append(0, np.log(np.arange(1, total + 1)).cumsum())

    def log_choices(n: int, k: Any) -> Any:
        within = np.clip(k, 0, n)
        count = log_factorials[n] - log_factorials[within] - log_factorials[n - within]
        return np.where(k == within, count, -np.inf)

    ways = log_choices(marked, hits) + log_choices(total - marked, drawn - hits)
    chances: Floats = np.exp(ways - log_choices(total, drawn))
    return chances


def sum_of_draws(shares: Floats, draws: int) -> Floats:
    """Return the chance of each sum, if the numbers from 0 on are drawn with these `shares`."""
    size = draws * (len(shares) - 1) + 1
    length = 1 << size.bit_length()
    chances: Floats = np.fft.irfft(np.fft.rfft(shares, length) ** draws, length)[:size].clip(min=0)
    return chances
