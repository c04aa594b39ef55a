"""Ratings as people write them, what complaints cost, and whether the model agrees."""

import numpy as np
import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.insights.stars import agreement, complaint_costs, read_stars
from tests.absa_fl.insights.conftest import analysis_of


def read(*cells):
    return read_stars(cells, range(2, len(cells) + 2), "r.csv, column stars").tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "4",
        "4.0",
        "4,0",
        "４",
        "4/5",
        "4 of 5",
        "4.0 out of 5 stars",
        "Rated 4",
        "4 Sterne",
        "FOUR",
        "★★★★☆",
        "⭐️⭐️⭐️⭐️",
    ],
)
def test_a_rating_as_people_write_it(cell):
    assert read(cell, "2.5") == [4, 2.5]


def test_a_missing_rating_and_one_slip_are_left_out():
    stars = read(*["5"] * 30, "", "n/a", "-", "99")
    assert np.isnan(stars).tolist() == [False] * 30 + [True] * 4


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["4/5", "8/10"], "two scales: '4/5' in line 2, and '8/10' in line 3"),
        (["good", "bad"], "'good' in line 2 is no rating"),
        (["4", "-1", "-1"], "'-1' in line 3 is no rating"),
        (["4", "7/5", "2026-04-05"], "2 cells in all"),
        (["4"] * 60 + ["99"] * 2, "'99' in line 62"),
    ],
)
def test_ratings_that_cannot_be_read(cells, message):
    with pytest.raises(AbsaError, match=message):
        read(*cells)


@pytest.mark.parametrize("reviews", [200, 3000])
def test_the_intervals_hold_the_costs_of_complaints_that_come_together(reviews):
    costs, held, widths = np.array([1.5, 0.8, 0.4, 0]), [], []
    for seed in range(200):
        source = np.random.default_rng(seed)
        bad_day = source.random((reviews, 1)) < 0.3
        made = source.random((reviews, 4)) < np.where(bad_day, 0.5, 0.03)
        stars = 1.0 + source.binomial(4, (3.8 - made @ costs) / 4)
        found = complaint_costs(stars, [*map(np.flatnonzero, made.T)])
        held.append([f.low <= cost <= f.high for f, cost in zip(found, costs, strict=True)])
        widths.append(found[0].high - found[0].low)
    assert np.mean(held, axis=0).min() >= 0.9
    assert np.mean(widths) < 14 / np.sqrt(reviews)


def test_a_cost_that_the_ratings_cannot_show_is_not_given():
    stars = np.array([1.0, 2] * 20 + [5, 4] * 30 + [np.nan] * 20)
    twins, rare, unrated, known = (
        np.arange(20),
        np.arange(40, 45),
        np.arange(100, 120),
        np.arange(20, 40),
    )
    costs = complaint_costs(stars, [twins, twins, rare, unrated, known])
    assert costs[:4] == [None] * 4
    assert costs[4].stars == pytest.approx(3, abs=0.05)
    assert complaint_costs(np.full(100, 5.0), [known]) == [None]


def test_complaints_in_no_theme_are_allowed_for():
    texts = {"bed bad": 4, "bed bad, Overall bad": 1, "Overall bad": 2, "bed good": 5}
    counts = 15, 40, 15, 40
    reviews = [
        (t, {"stars": s}) for (t, s), n in zip(texts.items(), counts, strict=True) for _ in range(n)
    ]
    (complaint,) = analysis_of(reviews).result.complaints
    assert complaint.stars_lost == pytest.approx(1)


def test_the_agreement_counts_pairs_of_a_low_and_a_high_rating():
    stars = np.array([1.0] * 10 + [3] * 50 + [5] * 10 + [np.nan])
    leanings = np.array([-1.0] * 5 + [1] * 5 + [-1] * 50 + [1] * 10 + [0])
    assert agreement(stars, leanings) == 0.75
    assert agreement(stars[1:], leanings[1:]) is None
    assert agreement(np.full(71, 4.0), leanings) is None
