"""The accountant and the noise, each by itself."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import fftconvolve

from absa_fl.privacy.accountant import (
    NoisySteps,
    epsilon_of,
    gaussian_noise,
    least_noise,
    poisson_sample,
)


def epsilon_by_integration(history, delta, width=1e-3):
    """Sum the privacy loss of the outputs on a grid, for a text removed and for one added."""

    def one_step(rate, noise, removed):
        edges = np.linspace(-10 * noise, 1 + 10 * noise, 50_001)
        without = np.diff(stats.norm.cdf(edges, 0, noise))
        with_it = (1 - rate) * without + rate * np.diff(stats.norm.cdf(edges, 1, noise))
        middles = (edges[1:] + edges[:-1]) / 2
        loss = np.log1p(rate * np.expm1((2 * middles - 1) / (2 * noise**2)))
        bins = np.rint((loss if removed else -loss) / width).astype(int)
        return bins.min(), np.bincount(bins - bins.min(), with_it if removed else without)

    def one_way(removed):
        first, masses = 0, np.ones(1)
        for rate, noise, steps in history:
            lowest, step = one_step(rate, noise, removed)
            for _ in range(steps):
                first, masses = first + lowest, fftconvolve(masses, step)
                masses = masses[: int(40 / width) - first]
        losses, low, high = (first + np.arange(len(masses))) * width, 0, 30
        while high - low > 1e-4:
            middle = (low + high) / 2
            exceeds = masses @ -np.expm1((middle - losses).clip(max=0)) > delta
            low, high = (middle, high) if exceeds else (low, middle)
        return high

    return max(one_way(True), one_way(False))


@pytest.mark.parametrize(
    "history",
    [[(0.2, 4.0, 25)], [(0.2, 1.0, 25)], [(0.01, 0.8, 40)], [(0.25, 3.0, 5), (0.1, 1.2, 12)]],
)
def test_the_accountant_agrees_with_an_independent_one_and_errs_upwards(history):
    stated = epsilon_of(tuple(NoisySteps(*one) for one in history), 1e-5)
    assert 0 < stated - epsilon_by_integration(history, 1e-5) < 0.03


@pytest.mark.parametrize("epsilon", [0.2, 3])
def test_the_noise_is_the_least_that_keeps_the_limit(epsilon):
    noise = least_noise((), 0.25, 3, epsilon, 1e-5)
    assert 0.98 * epsilon < epsilon_of((NoisySteps(0.25, noise, 3),), 1e-5) <= epsilon


def test_noise_is_gaussian_and_samples_are_poisson():
    source = np.random.default_rng(0).bytes
    noise = gaussian_noise(200_000, 2.5, source)
    assert stats.kstest(noise / 2.5, "norm").pvalue > 0.01
    assert noise.std() == pytest.approx(2.5, rel=0.005)
    assert np.abs(gaussian_noise(1, 1, bytes)) > 9  # From bytes that are all 0.
    sizes = [poisson_sample(200, 0.2, source).sum() for _ in range(4000)]
    assert (np.mean(sizes), np.var(sizes)) == pytest.approx((40, 32), rel=0.06)


def test_the_search_never_tries_a_noise_that_would_fill_the_memory(monkeypatch):
    from opacus.accountants import PRVAccountant

    sizes, domain_of = [], PRVAccountant._get_domain

    def measured(*given, **named):
        sizes.append((domain := domain_of(*given, **named)).size)
        assert domain.size < 2e6
        return domain

    monkeypatch.setattr(PRVAccountant, "_get_domain", measured)
    for rate, epsilon in ((0.25, 3), (0.9, 100)):
        noise = least_noise((), rate, 2000, epsilon, 1e-5)
        assert 0.98 * epsilon < epsilon_of((NoisySteps(rate, noise, 2000),), 1e-5) <= epsilon
    assert sizes
