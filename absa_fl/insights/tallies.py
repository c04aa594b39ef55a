"""The tests and the interval for tallies of reviews.

A tally is an array whose last axis counts the negative, neutral and positive reviews. They are
worth -1, 0 and 1, and a score is their mean. To test how often a complaint is made, the reviews
that make it stand as the negative ones, and all others as the positive.
"""

import math
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.insights.distributions import Z_95, hypergeometric, sum_of_draws

FEWEST_REVIEWS = 10  # On each side of a comparison.

_WORTH = np.array([-1.0, 0.0, 1.0])
_REACH = 12  # Standard deviations. The chance beyond them is bounded, and not added up.


def complaint_tally(complaints: Ints, reviews: Ints) -> Ints:
    """Return the tally for so many `complaints` among so many `reviews`."""
    return np.stack([complaints, np.zeros_like(complaints), reviews - complaints], axis=-1)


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

    @classmethod
    def of_trend(cls, by_period: Ints) -> "Excess":
        """Weigh each review by its period's number, in tallies [..., periods, 3].

        That is the Cochran-Armitage test, which finds a steady change sooner than any window does.
        """
        sizes, whole = by_period.sum(axis=-1), by_period.sum(axis=-2)
        total, numbers = sizes.sum(axis=-1).clip(min=1), np.arange(by_period.shape[-2])
        centred = numbers - (sizes @ numbers / total)[..., None]
        spread = whole @ _WORTH**2 / total - (whole @ _WORTH / total) ** 2
        variance = (sizes * centred**2).sum(axis=-1) * spread * total / (total - 1).clip(min=1)
        return cls((by_period @ _WORTH * centred).sum(axis=-1), variance)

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
    chances, sided = hypergeometric(neutrals, total, neutral, size), (size - neutrals)[:, None]
    # With so many neutral ones, the score is as low if the positive ones are at most these.
    most_positive, with_a_side = (sided + lead) // 2, negative + positive
    reach = int(_REACH * math.sqrt(size) / 2) + 2
    positives = sided * positive // max(with_a_side, 1) + np.arange(-reach, reach + 1)
    tails = hypergeometric(positives, with_a_side, positive, sided) * (positives <= most_positive)
    beyond = 4 * math.exp(-(_REACH**2) / 2)  # Hoeffding's bound on what both ranges leave out.
    return min(float(chances @ tails.sum(axis=1)) + beyond, 1.0)


def trend_p(by_period: Ints, lower: bool) -> float:
    """Return the chance that the negative reviews of tallies [periods, 3] come as late as they do.

    Unless the score gets `lower`, it is the chance that they come as early. Each is taken to fall
    into a period by itself, which spreads them a little more than dealing them out would.
    """
    negative, sizes = by_period[:, 0], by_period.sum(axis=1)
    chances = sum_of_draws(sizes / sizes.sum(), int(negative.sum()))
    seen = int(negative @ np.arange(len(negative)))
    return min(float(chances[seen:].sum() if lower else chances[: seen + 1].sum()), 1.0)


def score_interval(negative: int, neutral: int, positive: int) -> tuple[float, float]:
    """Return the 95% interval of a score: the normal one, with a review added to each side."""
    total = negative + neutral + positive + 2
    against, in_favour = (negative + 1) / total, (positive + 1) / total
    centre = in_favour - against
    margin = Z_95 * math.sqrt((in_favour + against - centre**2) / total)
    return max(centre - margin, -1), min(centre + margin, 1)
