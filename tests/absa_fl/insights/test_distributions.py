"""What insights computes without SciPy equals SciPy's."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import log_ndtr
from scipy.stats import hypergeom

from absa_fl.insights.distributions import hypergeometric, log_normal_tail
from absa_fl.insights.themes import average_linkage


def test_the_normal_tail():
    z = np.linspace(-10, 300, 3101)
    np.testing.assert_allclose(log_normal_tail(z), log_ndtr(-z), rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("sizes", [(1, 0, 1), (10, 10, 3), (50, 7, 45), (100_000, 900, 4000)])
def test_the_hypergeometric_chances(sizes):
    hits = np.arange(-2, 100)
    np.testing.assert_allclose(hypergeometric(hits, *sizes), hypergeom.pmf(hits, *sizes), rtol=1e-6)


@pytest.mark.parametrize("similarity", [-1, 0.1, 0.5, 0.9])
def test_average_linkage(similarity):
    vectors = np.random.default_rng(0).normal(size=(200, 6))
    vectors[150:] = vectors[:50]  # Equal vectors tie.
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = average_linkage(vectors, similarity)
    expected = fcluster(linkage(vectors, "average", "cosine"), 1 - similarity, "distance")
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()
