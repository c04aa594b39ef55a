"""Finds what has changed and who stands out, with at most a 10% chance of a false alarm on a page.

Three questions are asked of each theme, and they share the 10% equally:

    Did its score change?                in a window of periods, against the other periods
    Did it change in one group?          the same, within the group
    Does one group differ from the rest? in a window of periods, or at all times

A question's share is divided among its themes, groups and windows, by Bonferroni's rule with
more weight on the larger themes. A finding must pass two tests. One is exact. The other compares
like with like, within each group or each period, so that a shift in who writes is no change.

A tally is an array whose last axis counts the negative, neutral and positive reviews. They are
worth -1, 0 and 1, and a score is their mean.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.insights.distributions import hypergeometric, log_normal_tail

FALSE_ALARMS = 0.1  # The bound is loose. Shuffled reviews give about a fifth of it.
FEWEST_REVIEWS = 10  # On each side of a comparison.

_TRIED_WINDOWS = 5  # So many of the most promising ones get the exact test.
_CLEAR = 2.33  # A z that decides only how a finding is worded, and not whether there is one.
_WORTH = np.array([-1.0, 0.0, 1.0])
_Z_95 = 1.96
_REACH = 12  # Standard deviations. The chance beyond them is bounded, and not added up.

Kind = Literal["fell", "rose", "below", "above"]
_CHANGES: tuple[Kind, Kind] = "fell", "rose"


@dataclass(frozen=True)
class Finding:
    """A change or a difference that is larger than chance could explain."""

    kind: Kind
    theme: int
    group: int | None
    periods: range | None  # It is None for all times, undated reviews included.
    tally: Ints
    baseline: Ints  # Of the other periods for a change, and else of the other groups.
    p: float  # Adjusted for all that the page has tested.
    strength: float  # Minus the logarithm of its approximation, which still ranks the tiniest.

    @property
    def is_change(self) -> bool:
        return self.kind in _CHANGES

    @property
    def is_bad(self) -> bool:
        return self.kind in ("fell", "below")


def significant_findings(tallies: Ints) -> list[Finding]:
    """Return the findings in `tallies` [themes, groups, periods + 1, 3], with bad changes first.

    The last period holds the undated reviews.
    """
    findings = []
    for theme, (tally, corrections) in enumerate(zip(tallies, _corrections(tallies), strict=True)):
        trends = _Trends(theme, tally, corrections) if corrections.overall else None
        of_groups = list(trends.of_groups()) if trends else []
        changed = {(change.group, change.is_bad) for change in of_groups}
        of_groups += _standing_out(theme, tally, corrections.between, changed)
        findings += of_groups
        if trends:
            findings += trends.of_theme(named=[finding for finding in of_groups if finding.periods])
    return sorted(
        findings, key=lambda f: (not f.is_change, not f.periods, not f.is_bad, -f.strength)
    )


class Excess(NamedTuple):
    """How far the summed worth of some reviews lies above its expectation, and its variance.

    Both add up over strata, which gives the Cochran-Mantel-Haenszel test of mean scores.
    """

    amount: Floats
    variance: Floats

    @classmethod
    def of(cls, part: Ints, whole: Ints) -> "Excess":
        """Compare the tally `part` with as many reviews drawn at random from `whole`."""
        size, total = part.sum(axis=-1), whole.sum(axis=-1).clip(min=1)
        mean = whole @ _WORTH / total
        spread = whole @ _WORTH**2 / total - mean**2
        variance = size * (total - size) / (total - 1).clip(min=1) * spread
        return cls(part @ _WORTH - size * mean, variance)

    @property
    def z(self) -> Floats:
        z: Floats = self.amount / np.sqrt(self.variance.clip(min=1e-9))
        return z


def exact_p(part: Ints, whole: Ints, lower: bool) -> float:
    """Return the chance of a score as `lower`, or as high, if `part` were drawn from `whole`.

    The normal curve would raise false alarms wherever nearly all reviews are positive.
    """
    if not lower:
        part, whole = part[::-1], whole[::-1]
    (negative, neutral, positive), size = whole.tolist(), int(part.sum())
    total, lead = negative + neutral + positive, int(part[2] - part[0])
    middle, reach = size * neutral / total, _REACH * math.sqrt(min(size, neutral)) / 2 + 1
    least, most = max(0, size - negative - positive), min(size, neutral)
    neutrals = np.arange(max(least, int(middle - reach)), min(most, int(middle + reach)) + 1)
    chances, sided = hypergeometric(neutrals, total, neutral, size), (size - neutrals)[:, None]
    # With so many neutral ones, the score is as low if the positive ones are at most these.
    most_positive, with_a_side = (sided + lead) // 2, negative + positive
    reach = int(_REACH * math.sqrt(size) / 2) + 2
    positives = sided * positive // max(with_a_side, 1) + np.arange(-reach, reach + 1)
    tails = hypergeometric(positives, with_a_side, positive, sided) * (positives <= most_positive)
    beyond = 4 * math.exp(-(_REACH**2) / 2)  # Hoeffding's bound on what both ranges leave out.
    return min(float(chances @ tails.sum(axis=1)) + beyond, 1.0)


def score_interval(negative: int, neutral: int, positive: int) -> tuple[float, float]:
    """Return the 95% interval of a score: the normal one, with a review added to each side."""
    total = negative + neutral + positive + 2
    against, in_favour = (negative + 1) / total, (positive + 1) / total
    centre = in_favour - against
    margin = _Z_95 * math.sqrt((in_favour + against - centre**2) / total)
    return max(centre - margin, -1), min(centre + margin, 1)


class _Corrections(NamedTuple):
    """Bonferroni's factor on a theme's p for each question. It is 0 for one not asked."""

    overall: float
    within: float
    between: float


def _corrections(tallies: Ints) -> list[_Corrections]:
    """Give each test a share of the error that grows with its theme's number of reviews."""
    _, groups, slots, _ = tallies.shape
    dated, sizes = tallies[:, :, :-1].sum(axis=(2, 3)), tallies.sum(axis=(1, 2, 3))
    counts = np.stack(  # [questions, themes]
        [
            (dated.sum(axis=1) >= 2 * FEWEST_REVIEWS) * (slots > 2),
            (dated >= 2 * FEWEST_REVIEWS).sum(axis=1) * (slots > 2) * (groups > 1),
            (tallies.sum(axis=(2, 3)) >= FEWEST_REVIEWS).sum(axis=1) * (groups > 1),
        ]
    )
    questions = counts.any(axis=1).sum()
    factors = questions * (counts @ sizes)[:, None] / sizes.clip(min=1) * (counts > 0)
    return [_Corrections(*of_theme) for of_theme in factors.T.tolist()]


