"""What insights computes without SciPy equals SciPy's."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import log_ndtr
from scipy.stats import binom, hypergeom

from absa_fl.insights.discovery import average_linkage
from absa_fl.insights.distributions import hypergeometric, log_normal_tail, sum_of_draws


def test_the_normal_tail():
    z = np.linspace(-10, 300, 3101)
    np.testing.assert_allclose(log_normal_tail(z), log_ndtr(-z), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("sizes", [(1, 0, 1), (10, 10, 3), (50, 7, 45), (100_000, 900, 4000)])
def test_the_hypergeometric_chances(sizes):
    hits = np.arange(-2, 100)
    np.testing.assert_allclose(hypergeometric(hits, *sizes), hypergeom.pmf(hits, *sizes), rtol=1e-6)


@pytest.mark.parametrize("draws", [0, 1, 300])
def test_the_sum_of_draws(draws):
    expected = binom.pmf(np.arange(2 * draws + 1), 2 * draws, 0.3)
    found = sum_of_draws(binom.pmf(range(3), 2, 0.3), draws)
    np.testing.assert_allclose(found, expected, atol=1e-13)


@pytest.mark.parametrize("similarity", [-1, 0.1, 0.5, 0.9])
def test_average_linkage_with_a_vector_that_stands_for_several(similarity):
    vectors, sizes = np.random.default_rng(0).normal(size=(150, 6)), np.arange(150) % 3 + 1
    vectors[140:] = vectors[:10]  # Equal vectors tie.
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = average_linkage(vectors, sizes.astype(float), similarity).repeat(sizes)
    tree = linkage(vectors.repeat(sizes, axis=0), "average", "cosine")
    expected = fcluster(tree, 1 - similarity, "distance")
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()
