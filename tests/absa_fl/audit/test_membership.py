"""The lower bound on epsilon that the canaries give."""

import numpy as np
import pytest
from scipy.special import expit

from absa_fl.audit.membership import judge, lower_bound
from absa_fl.privacy.canaries import Canary


def test_the_bound_without_delta_is_that_of_a_coin():
    assert expit(lower_bound(100, 100, 100, 0, 0.05)) ** 100 == pytest.approx(0.05, rel=0.01)
    assert (
        0 < lower_bound(75, 100, 1000, 1e-4, 0.05) < lower_bound(75, 100, 100, 0, 0.05) < np.log(3)
    )
    assert lower_bound(50, 100, 100, 0, 0.05) == lower_bound(0, 100, 100, 1e-5, 0.05) == 0


def test_the_bound_stays_below_the_epsilon_of_randomised_response_and_comes_near():
    random, bounds = np.random.default_rng(0), []
    for _ in range(20):
        planted = random.random(400) < 0.5
        told = planted ^ (random.random(400) > expit(1.5))
        canaries = [Canary("", 0, bool(one)) for one in planted]
        bounds.append(
            judge({"told": told + random.random(400) / 2}, canaries, 1e-5).epsilon_at_least
        )
    assert np.mean(np.greater(bounds, 1.5)) <= 0.05
    assert np.median(bounds) > 1
