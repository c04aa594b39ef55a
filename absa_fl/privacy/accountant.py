"""The epsilon of steps with Poisson samples and Gaussian noise, from Opacus's PRV accountant.

    noise = least_noise((), 0.2, 25, epsilon=3, delta=1e-5)
    epsilon_of((NoisySteps(0.2, noise, 25),), 1e-5)  # Just under 3.

Two data sets count as neighbours if one has a text, or a person, that the other lacks.
"""

import logging
import math
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from scipy.optimize import brentq

# With less noise the accountant needs too much memory, and with more nothing could be learnt.
_LEAST_NOISE, _MOST_NOISE = 0.4, 1000.0
_STRIDE, _TOLERANCE = 1.5, 0.002  # Of the search, in the logarithm of the noise.


class NoisySteps(NamedTuple):
    sampling_rate: float
    noise_multiplier: float  # The noise's standard deviation, for parts of at most length 1.
    steps: int


@lru_cache(maxsize=256)
def epsilon_of(history: tuple[NoisySteps, ...], delta: float) -> float:
    """Return an upper bound on the epsilon of all these steps together."""
    if not (taken := [(noise, rate, steps) for rate, noise, steps in history if steps]):
        return 0
    accountant = _new_accountant()
    accountant.history = taken
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about a looser bound, which only sizes the grid.
        return max(float(accountant.get_epsilon(delta)), 0)


def least_noise(
    earlier: tuple[NoisySteps, ...], sampling_rate: float, steps: int, epsilon: float, delta: float
) -> float | None:
    """Return the noise with which so many more steps reach `epsilon`, or None if none is left."""

    def excess(log_noise: float) -> float:
        more = NoisySteps(sampling_rate, _rounded(log_noise), steps)
        return math.log(max(epsilon_of((*earlier, more), delta), 1e-9) / epsilon)

    if epsilon_of(earlier, delta) >= epsilon:
        return None
    too_little = enough = math.log(_LEAST_NOISE)
    while excess(enough) > 0:
        too_little, enough = enough, enough + _STRIDE
        if enough > math.log(_MOST_NOISE):
            return None
    if too_little < enough:
        enough = brentq(excess, too_little, enough, xtol=_TOLERANCE)
    while excess(enough) > 0:
        enough += _TOLERANCE
    return _rounded(enough)


def _new_accountant() -> Any:
    """Import Opacus late, since it brings torch, and keep it from setting up the program's logging.

    Its `basicConfig` would print every debug line of Flower's. That does nothing to a root logger
    that has a handler.
    """
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        from opacus.accountants import PRVAccountant
    finally:
        root.removeHandler(placeholder)
    return PRVAccountant()


def _rounded(log_noise: float) -> float:
    return float(f"{math.exp(log_noise):.4g}")