class _Windows(NamedTuple):
    """W stretches of periods. Those that reach the present get most of the weight."""

    ranges: list[range | None]
    inside: Ints  # [W, periods + 1] 1 for each period in the window
    weights: Floats  # [W] They add up to 1.

    @classmethod
    @cache  # Every theme has the same.
    def of(cls, periods: int, between_groups: bool) -> "_Windows":
        recent = [range(first, periods) for first in range(1, periods)]
        # For a change, a window from the first period only mirrors the recent one after it.
        firsts = range(0 if between_groups else 1, periods)
        past = [range(first, after) for first in firsts for after in range(first + 1, periods)]
        shares: list[tuple[Sequence[range | None], int]] = [(recent, 3), (past, 1)]
        shares += [([None], 3)] * between_groups
        ranges = [window for windows, _ in shares for window in windows]
        weights = np.array([share / len(windows) for windows, share in shares for _ in windows])
        inside = [
            [window is None or slot in window for slot in range(periods + 1)] for window in ranges
        ]
        return cls(ranges, np.array(inside, dtype=np.int64), weights / weights.sum())


class _Comparisons(NamedTuple):
    """One question about one theme, for each of C candidates in each of W windows."""

    theme: int
    groups: Sequence[int | None]  # [C]
    kinds: tuple[Kind, Kind]  # For a lower score, and for a higher one.
    windows: _Windows
    parts: Ints  # [C, W, 3]
    wholes: Ints  # [C, W, 3] The parts with their baselines.
    z: Floats  # [C, W] of the test that compares like with like
    correction: float

    def strengths(self) -> Floats:
        """Return minus the logarithm of each adjusted p, by the normal curve."""
        sizes = self.parts.sum(axis=-1)
        enough = np.minimum(sizes, self.wholes.sum(axis=-1) - sizes) >= FEWEST_REVIEWS
        strengths = -log_normal_tail(np.abs(self.z)) - np.log(
            2 * self.correction / self.windows.weights
        )
        return np.where(enough, strengths, -np.inf)

    def best_of_each(self) -> Iterator[Finding]:
        """Yield the finding of each candidate that has one."""
        for candidate, strengths in enumerate(self.strengths()):
            tried = np.argsort(-strengths, kind="stable")[:_TRIED_WINDOWS]
            findings = (self.finding(candidate, window, strengths[window]) for window in tried)
            if best := next(filter(None, findings), None):
                yield best

    def finding(self, candidate: int, window: int, strength: float) -> Finding | None:
        """Return the finding in one window, if it passes both tests."""
        if strength < -np.log(FALSE_ALARMS):
            return None
        part, whole = self.parts[candidate, window], self.wholes[candidate, window]
        lower = bool(self.z[candidate, window] < 0)
        exact = 2 * exact_p(part, whole, lower) * self.correction / self.windows.weights[window]
        if (p := float(max(exact, np.exp(-strength)))) > FALSE_ALARMS:
            return None
        kind, periods = self.kinds[not lower], self.windows.ranges[window]
        group = self.groups[candidate]
        return Finding(kind, self.theme, group, periods, part, whole - part, p, float(strength))


