import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from absa_fl.tasks import calibration
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.metrics import Scores


def test_scores_from_confusion_counts():
    result = Scores.of(np.array([[2, 1, 0], [0, 0, 1], [1, 0, 5]]))
    assert result.accuracy == pytest.approx(0.7)
    assert result.macro_f1 == pytest.approx((2 / 3 + 0 + 5 / 6) / 3)


def test_scores_equal_scikit_learns_even_with_absent_classes():
    source = np.random.default_rng(0)
    for _ in range(50):
        true, predicted = source.integers(source.integers(1, 6), size=(2, 9))
        confusion = np.zeros((5, 5), dtype=int)
        np.add.at(confusion, (true, predicted), 1)
        assert Scores.of(confusion).macro_f1 == pytest.approx(
            f1_score(true, predicted, average="macro")
        )


def test_calibration_undoes_a_known_overconfidence():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5000, 3))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    losses = calibration.losses_by_temperature(
        POLARITY, 3 * logits, labels, calibration.TEMPERATURES
    )
    assert calibration.fit(losses, 5000).temperature == pytest.approx(3, rel=0.06)
    right, sharp = (torch.tensor(k * logits).softmax(dim=1).numpy() for k in (1, 3))
    assert calibration.calibration_error(right, labels) < 0.02
    assert calibration.calibration_error(sharp, labels) > 0.1
