import math

import numpy as np
import pytest
import torch

from absa_fl.privacy.label_noise import noise_rate_for, randomise, unbiased_counts, whole_counts
from absa_fl.tasks.base import allow_for_noise, correct_stale_gradient, cross_entropy


def reported(label, epsilon, count=6000, secret=b"secret"):
    return np.array([randomise(label, b"%d" % row, secret, epsilon) for row in range(count)])


@pytest.mark.parametrize("epsilon", [0.5, 1, 2, 4])
def test_the_true_label_is_e_to_the_epsilon_times_as_likely(epsilon):
    odds = np.array([1, math.exp(epsilon), 1])
    shares = np.bincount(reported(1, epsilon)) / 6000
    np.testing.assert_allclose(shares, odds / odds.sum(), atol=0.02)


def test_a_lower_epsilon_tells_nothing_new():
    """Given the label reported at epsilon 2, that at epsilon 1 is the same for any true one."""
    for label in (0, 1):
        high, low = reported(label, 2), reported(label, 1)
        step = (1 - noise_rate_for(1)) / (1 - noise_rate_for(2))
        for seen in (0, 1):
            kept = np.mean(low[high == seen] == seen)
            assert kept == pytest.approx(step + (1 - step) / 3, abs=0.05)


def test_the_draws_never_change():
    """A server may have seen them, so a release that drew anew would spend epsilon again."""
    assert "".join(map(str, reported(0, 1, 24))) == "100000010200001110020101"
    assert (reported(0, 1, 24) != reported(0, 1, 24, b"other")).any()


def test_the_corrected_loss_and_its_gradient():
    source = np.random.default_rng(0)
    logits, labels = source.normal(0, 3, (40, 3)), source.integers(3, size=40)
    rates = source.choice([0, 0.1, 0.6], 40)
    o, r = torch.tensor(logits, requires_grad=True), torch.tensor(rates)
    expected = -((1 - r) * o.softmax(1)[range(40), labels] + r / 3).log()
    expected.sum().backward()

    stale = source.normal(0, 200, (40, 3))
    carried = correct_stale_gradient(cross_entropy(stale, labels), stale, logits)
    for loss in (cross_entropy(logits, labels, rates), allow_for_noise(carried, logits, rates)):
        np.testing.assert_allclose(loss.values, expected.detach(), rtol=0, atol=1e-12)
        np.testing.assert_allclose(loss.gradient, o.grad, rtol=0, atol=1e-12)


def test_corrected_counts_are_right_on_average_and_whole():
    true, rate = np.array([[50, 5, 0], [10, 30, 0], [2, 8, 0]]), noise_rate_for(1)
    expected = (1 - rate) * true + rate * true.mean(axis=0)
    assert (whole_counts(unbiased_counts(expected, rate)) == true).all()
    source = np.random.default_rng(0)
    for noisy in source.integers(6, size=(200, 3, 3)):
        counts = whole_counts(unbiased_counts(noisy, rate))
        assert counts.min() >= 0
        assert (counts.sum(axis=0) == noisy.sum(axis=0)).all()
        assert (whole_counts(unbiased_counts(noisy, 0)) == noisy).all()
