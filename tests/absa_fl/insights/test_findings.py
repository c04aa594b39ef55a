"""The tests of significance: against enumeration, without any effect, and with planted ones."""

from itertools import combinations

import numpy as np
import pytest

from absa_fl.insights import findings
from absa_fl.insights.tallies import Excess, complaint_tally, exact_p, score_interval, trend_p

USUAL, POOR, FINE = [0.2, 0.1, 0.7], [0.45, 0.1, 0.45], [0.02, 0.03, 0.95]


def shares(themes=6, groups=5, periods=12):
    return np.tile(USUAL, (themes, groups, periods + 1, 1))


def drawn(mix, reviews=34, seed=0):
    """Draw so many reviews for each theme, group and period. None is undated."""
    sizes = np.broadcast_to(reviews, mix.shape[:-1]).copy()
    sizes[:, :, -1] *= mix.shape[2] == 1
    return np.random.default_rng(seed).multinomial(sizes, mix)


def significant_findings(tallies):
    """Ask only about the scores."""
    nothing = np.zeros(tallies.shape[:-1], dtype=int)
    return findings.significant_findings(tallies, nothing, np.zeros(tallies.shape[1:3], dtype=int))


def told(tallies):
    return in_short(significant_findings(tallies))


def in_short(found):
    found = sorted(found, key=lambda finding: -finding.strength)
    return [(finding.kind, finding.theme, finding.group, finding.periods) for finding in found]


def told_of_rates(rates, reviews=133, seed=None):
    """Take the shares [themes, groups, 13] of reviews that complain. Without a seed, be exact."""
    reviews = np.broadcast_to(reviews, rates.shape[1:]) * (np.arange(13) < 12)
    if seed is None:
        complaints = (reviews * rates).round().astype(int)
    else:
        complaints = np.random.default_rng(seed).binomial(reviews, rates)
    tallies = complaint_tally(complaints, complaints)  # As with crashes, nobody praises them.
    return in_short(findings.significant_findings(tallies, complaints, reviews))


@pytest.mark.parametrize("whole", [(3, 4, 5), (0, 6, 4), (5, 0, 5), (1, 9, 0)])
def test_the_exact_p_and_the_variance_equal_an_enumeration(whole):
    samples = np.array(list(combinations(np.repeat([0, 1, 2], whole), 4)))
    sums = (samples - 1).sum(axis=1)
    for part in np.unique([np.bincount(one, minlength=3) for one in samples], axis=0):
        lead, total = part[2] - part[0], np.array(whole)
        assert exact_p(part, total, lower=True) == pytest.approx((sums <= lead).mean())
        assert exact_p(part, total, lower=False) == pytest.approx((sums >= lead).mean())
        assert Excess.of(part, total) == pytest.approx((lead - sums.mean(), sums.var()))


@pytest.mark.parametrize("reviews", [5, 20, 200])
@pytest.mark.parametrize("mix", [USUAL, FINE])
def test_the_interval_holds_the_true_score(reviews, mix):
    tallies = np.random.default_rng(0).multinomial(reviews, mix, size=2000)
    low, high = np.array([score_interval(*one) for one in tallies]).T
    assert ((low <= mix[2] - mix[0]) & (mix[2] - mix[0] <= high)).mean() > 0.93


@pytest.mark.parametrize(("mix", "reviews"), [(USUAL, 30), (FINE, 3)])
def test_chance_alone_seldom_gives_a_finding(mix, reviews):
    same = np.broadcast_to(mix, shares(themes=3).shape)
    assert sum(bool(significant_findings(drawn(same, reviews, seed))) for seed in range(100)) <= 10


def test_a_fall_at_one_branch_heads_the_page_and_is_told_once():
    mix = shares()
    mix[2, 3, 6:] = POOR
    pages = [told(drawn(mix, seed=seed)) for seed in range(20)]
    assert all(page[0][1:3] == (2, 3) and page[0][0] in ("fell", "below") for page in pages)
    assert sum(len(page) == 1 for page in pages) >= 17
    assert sum(page[0] == ("fell", 2, 3, range(6, 12)) for page in pages) >= 12


@pytest.mark.parametrize(
    ("place", "mix", "expected"),
    [
        (np.s_[1, :, 8:], POOR, [("fell", 1, None, range(8, 12))]),
        (np.s_[1, :, 4:6], POOR, [("fell", 1, None, range(4, 6))]),
        (np.s_[1, 2, 9:], FINE, [("rose", 1, 2, range(9, 12))]),
        (np.s_[1, 2], POOR, [("below", 1, 2, None)]),
        (np.s_[1, 2], FINE, [("above", 1, 2, None)]),
    ],
)
def test_each_kind_of_finding_and_nothing_that_only_follows_from_it(place, mix, expected):
    planted = shares()
    planted[place], dated = mix, np.arange(13)[:, None] < 12
    assert told((300 * planted).round().astype(int) * dated) == expected


