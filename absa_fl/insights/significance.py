"""Tests whether two sets of reviews differ in their score by more than chance.

A tally is an array whose last axis counts the negative, neutral and positive reviews. They are
worth -1, 0 and 1, and a score is their mean.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from absa_fl.arrays import Floats, Ints

_WORTH = np.array([-1.0, 0.0, 1.0])
_Z_95 = 1.96
_REACH = 12  # Standard deviations. The chance beyond them is bounded, and not added up.


class Excess(NamedTuple):
    """How far the summed worth of some reviews lies above its expectation, and its variance.

    Both add up over strata, which gives the Cochran-Mantel-Haenszel test of mean scores.
    """

    amount: Floats
    variance: Floats

    @classmethod
    def of(cls, part: Ints, whole: Ints) -> "Excess":
        """Compare the tally `part` with as many reviews drawn at random from `whole`."""
        size, total = part.sum(axis=-1), whole.sum(axis=-1).clip(min=1)
        mean = whole @ _WORTH / total
        spread = whole @ _WORTH**2 / total - mean**2
        variance = size * (total - size) / (total - 1).clip(min=1) * spread
        return cls(part @ _WORTH - size * mean, variance)

    @property
    def z(self) -> Floats:
        z: Floats = self.amount / np.sqrt(self.variance.clip(min=1e-9))
        return z


def exact_p(part: Ints, whole: Ints, lower: bool) -> float:
    """Return the chance of a score as `lower`, or as high, if `part` were drawn from `whole`.

    The normal curve would raise false alarms wherever nearly all reviews are positive.
    """
    if not lower:
        part, whole = part[::-1], whole[::-1]
    (negative, neutral, positive), size = whole.tolist(), int(part.sum())
    total, lead = negative + neutral + positive, int(part[2] - part[0])
    middle, reach = size * neutral / total, _REACH * math.sqrt(min(size, neutral)) / 2 + 1
    least, most = max(0, size - negative - positive), min(size, neutral)
    neutrals = np.arange(max(least, int(middle - reach)), min(most, int(middle + reach)) + 1)
    chances = hypergeom.pmf(neutrals, total, neutral, size)
    # With so many neutral ones, the score is as low if the positive ones are at most these.
    sided = size - neutrals
    tails = hypergeom.cdf((sided + lead) // 2, negative + positive, positive, sided)
    beyond = 2 * math.exp(-(_REACH**2) / 2)  # Hoeffding's bound.
    return min(float(chances @ np.nan_to_num(tails, nan=1.0)) + beyond, 1.0)


def score_interval(negative: int, neutral: int, positive: int) -> tuple[float, float]:
    """Return the 95% interval of a score: the normal one, with a review added to each side."""
    total = negative + neutral + positive + 2
    against, in_favour = (negative + 1) / total, (positive + 1) / total
    centre = in_favour - against
    margin = _Z_95 * math.sqrt((in_favour + against - centre**2) / total)
    return max(centre - margin, -1), min(centre + margin, 1)
