"""Poisson samples and Gaussian noise, and their epsilon by Opacus's PRV accountant.

    noise = least_noise((), 0.2, 25, epsilon=3, delta=1e-5)
    epsilon_of((NoisySteps(0.2, noise, 25),), 1e-5)  # Just under 3.

Two data sets count as neighbours if one has a text, or a person, that the other lacks.
"""

import logging
import math
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtri

from absa_fl.core.arrays import Floats
from absa_fl.privacy.options import MAX_PRIVATE_STEPS

# With less noise the accountant needs too much memory, and with more nothing could be learnt.
_LEAST_NOISE, _MOST_NOISE = 0.4, 1000.0
_STRIDE, _TOLERANCE = 0.15, 0.002  # Of the search, in the logarithm of the noise.
# The accountant's grid grows with epsilon and with the steps, unless its error does.
_LEAST_ERROR, _RELATIVE_ERROR = 0.01, 0.001

RandomBytes = Callable[[int], bytes]  # Such as `os.urandom`.


class NoisySteps(NamedTuple):
    """A number of DP-SGD steps that have the same sampling rate and noise."""

    sampling_rate: float
    noise_multiplier: float  # The noise's standard deviation, for parts of at most length 1.
    steps: int


def epsilon_of(history: tuple[NoisySteps, ...], delta: float) -> float:
    """Return an upper bound on the epsilon of all these steps together."""
    return _epsilon(_merged_steps(history), delta, "prv")


def least_noise(
    earlier: tuple[NoisySteps, ...], sampling_rate: float, steps: int, epsilon: float, delta: float
) -> float | None:
    """Return the noise with which so many more steps reach `epsilon`, or None if none is left.

    Far too little noise would cost the PRV accountant gigabytes. So Renyi's bound, which is quick
    and a little higher, first finds the place to search.
    """

    def excess(log_noise: float, method: str = "prv") -> float:
        history = _merged_steps((*earlier, NoisySteps(sampling_rate, _rounded(log_noise), steps)))
        return math.log(max(_epsilon(history, delta, method), 1e-9) / epsilon)

    least, most = math.log(_LEAST_NOISE), math.log(_MOST_NOISE)
    if epsilon_of(earlier, delta) >= epsilon or excess(most) > 0:
        return None
    enough = least
    if excess(least, "rdp") > 0:
        reachable = excess(most, "rdp") < 0
        enough = brentq(excess, least, most, ("rdp",), _STRIDE / 10) if reachable else most
    too_little = enough
    while too_little > least and excess(too_little) <= 0:
        too_little, enough = max(too_little - _STRIDE, least), too_little
    while excess(enough) > 0:
        too_little, enough = enough, min(enough + _STRIDE, most)
    if excess(too_little) <= 0:
        return _rounded(too_little)
    enough = brentq(excess, too_little, enough, xtol=_TOLERANCE)
    while excess(enough) > 0:
        enough += _TOLERANCE
    return _rounded(enough)


def poisson_sample(count: int, rate: float, source: RandomBytes) -> NDArray[np.bool_]:
    """Take each of `count` items with the probability `rate`, whatever becomes of the others."""
    return _random_integers(count, source) < np.uint64(int(rate * 2**64))


def gaussian_noise(count: int, deviation: float, source: RandomBytes) -> Floats:
    """Draw `count` values. Each has a sign bit and 63 bits for its size, up to 9 deviations."""
    integers = _random_integers(count, source)
    tail = ((integers >> np.uint64(1)).astype(np.float64) + 0.5) / 2.0**64
    noise: Floats = deviation * ndtri(tail) * np.where(integers & np.uint64(1), 1, -1)
    return noise


def _merged_steps(history: tuple[NoisySteps, ...]) -> tuple[NoisySteps, ...]:
    """Join the steps that are alike, so that the result does not depend on the runs' lengths."""
    steps: Counter[tuple[float, float]] = Counter()
    for rate, noise, count in history:
        steps[rate, noise] += count
    return tuple(NoisySteps(*kind, count) for kind, count in sorted(steps.items()) if count)


@lru_cache(maxsize=1024)
def _epsilon(history: tuple[NoisySteps, ...], delta: float, method: str) -> float:
    if not history:
        return 0
    accountant, options = _opacus_accountants().create_accountant(method), {}
    accountant.history = [(noise, rate, steps) for rate, noise, steps in history]
    if method == "prv":
        length = max(sum(stage.steps for stage in history) / MAX_PRIVATE_STEPS, 1)
        error = max(_LEAST_ERROR, _RELATIVE_ERROR * _epsilon(history, delta, "rdp"))
        options["eps_error"] = error * math.sqrt(length)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They say that Renyi's bound is loose.
        return max(float(accountant.get_epsilon(delta, **options)), 0)


@cache
def _opacus_accountants() -> Any:
    """Import Opacus late, since it brings torch, and keep it from setting up the program's logging.

    Its `basicConfig` would print every debug line of Flower's. That does nothing to a root logger
    that has a handler.
    """
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        from opacus import accountants
        from opacus.accountants.analysis import rdp
    finally:
        root.removeHandler(placeholder)
    # Opacus spends nearly all its time in this pure function of the rate, the noise and the order,
    # and would compute it again for each count of steps. Without the cache it is only slower.
    if hasattr(rdp, "_compute_rdp"):
        rdp._compute_rdp = lru_cache(maxsize=2**14)(rdp._compute_rdp)
    return accountants


def _rounded(log_noise: float) -> float:
    return float(f"{math.exp(log_noise):.4g}")


def _random_integers(count: int, source: RandomBytes) -> NDArray[np.uint64]:
    return np.frombuffer(source(8 * count), np.uint64)
