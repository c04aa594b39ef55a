"""The results of the small-sites benchmark: as JSON, as tables and as a picture.

docs/results.md explains the JSON's keys.
"""

import math
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from absa_fl.core import console
from absa_fl.core.arrays import Floats
from absa_fl.core.text import templates_of
from absa_fl.core.validation import JsonModel
from absa_fl.data.document import POLARITIES
from absa_fl.reproduction.small_sites import (
    FEDERATIONS,
    REVIEWS,
    SIZES,
    TASKS,
    Benchmark,
    Task,
    Variant,
    Way,
)
from absa_fl.runs.tables import points, signed
from absa_fl.tasks.comparison import Comparison, Paired, compare, margin_of_mean

Outcomes = Mapping[Variant, Mapping[str, Floats]]  # By site, as the mean over the seeds.

_JOINING: tuple[Way, ...] = ("split", "secure", "adapted")
_TOP, _BOTTOM = 62, 262  # Of the picture's panels, in pixels.
_TICK = 5  # In points of F1.


class OverSites(JsonModel):
    """A comparison at each site, and the mean over the sites with its 95% interval."""

    baseline: float
    score: float
    gain: float
    interval: list[float]
    sites: dict[str, Comparison]


class TaskResult(JsonModel):
    against_alone: dict[Way, OverSites]
    memory_effect: OverSites  # Split mode with the topic memory, against that without.


class SmallSitesSummary(JsonModel):
    preset: str
    seeds: list[int]
    tasks: dict[Task, TaskResult]
    by_reviews: dict[str, OverSites]  # For each size of a site.
    by_sites: dict[str, OverSites]  # For each size of a federation.
    picture: str


def summarise(benchmark: Benchmark, outcomes: Outcomes) -> SmallSitesSummary:
    """Compare each way of joining with training alone, and the memory with its absence."""

    def gain(variant: Variant, baseline: Way = "alone") -> OverSites:
        return _over_sites(
            outcomes[Variant.of(variant.task, baseline, variant.reviews)], outcomes[variant]
        )

    return SmallSitesSummary(
        preset=benchmark.shared["preset"],
        seeds=benchmark.seeds,
        tasks={
            task: TaskResult(
                against_alone={way: gain(Variant.of(task, way)) for way in _JOINING},
                memory_effect=gain(Variant.of(task, "split"), "no memory"),
            )
            for task in TASKS
        },
        by_reviews={str(size): gain(Variant.of("finding", "split", size)) for size in SIZES},
        by_sites={str(n): gain(Variant("finding", "split", REVIEWS, n)) for n in FEDERATIONS},
        picture=str(benchmark.folder / "small-sites.svg"),
    )


def show(summary: SmallSitesSummary) -> None:
    """Print a table for each task, and one for each curve."""
    seeds = f"seed{'s' * (len(summary.seeds) > 1)} {', '.join(map(str, summary.seeds))}"
    console.say(f"\nPreset {summary.preset}, {seeds}")
    for task, result in summary.tasks.items():
        _show_task(task, result)
    curves = {"reviews at a site": summary.by_reviews, "sites": summary.by_sites}
    for title, curve in curves.items():
        rows = [
            [size, points(mean.baseline), points(mean.score), signed(mean.gain), _interval(mean)]
            for size, mean in curve.items()
        ]
        console.say()
        console.show_table([title, "alone", "split", "gain in pair F1", "95% interval"], rows)
    console.say(
        "\nMargins and intervals are from a paired test over the test reviews, and leave out the "
        f"variation between seeds. The picture is {summary.picture}"
    )


def draw(summary: SmallSitesSummary) -> str:
    """Return an SVG of the gain at each site, by a site's size, and by the number of sites."""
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

    environment = templates_of("absa_fl.reproduction")
    return environment.get_template("small_sites.svg.jinja").render(
        panels=panels, ticks=range(low, high + 1, _TICK), up=up, top=_TOP, bottom=_BOTTOM
    )


def _over_sites(baseline: Mapping[str, Floats], model: Mapping[str, Floats]) -> OverSites:
    paired = {site: Paired.of(baseline[site], model[site]) for site in baseline}
    sites = {site: compare(pair, POLARITIES) for site, pair in paired.items()}
    margin = margin_of_mean(paired.values())
    gain = fmean(site.gain for site in sites.values())
    return OverSites(
        baseline=fmean(site.baseline for site in sites.values()),
        score=fmean(site.score for site in sites.values()),
        gain=gain,
        interval=[gain - margin, gain + margin],
        sites=sites,
    )


def _show_task(task: str, result: TaskResult) -> None:
    ways, split = result.against_alone, result.against_alone["split"]
    rows = []
    for site, first in split.sites.items():
        gains = (way.sites[site] for way in ways.values())
        cells = (f"{signed(gain.gain)} ± {100 * gain.margin:.1f}" for gain in gains)
        rows.append([site, f"{first.rows:,}", points(first.baseline), *cells])
    rows.append(["mean", "", points(split.baseline), *(signed(way.gain) for way in ways.values())])
    rows.append(["  95% interval", "", "", *map(_interval, ways.values())])
    measure = next(iter(split.sites.values())).measure
    console.say(f"\nTask {task}: {measure} alone, and the gain over that\n")
    console.show_table(["site", "rows", "alone", *ways], rows)
    memory = result.memory_effect
    console.say(
        f"\nThe topic memory adds {signed(memory.gain)} in split mode ({_interval(memory)})."
    )


def _interval(result: OverSites) -> str:
    return ", ".join(map(signed, result.interval))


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


def _at_sites(result: OverSites) -> list[_Mark]:
    return [_mark(name, site.gain, site.margin) for name, site in result.sites.items()]


def _curve(results: Mapping[str, OverSites]) -> dict[str, list[_Mark]]:
    marks = [_mark(size, mean.gain, mean.interval[1] - mean.gain) for size, mean in results.items()]
    return {"split": marks}


def _mark(label: str, gain: float, margin: float) -> _Mark:
    return _Mark(label, 100 * gain, 100 * (gain - margin), 100 * (gain + margin))
