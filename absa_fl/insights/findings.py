"""Finds what has changed and who stands out, with at most a 10% chance of a false alarm on a page.

Five questions are asked of each theme, and they share the 10% in these parts:

    Is its complaint made more or less often?  3  steadily, or in a window of periods
    Is it in one group?                        6  the same, within the group
    Did its score change?                      2  in a window of periods, against the other periods
    Did it change in one group?                2  the same, within the group
    Does one group differ from the rest?       2  in a window of periods, or at all times

A question's part is divided among its themes, groups and windows by Bonferroni's rule. The weights
depend only on sums that the tests take as given. A finding must pass two tests. One is exact. The
other compares like with like, within each group or each period, so that a shift in who writes is
no change.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.insights.distributions import log_normal_tail
from absa_fl.insights.tallies import FEWEST_REVIEWS, Excess, complaint_tally, exact_p, trend_p

FALSE_ALARMS = 0.1  # The bound is loose. Shuffled reviews give well under half of it.

_PARTS = np.array([3, 6, 2, 2, 2])
_FEWEST_COMPLAINTS = 8  # Fewer could hardly be significant.
_CONCENTRATED = 3.0  # The z of a group that has far more of a complaint than the others have.
_TRIED_WINDOWS = 5  # So many of the most promising ones get the exact test.
_CLEAR = 2.33  # A z that decides only how a finding is worded, and not whether there is one.

Kind = Literal["more", "fewer", "fell", "rose", "below", "above"]


class _Directions(NamedTuple):
    """What a lower and a higher score are called, and the lower one's share of the error."""

    lower: Kind
    higher: Kind
    share_of_lower: float


_COMPLAINTS = _Directions("more", "fewer", 0.8)
_SCORES, _GROUPS = _Directions("fell", "rose", 0.5), _Directions("below", "above", 0.5)


@dataclass(frozen=True)
class Finding:
    """A change or a difference that is larger than chance could explain."""

    kind: Kind
    theme: int
    group: int | None
    periods: range | None  # It is None for all times, undated reviews included.
    p: float  # Adjusted for all that the page has tested.
    strength: float  # Minus the logarithm of its approximation, which still ranks the tiniest.
    window: int  # The place of the one that was tested.

    @property
    def is_change(self) -> bool:
        return self.kind not in _GROUPS

    @property
    def counts_complaints(self) -> bool:
        return self.kind in _COMPLAINTS

    @property
    def is_bad(self) -> bool:
        return self.kind in ("more", "fell", "below")

    def sides(self, counts: Ints) -> tuple[Ints, Ints]:
        """Return its own sum of `counts` [groups, periods + 1, ...], and that of its baseline.

        The baseline of a change is the other periods, and else it is the other groups.
        """
        window = slice(self.periods.start, self.periods.stop) if self.periods else slice(None)
        of_all = counts.sum(axis=0)
        of_group = of_all if self.group is None else counts[self.group]
        own = of_group[window].sum(axis=0)
        return own, (of_group[:-1] if self.is_change else of_all[window]).sum(axis=0) - own


def significant_findings(tallies: Ints, complaints: Ints, reviews: Ints) -> list[Finding]:
    """Return the findings. Several may have one cause.

    Args:
        tallies: The reviews of each polarity, [themes, groups, periods + 1, 3]. The last period
            holds the undated reviews.
        complaints: The reviews with a complaint, [themes, groups, periods + 1].
        reviews: All reviews, [groups, periods + 1].
    """
    findings: list[Finding] = []
    rates = complaint_tally(complaints, reviews)
    for theme, factors in enumerate(_corrections(tallies, rates).swapaxes(0, 1)):
        trends = [
            _Trends(theme, tally[theme], directions, overall[0], within)
            for tally, directions, (overall, within) in (
                (rates, _COMPLAINTS, factors[:2]),
                (tallies, _SCORES, factors[2:4]),
            )
            if np.isfinite(overall[0])
        ]
        of_groups = [change for trend in trends for change in trend.of_groups()]
        changed = {(change.group, change.is_bad) for change in of_groups}
        of_groups += _standing_out(theme, tallies[theme], factors[4].min(), changed)
        named = [finding for finding in of_groups if finding.periods]
        findings += [*of_groups, *(change for trend in trends for change in trend.of_theme(named))]
    return findings


