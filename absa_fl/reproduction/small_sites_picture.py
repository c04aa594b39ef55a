"""The picture of the small-sites benchmark: what each site gains by joining, in three studies."""

import math
from typing import NamedTuple

from absa_fl.core.text import templates_of
from absa_fl.reproduction.small_sites_data import REVIEWS, SENTENCES
from absa_fl.reproduction.small_sites_summary import (
    MEASURES,
    SmallSitesSummary,
    StudyResult,
    Task,
)

_TASKS: tuple[Task, ...] = ("finding", "quads")
_TOP, _BOTTOM = 62, 262  # Of the panels, in pixels.
_LEFT, _WIDTH, _PITCH = 44, 280, 296
_TICK = 5  # In points of F1.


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
    series: dict[str, list[_Mark]]  # By measure. It has none if its study has not been run.

    @property
    def labels(self) -> list[str]:
        return [mark.label for mark in next(iter(self.series.values()), [])]

    def across(self, place: int, series: int | None = None) -> float:
        """Return where a place is, or the mark of one series. The series stand side by side."""
        shift = 0 if series is None else 12 * (series - (len(self.series) - 1) / 2)
        return round(self.left + _WIDTH * (place + 0.5) / len(self.labels) + shift, 1)


def draw(summary: SmallSitesSummary) -> str:
    """Return an SVG of secure mode's gain over training alone. All panels have one scale."""
    studies = [
        ("One trade", f"five sites of {SENTENCES} sentences on courses", summary.tasks),
        ("One trade, five category lists", "each site under its own list", summary.category_lists),
        ("Four different trades", f"{REVIEWS} reviews each, no categories", summary.other_trades),
    ]
    panels = [
        _Panel(title, axis, _LEFT + place * _PITCH, _series(tasks))
        for place, (title, axis, tasks) in enumerate(studies)
    ]
    marks = [mark for panel in panels for series in panel.series.values() for mark in series]
    low = _TICK * math.floor(min([0, *(mark.low for mark in marks)]) / _TICK)
    high = _TICK * math.ceil(max([1, *(mark.high for mark in marks)]) / _TICK)

    def up(points: float) -> float:
        return round(_BOTTOM - (points - low) / (high - low) * (_BOTTOM - _TOP), 1)

    template = templates_of("absa_fl.reproduction").get_template("small_sites.svg.jinja")
    ticks = range(low, high + 1, _TICK)
    return template.render(
        panels=panels, ticks=ticks, up=up, top=_TOP, bottom=_BOTTOM, width=_WIDTH
    )


def _series(tasks: StudyResult) -> dict[str, list[_Mark]]:
    series: dict[str, list[_Mark]] = {}
    for task in _TASKS:
        if task in tasks and (secure := tasks[task].against_alone.get("secure")):
            sites = secure.sites.items()
            series[MEASURES[task]] = [_mark(name, site.gain, site.margin) for name, site in sites]
    return series


def _mark(label: str, gain: float, margin: float) -> _Mark:
    return _Mark(label, 100 * gain, 100 * (gain - margin), 100 * (gain + margin))
