"""small-sites.svg: the gain at each site, by a site's size, and by the number of sites."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from absa_fl.reproduction.small_sites.summary import OverSites, SmallSitesSummary
from absa_fl.storage.templates import templates_of

_TOP, _BOTTOM = 62, 262
_TICK = 5  # In points.


class _Mark(NamedTuple):
    """A gain and the ends of its interval, in points, above a `label` on the axis."""

    label: str
    gain: float
    low: float
    high: float


class _Panel(NamedTuple):
    title: str
    axis: str
    left: int
    width: int
    series: dict[str, list[_Mark]]  # By mode.
    joined: bool  # Whether a line joins the marks.

    def across(self, place: int, series: int) -> float:
        """Return where a mark stands. The series stand side by side at each place."""
        step = self.width / len(self.series["split"])
        return self.left + step * (place + 0.5) + 12 * (series - (len(self.series) - 1) / 2)


def draw(summary: SmallSitesSummary) -> str:
    modes = summary.tasks["finding"].against_alone
    at_sites = {"split": _at_sites(modes["split"]), "secure": _at_sites(modes["secure"])}
    by_reviews, by_sites = _curve(summary.by_reviews), _curve(summary.by_sites)
    panels = [
        _Panel("At each of eight sites", "150 reviews each", 44, 470, at_sites, False),
        _Panel("By a site's size", "reviews at each of 8 sites", 534, 180, by_reviews, True),
        _Panel("By the number of sites", "sites of 150 reviews", 734, 180, by_sites, True),
    ]
    marks = [mark for panel in panels for series in panel.series.values() for mark in series]
    low = _TICK * math.floor(min(0, *(mark.low for mark in marks)) / _TICK)
    high = _TICK * math.ceil(max(1, *(mark.high for mark in marks)) / _TICK)

    def up(points: float) -> float:
        return round(_BOTTOM - (points - low) / (high - low) * (_BOTTOM - _TOP), 1)

    environment = templates_of("absa_fl.reproduction.small_sites")
    return environment.get_template("picture.svg.jinja").render(
        panels=panels, ticks=range(low, high + 1, _TICK), up=up, top=_TOP, bottom=_BOTTOM
    )


def _at_sites(result: OverSites) -> list[_Mark]:
    return [
        _Mark(site, 100 * one.gain, 100 * (one.gain - one.margin), 100 * (one.gain + one.margin))
        for site, one in result.sites.items()
    ]


def _curve(results: Mapping[str, OverSites]) -> dict[str, list[_Mark]]:
    marks = [
        _Mark(label, 100 * one.gain, 100 * one.interval[0], 100 * one.interval[1])
        for label, one in results.items()
    ]
    return {"split": marks}