def _corrections(tallies: Ints, rates: Ints) -> Floats:
    """Return Bonferroni's factors [questions, themes, groups]. An untested one is infinite.

    A question about all groups has its factor in the first group's place. A score gets more weight
    the more reviews its theme has. A rare complaint matters as much as a common one, but half of
    the weight goes to the groups in which a complaint is concentrated, as one that rises there is.
    """
    _, groups, slots, _ = tallies.shape
    has_periods, is_first, enough = slots > 2, np.arange(groups) == 0, 2 * FEWEST_REVIEWS
    dated, sizes = tallies[:, :, :-1].sum(axis=(2, 3)), tallies.sum(axis=(1, 2, 3))[:, None]
    of_group = rates[:, :, :-1].sum(axis=2)
    of_all = of_group.sum(axis=1, keepdims=True)
    in_a_group = (of_group[..., 0] >= _FEWEST_COMPLAINTS) * has_periods * (groups > 1)
    concentrated = in_a_group * (Excess.of(of_group, of_all).z <= -_CONCENTRATED)
    weights = np.stack(
        [
            (of_all[..., 0] >= _FEWEST_COMPLAINTS) * has_periods * is_first,
            sum(chosen / max(chosen.sum(), 1) for chosen in (in_a_group, concentrated)),
            sizes * (dated.sum(axis=1, keepdims=True) >= enough) * has_periods * is_first,
            sizes * (dated >= enough) * has_periods * (groups > 1),
            sizes * (tallies.sum(axis=(2, 3)) >= FEWEST_REVIEWS) * (groups > 1),
        ]
    )
    totals = weights.sum(axis=(1, 2))
    parts = _PARTS / max(_PARTS[totals > 0].sum(), 1)
    with np.errstate(divide="ignore"):
        factors: Floats = 1 / (weights * (parts / np.where(totals > 0, totals, 1))[:, None, None])
    return factors


