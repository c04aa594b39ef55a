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
        matters = finding.is_change, bool(finding.periods), finding.is_bad
        is_plain = not themes[finding.theme].is_overall, finding.counts_complaints
        return *matters, *is_plain, -max(finding.p, _SMALLEST_P), finding.strength

    def explains(lead: Finding, later: Finding) -> bool:
        """Return whether a finding on another theme has the cause of `lead`."""
        if not _coincide(lead, later):
            return False
        if themes[later.theme].is_overall or not lead.is_change:
            return True
        together = {f.theme for f in findings if f.is_change and _coincide(lead, f)}
        is_general = sum(not themes[theme].is_overall for theme in together) >= _MANY_THEMES
        return later.is_change and (is_general or _in_same_reviews(lead, later, themes, collection))

    causes: list[Cause] = []
    for finding in sorted(findings, key=rank, reverse=True):
        of_theme = (lead for lead, also in causes if finding.theme in (lead.theme, *also))
        if any(_coincide(lead, finding) or _mirror(lead, finding) for lead in of_theme):
            continue
        if cause := next((cause for cause in causes if explains(cause.finding, finding)), None):
            cause.also.append(finding.theme)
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
    return (first.group, first.is_bad) == (second.group, second.is_bad) and _overlap(first, second)


def _mirror(first: Finding, second: Finding) -> bool:
    """Return whether they say the same from two sides, as "better since" and "worse before" do."""
    is_opposite = first.group == second.group and first.is_bad != second.is_bad
    return is_opposite and not _overlap(first, second)


def _overlap(first: Finding, second: Finding) -> bool:
    return not (first.periods and second.periods) or not {*first.periods}.isdisjoint(second.periods)


def _in_same_reviews(
    lead: Finding, later: Finding, themes: Sequence[Theme], collection: Collection
) -> bool:
    """Return whether most reviews with the `later` complaint make that of the `lead` too."""
    reviews = themes[later.theme].complaining
    reviews = reviews[np.isin(collection.period_of[reviews], later.periods or ())]
    if later.group is not None:
        reviews = reviews[collection.group_of[reviews] == later.group]
    shared = np.isin(reviews, themes[lead.theme].complaining).sum()
    return later.is_bad and bool(shared >= max(_SAME_REVIEWS * len(reviews), 1))


def _isolated(name: str) -> str:
    """Keep a name in Arabic or Hebrew from drawing the words beside it into its order."""
    return f"\u2068{name}\u2069" if _RIGHT_TO_LEFT.search(name) else name