def test_one_branchs_fall_is_not_told_as_everyones():
    mix = shares(1, 2)
    mix[0, 0, 6:], mix[0, 1, 6:] = POOR, [0.21, 0.1, 0.69]
    tallies = (mix * np.array([3000, 200])[:, None, None]).round().astype(int)
    tallies[:, :, -1] = 0
    assert told(tallies) == [("fell", 0, 0, range(6, 12))]


def test_of_two_groups_the_worse_is_named_unless_the_other_has_changed():
    mix = shares(1, 2, 0)
    mix[0, 1] = POOR
    assert told(drawn(mix, reviews=500)) == [("below", 0, 1, None)]
    mix = shares(1, 2, 4)
    mix[0, 1, 2:] = FINE
    assert told(drawn(mix, reviews=500)) == [("rose", 0, 1, range(2, 4))]


def test_a_shift_in_who_writes_is_no_change():
    mix, reviews = shares(1, 3), np.full((1, 3, 13), 200)
    mix[0, 0], reviews[0, 0, 6:] = POOR, 3000
    assert told(drawn(mix, reviews)) == [("below", 0, 0, None)]


def test_a_branch_that_opened_in_a_bad_time_does_not_stand_out():
    mix, reviews = shares(1, 3), np.full((1, 3, 13), 200)
    mix[0, :, 6:], reviews[0, 0, :6] = POOR, 0
    assert told(drawn(mix, reviews)) == [("fell", 0, None, range(6, 12))]


@pytest.mark.parametrize("shape", [(0, 1, 1, 3), (2, 1, 1, 3), (2, 3, 2, 3), (2, 3, 5, 3)])
def test_nothing_to_compare(shape):
    agreed = np.zeros(shape, dtype=int)
    assert significant_findings(agreed) == []
    agreed[..., 2] = 50
    assert significant_findings(agreed) == []


def test_the_trends_variance_is_exact_and_its_p_is_on_the_safe_side():
    reviews = np.array([4, 6, 3, 5])
    samples = np.array(list(combinations(np.repeat(range(4), reviews), 4)))
    sums = samples.sum(axis=1)
    for complaints in np.unique([np.bincount(row, minlength=4) for row in samples], axis=0):
        tally, seen = complaint_tally(complaints, reviews), complaints @ range(4)
        assert Excess.of_trend(tally).z == pytest.approx((sums.mean() - seen) / sums.std())
        for lower, chance in {True: (sums >= seen).mean(), False: (sums <= seen).mean()}.items():
            assert chance > 0.2 or chance <= trend_p(tally, lower) < chance + 0.05


def test_chance_alone_seldom_gives_a_rise():
    rates = np.broadcast_to(np.geomspace(0.002, 0.3, 8)[:, None, None], (8, 3, 13))
    assert sum(bool(told_of_rates(rates, seed=seed)) for seed in range(100)) <= 10


def test_a_complaint_that_rises_from_2_to_10_percent_in_one_group_heads_the_page():
    rates = np.full((20, 5, 13), 0.02)
    rates[7, 3, :12] = np.linspace(0.02, 0.1, 4).repeat(3)
    pages = [told_of_rates(rates, seed=seed) for seed in range(40)]
    assert sum(page[0][:3] == ("more", 7, 3) for page in pages if page) >= 36


@pytest.mark.parametrize(
    ("place", "rate", "expected"),
    [
        (np.s_[1, :, 8:], 0.2, [("more", 1, None, range(8, 12))]),
        (np.s_[1, 2, 11:], 0.3, [("more", 1, 2, range(11, 12))]),
        (np.s_[1, 2, 4:6], 0.3, [("more", 1, 2, range(4, 6))]),
        (np.s_[1, 2, :6], 0.3, [("fewer", 1, 2, range(6, 12))]),
        (np.s_[1, 2], 0.3, []),
    ],
)
def test_each_change_in_how_often_a_complaint_is_made(place, rate, expected):
    rates = np.full((3, 4, 13), 0.05)
    rates[place] = rate
    assert told_of_rates(rates, reviews=200) == expected


def test_more_reviews_of_a_poor_branch_are_not_more_complaints():
    rates, reviews = np.full((1, 3, 13), 0.02), np.full((3, 13), 200)
    rates[0, 0], reviews[0, 6:] = 0.3, 3000
    assert told_of_rates(rates, reviews) == []
