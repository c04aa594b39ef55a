"""The paired bootstrap that gives the topic memory's gain its interval."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from absa_fl.data.document import Example
from absa_fl.reproduction.summary import paired_intervals

LABELS = np.random.default_rng(0).integers(3, size=300)


def examples(copies=1):
    return [
        Example(text=f"sentence {row}", aspect="sentence", start=0, label=int(label))
        for row, label in enumerate(LABELS)
        for _ in range(copies)
    ]


def wrong_in(rows):
    predicted = LABELS.copy()
    predicted[rows] = (predicted[rows] + 1) % 3
    return predicted


def interval(changed, base, copies=1):
    runs = ([{"A": np.repeat(one, copies).tolist()} for one in side] for side in (changed, base))
    return paired_intervals({"A": examples(copies)}, *runs)["A"]


def test_equal_runs_differ_by_nothing_however_poor_they_are():
    runs = [wrong_in(range(100)), wrong_in(range(50, 200))]
    assert interval(runs, runs) == [0, 0]


def test_it_is_the_plain_bootstrap_of_scikit_learns_score():
    changed, base = wrong_in(range(60)), wrong_in(range(20, 100))
    gains = [
        np.subtract(
            *(f1_score(LABELS[rows], one[rows], average="macro") for one in (changed, base))
        )
        for rows in np.random.default_rng(1).integers(300, size=(250, 300))
    ]
    expected = np.quantile(gains, [0.025, 0.975])
    assert interval([changed], [base]) == pytest.approx(expected, abs=0.01)


def test_more_aspects_of_the_same_sentences_are_no_more_evidence():
    pair = [wrong_in(range(60))], [wrong_in(range(20, 100))]
    assert interval(*pair, copies=4) == pytest.approx(interval(*pair))


def test_a_gain_that_only_some_seeds_have_can_be_chance():
    good, poor = wrong_in(range(30)), wrong_in(range(90))
    assert interval([good] * 3, [poor] * 3)[0] > 0.1
    assert interval([good, good, poor], [poor, poor, good])[0] < 0


def test_the_mean_is_narrower_than_its_benchmarks():
    changed, base = (
        [dict.fromkeys("ABC", wrong_in(rows).tolist())] for rows in (range(60), range(20, 100))
    )
    found = paired_intervals(dict.fromkeys("ABC", examples()), changed, base)
    assert np.ptp(found["mean"]) == pytest.approx(np.ptp(found["A"]) / 3**0.5, rel=0.1)