class _Trends:
    """One theme's changes. Each is reported once: as the theme's, or else as a group's own."""

    def __init__(self, theme: int, tally: Ints, corrections: _Corrections) -> None:
        self._theme, self._corrections, self._groups = theme, corrections, list(range(len(tally)))
        self._windows = _Windows.of(tally.shape[1] - 1, between_groups=False)
        self._parts = self._windows.inside @ tally
        self._wholes = np.broadcast_to(tally[:, :-1].sum(axis=1, keepdims=True), self._parts.shape)
        self._excess = Excess.of(self._parts, self._wholes)

    def of_groups(self) -> Iterator[Finding]:
        """Yield the changes of single groups, less those that only follow the theme's."""
        if not self._corrections.within:
            return
        comparisons = _Comparisons(
            self._theme,
            self._groups,
            _CHANGES,
            self._windows,
            self._parts,
            self._wholes,
            self._excess.z,
            self._corrections.within,
        )
        rest = self._groups
        for change in sorted(comparisons.best_of_each(), key=lambda finding: -finding.strength):
            others = [group for group in rest if group != change.group]
            z = self._together(others).z[0, self._windows.ranges.index(change.periods)]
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
            whole, window = self._together(self._groups), self._windows.ranges.index(shared.periods)
            overall = whole.finding(0, window, whole.strengths()[0, window])
            if overall and overall.kind == shared.kind:
                yield overall

    def _together(self, groups: list[int]) -> _Comparisons:
        arrays = self._parts, self._wholes, *self._excess
        part, whole, *excess = (array[groups].sum(axis=0, keepdims=True) for array in arrays)
        z, correction = Excess(*excess).z, self._corrections.overall
        return _Comparisons(
            self._theme, [None], _CHANGES, self._windows, part, whole, z, correction
        )


def _standing_out(
    theme: int, tally: Ints, correction: float, changed: set[tuple[int | None, bool]]
) -> Iterator[Finding]:
    """Yield the groups that differ from all others, unless they have `changed` in that direction.

    One bad group makes all others look good. So a further group must also differ from those
    that have not been named.
    """
    if not correction:
        return
    windows = _Windows.of(tally.shape[1] - 1, between_groups=True)
    parts, whole = windows.inside @ tally, tally.sum(axis=0)
    wholes = np.broadcast_to(windows.inside @ whole, parts.shape)
    z = Excess(*(array @ windows.inside.T for array in Excess.of(tally, whole))).z
    comparisons = _Comparisons(
        theme, range(len(tally)), ("below", "above"), windows, parts, wholes, z, correction
    )
    strengths, unnamed = comparisons.strengths(), whole.copy()

    def priority(finding: Finding) -> tuple[bool, float, bool]:
        """Of two groups that mirror each other, the worse one is named."""
        has_changed = (finding.group, finding.is_bad) in changed
        return not has_changed, -round(finding.strength, 6), not finding.is_bad

    for finding in sorted(comparisons.best_of_each(), key=priority):
        assert finding.group is not None
        group, window = finding.group, windows.ranges.index(finding.periods)
        of_group, inside = tally[group], windows.inside[window]
        rest = Excess(*(array @ inside for array in Excess.of(of_group, unnamed))).z
        if (
            2 * np.exp(log_normal_tail(-rest if finding.is_bad else rest)) * correction
            > FALSE_ALARMS
        ):
            continue
        unnamed -= of_group
        if (group, finding.is_bad) in changed:
            continue
        always = comparisons.finding(group, -1, strengths[group, -1])
        uneven = abs(Excess.of(inside @ of_group, of_group.sum(axis=0)).z) >= _CLEAR
        yield always if always and always.kind == finding.kind and not uneven else finding
