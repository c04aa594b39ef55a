"""Ranks the findings, makes one of those that have one cause, and words it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from absa_fl.insights.collection import NO_GROUP, Collection
from absa_fl.insights.findings import Finding
from absa_fl.insights.themes import Theme

_MANY_THEMES = 3  # If so many change together, all is getting worse, or better.
_SAME_REVIEWS = 0.5  # Of a change's complaints. If so many have another's too, it is the same.
_SMALLEST_P = 1e-12  # Below this, the exact tests no longer rank findings.
_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")


class Cause(NamedTuple):
    """A finding, and the other themes that show the same."""

    finding: Finding
    also: list[int]


def causes_of(
    findings: Sequence[Finding], themes: Sequence[Theme], collection: Collection
) -> list[Cause]:
    """Return the causes: changes before differences, and bad news before good."""

    def rank(finding: Finding) -> tuple[object, ...]:
        order = finding.is_change, bool(finding.periods), finding.is_bad
        is_vague = themes[finding.theme].is_overall, not finding.counts_complaints
        return (
            *(not first for first in order),
            *is_vague,
            max(finding.p, _SMALLEST_P),
            -finding.strength,
        )

    def has_one_cause(first: Finding, later: Finding) -> bool:
        if not _coincide(first, later):
            return False
        if first.theme == later.theme or themes[later.theme].is_overall or not first.is_change:
            return True
        if not later.is_change:
            return False
        together = {f.theme for f in findings if f.is_change and _coincide(first, f)}
        if sum(not themes[theme].is_overall for theme in together) >= _MANY_THEMES:
            return True
        reviews = themes[later.theme].complaining
        reviews = reviews[np.isin(collection.period_of[reviews], later.periods or ())]
        reviews = (
            reviews if later.group is None else reviews[collection.group_of[reviews] == later.group]
        )
        shared = np.isin(reviews, themes[first.theme].complaining).sum()
        return later.is_bad and bool(shared >= max(_SAME_REVIEWS * len(reviews), 1))

    causes: list[Cause] = []
    for finding in sorted(findings, key=rank):
        # Where a theme has a change of its own, its other findings go with that.
        by_theme = sorted(causes, key=lambda c: finding.theme not in (c.finding.theme, *c.also))
        for lead, also in by_theme:
            is_known = finding.theme in (lead.theme, *also)
            if (is_known and _coincide(lead, finding)) or has_one_cause(lead, finding):
                also += [finding.theme] * (not is_known)
                break
        else:
            causes.append(Cause(finding, []))
    return causes


def headline(
    cause: Cause,
    themes: Sequence[Theme],
    collection: Collection,
    shown: Callable[[str], str] = str,
) -> str:
    """Word a cause, as in "Leeds: more complaints about “Lift” since Mar 2026".

    `shown` gives the form in which a group's name is to appear.
    """
    finding, window, periods = cause.finding, cause.finding.periods, collection.periods
    names = [f"the {name}" if periods.unit == "week" else name for name in periods.names]
    if not window:
        verb, when = "is", ""
    elif window.stop == len(periods):
        verb, when = "has been", f" since {names[window.start]}"
    elif len(window) == 1:
        verb, when = "was", f" {'on' if periods.unit == 'day' else 'in'} {names[window.start]}"
    else:
        verb, when = "was", f" from {names[window.start]} to {names[window.stop - 1]}"
    theme = f"\u201c{_isolated(themes[finding.theme].name)}\u201d"
    if finding.counts_complaints:
        about = "in general" if themes[finding.theme].is_overall else f"about {theme}"
        statement = f"{finding.kind} complaints {about}{when}"
    else:
        how = ("worse" if finding.is_bad else "better") + " than the rest" * (not finding.is_change)
        statement = f"{theme} {verb} rated {how}{when}"
    if count := len(cause.also):
        statement += f", and the same for {count} other theme{'s' * (count > 1)}"
    if finding.group is None:
        return statement[0].upper() + statement[1:]
    group = collection.groups[finding.group]
    who = f"Reviews with no {collection.choices.by}" if group == NO_GROUP else shown(group)
    return f"{_isolated(who)}: {statement}"


def _coincide(first: Finding, second: Finding) -> bool:
    """Return whether two findings point the same way, in the same place and at the same time."""
    windows = first.periods, second.periods
    overlap = not (windows[0] and windows[1]) or not {*windows[0]}.isdisjoint(windows[1])
    return (first.group, first.is_bad) == (second.group, second.is_bad) and overlap


def _isolated(name: str) -> str:
    """Keep a name in Arabic or Hebrew from drawing the words beside it into its order."""
    return f"\u2068{name}\u2069" if _RIGHT_TO_LEFT.search(name) else name
