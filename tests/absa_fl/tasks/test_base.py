import numpy as np
import pytest

from absa_fl.tasks.base import correct_stale_gradient, cross_entropy


@pytest.mark.parametrize("scale", [0, 1, 500])
def test_a_stale_loss_is_corrected_exactly_from_any_logits(scale):
    generator = np.random.default_rng(0)
    old, new = scale * generator.normal(size=(50, 3)), generator.normal(size=(50, 3))
    labels = generator.integers(3, size=50)
    corrected, direct = (
        correct_stale_gradient(cross_entropy(old, labels), old, new),
        cross_entropy(new, labels),
    )
    np.testing.assert_allclose(corrected.gradient, direct.gradient, rtol=0, atol=1e-12)
    np.testing.assert_allclose(corrected.values, direct.values, rtol=0, atol=1e-10)