class _Windows(NamedTuple):
    """W stretches of periods. Those that reach the present get most of the weight.

    For complaints, the last one stands for a steady trend, and has the later half of the periods.
    """

    ranges: list[range | None]
    inside: Ints  # [W, periods + 1] 1 for each period in the window
    weights: Floats  # [W] They add up to 1.

    @classmethod
    @cache  # Every theme has the same.
    def of(cls, periods: int, directions: _Directions) -> "_Windows":
        recent = [range(first, periods) for first in range(1, periods)]
        # For a change, a window from the first period only mirrors the recent one after it.
        firsts = range(0 if directions is _GROUPS else 1, periods)
        past = [range(first, after) for first in firsts for after in range(first + 1, periods)]
        shares: list[tuple[Sequence[range | None], int]] = [(recent, 3), (past, 1)]
        shares += [([None], 3)] * (directions is _GROUPS)
        shares += [([range(periods // 2, periods)], 4)] * (directions is _COMPLAINTS)
        ranges = [window for windows, _ in shares for window in windows]
        weights = np.array([share / len(windows) for windows, share in shares for _ in windows])
        inside = [
            [window is None or slot in window for slot in range(periods + 1)] for window in ranges
        ]
        return cls(ranges, np.array(inside, dtype=np.int64), weights / weights.sum())


class _Comparisons:
    """One question about one theme, for each of C candidates in each of W windows.

    Args:
        groups: The candidates. None stands for all groups.
        tally: Their reviews, [C, periods + 1, 3].
        z: Of the test that compares like with like, [C, W].
        corrections: Bonferroni's factor for each, [C].
    """

    def __init__(
        self,
        theme: int,
        directions: _Directions,
        groups: Sequence[int | None],
        tally: Ints,
        z: Floats,
        corrections: Floats,
    ) -> None:
        self._theme, self._directions, self._groups = theme, directions, groups
        self._tally, self.z = tally, z
        self._windows = windows = _Windows.of(tally.shape[1] - 1, directions)
        self._parts = windows.inside @ tally
        if directions is _GROUPS:
            wholes = self._parts.sum(axis=0, keepdims=True)
        else:
            wholes = tally[:, :-1].sum(axis=1, keepdims=True)
        self._wholes = np.broadcast_to(wholes, self._parts.shape)
        of_side = np.where(z < 0, directions.share_of_lower, 1 - directions.share_of_lower)
        self._factors = corrections[:, None] / windows.weights / of_side
        sizes = self._parts.sum(axis=-1)
        enough = np.minimum(sizes, self._wholes.sum(axis=-1) - sizes) >= FEWEST_REVIEWS
        # Minus the logarithm of each adjusted p, by the normal curve.
        strengths = -log_normal_tail(np.abs(z)) - np.log(self._factors)
        self._strengths = np.where(enough, strengths, -np.inf)

    def best_of_each(self) -> Iterator[Finding]:
        """Yield the finding of each candidate that has one."""
        for candidate, strengths in enumerate(self._strengths):
            tried = np.argsort(-strengths, kind="stable")[:_TRIED_WINDOWS].tolist()
            if best := next(filter(None, (self.finding(candidate, w) for w in tried)), None):
                yield best

    def finding(self, candidate: int, window: int) -> Finding | None:
        """Return the finding in one window, if it passes both tests."""
        place, ranges = (candidate, window), self._windows.ranges
        if (strength := float(self._strengths[place])) < -np.log(FALSE_ALARMS):
            return None
        lower, periods = bool(self.z[place] < 0), ranges[window]
        if self._directions is _COMPLAINTS and window == len(ranges) - 1:
            by_period = self._tally[candidate, :-1]
            exact, recent = trend_p(by_period, lower), self.z[candidate, : len(by_period) - 1]
            # A steady trend is told as a change since the period that divides the reviews best.
            periods = ranges[recent.argmin() if lower else recent.argmax()]
        else:
            exact = exact_p(self._parts[place], self._wholes[place], lower)
        if (p := float(max(exact * self._factors[place], np.exp(-strength)))) > FALSE_ALARMS:
            return None
        kind = self._directions.lower if lower else self._directions.higher
        return Finding(kind, self._theme, self._groups[candidate], periods, p, strength, window)


class _Trends:
    """One theme's changes. Each is reported once: as the theme's, or else as a group's own."""

    def __init__(
        self, theme: int, tally: Ints, directions: _Directions, overall: float, within: Floats
    ) -> None:
        self._theme, self._tally, self._directions = theme, tally, directions
        self._overall, self._within, self._groups = overall, within, list(range(len(tally)))
        parts = _Windows.of(tally.shape[1] - 1, directions).inside @ tally
        self._excess = Excess.of(parts, tally[:, :-1].sum(axis=1, keepdims=True))
        if directions is _COMPLAINTS:
            self._excess.amount[:, -1], self._excess.variance[:, -1] = Excess.of_trend(
                tally[:, :-1]
            )

    def of_groups(self) -> Iterator[Finding]:
        """Yield the changes of single groups, less those that only follow the theme's."""
        tested = np.flatnonzero(np.isfinite(self._within)).tolist()
        arrays = self._tally[tested], self._excess.z[tested], self._within[tested]
        comparisons = _Comparisons(self._theme, self._directions, tested, *arrays)
        rest = self._groups
        for change in sorted(comparisons.best_of_each(), key=lambda finding: -finding.strength):
            others = [group for group in rest if group != change.group]
            z = self._together(others).z[0, change.window]
            shared = next(self._together(rest).best_of_each(), None)
            is_shared = (-z if change.is_bad else z) >= _CLEAR
            if not (is_shared and shared and shared.strength >= change.strength):
                yield change
                rest = others

    def of_theme(self, named: Sequence[Finding]) -> Iterator[Finding]:
        """Yield the theme's change, if it has one without the groups that are `named` already."""
        rest = sorted(set(self._groups) - {finding.group for finding in named})
        if shared := next(self._together(rest).best_of_each(), None):
            # Its figures are those of all groups, so it must hold for those too.
            overall = self._together(self._groups).finding(0, shared.window)
            if overall and overall.kind == shared.kind:
                yield overall

    def _together(self, groups: list[int]) -> _Comparisons:
        arrays = self._tally, *self._excess
        tally, *excess = (array[groups].sum(axis=0, keepdims=True) for array in arrays)
        z, corrections = Excess(*excess).z, np.array([self._overall])
        return _Comparisons(self._theme, self._directions, [None], tally, z, corrections)


def _standing_out(
    theme: int, tally: Ints, correction: float, changed: set[tuple[int | None, bool]]
) -> Iterator[Finding]:
    """Yield the groups that differ from all others, unless they have `changed` in that direction.

    One bad group makes all others look good. So a further group must also differ from those
    that have not been named.
    """
    if np.isinf(correction):
        return
    windows, unnamed = _Windows.of(tally.shape[1] - 1, _GROUPS), tally.sum(axis=0)
    z = Excess(*(array @ windows.inside.T for array in Excess.of(tally, unnamed))).z
    corrections = np.full(len(tally), correction)
    comparisons = _Comparisons(theme, _GROUPS, range(len(tally)), tally, z, corrections)

    def priority(finding: Finding) -> tuple[bool, float, bool]:
        """Of two groups that mirror each other, the worse one is named."""
        has_changed = (finding.group, finding.is_bad) in changed
        return not has_changed, -round(finding.strength, 6), not finding.is_bad

    for finding in sorted(comparisons.best_of_each(), key=priority):
        assert finding.group is not None
        group = finding.group
        of_group, inside = tally[group], windows.inside[finding.window]
        rest = Excess(*(array @ inside for array in Excess.of(of_group, unnamed))).z
        if (
            2 * np.exp(log_normal_tail(-rest if finding.is_bad else rest)) * correction
            > FALSE_ALARMS
        ):
            continue
        unnamed -= of_group
        if (group, finding.is_bad) in changed:
            continue
        always = comparisons.finding(group, len(windows.ranges) - 1)
        uneven = abs(Excess.of(inside @ of_group, of_group.sum(axis=0)).z) >= _CLEAR
        yield always if always and always.kind == finding.kind and not uneven else finding
