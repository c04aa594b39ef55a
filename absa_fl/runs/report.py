"""report.html, a page with a run's results that has no script and loads nothing.

This module computes what the page shows, such as where a chart's points go. Its template draws it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from jinja2 import Template
from rich.filesize import decimal

from absa_fl.core.console import duration
from absa_fl.core.files import write_text
from absa_fl.core.text import templates_of
from absa_fl.runs import report_scores, tables
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics, NodeResult
from absa_fl.runs.report_verdict import verdict_on

# A chart's size, and the edges of the area that holds its points.
WIDTH, HEIGHT = 460, 220
LEFT, RIGHT, TOP, BOTTOM = 44, WIDTH - 18, 10, HEIGHT - 40

_DRAWN_DATASETS = 8  # The palette's size. More are drawn as their mean.
_OPEN_NODES = 12  # The others are folded away, and have no column among the topics.
_TOPICS_FOR_A_NODE = 3

_Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    """A line chart in the coordinates of its SVG. Ticks go by their labels."""

    lines: dict[str, list[tuple[float, float, str]]]  # Each point's place, and its values as text.
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


@dataclass(frozen=True)
class _TopicUse:
    """How the memory's attention on the nodes' test data is spread over the topics."""

    even: float
    most: float
    least: float
    nearly_even: bool
    columns: dict[str, list[float]]  # By node.
    shade: list[list[float]]  # [nodes, topics] from 0 to 1
    leading: dict[str, list[int]]  # The topics that each node uses more than the others do.


def write_results(folder: RunFolder, metrics: Metrics) -> None:
    """Write the report, and then metrics.json, which marks the run as finished."""
    write_text(folder.report, render(metrics, folder.path.name))
    metrics.write(folder.metrics)


def render(metrics: Metrics, name: str) -> str:
    """Return the page for the run of this `name`."""
    losses = {"loss": [(point.step, point.loss) for point in metrics.losses]}
    return _template().render(
        vars(metrics),
        all_warnings=metrics.all_warnings,
        name=name,
        frame={"WIDTH": WIDTH, "HEIGHT": HEIGHT, "LEFT": LEFT, "RIGHT": RIGHT, "BOTTOM": BOTTOM},
        open_nodes=_OPEN_NODES,
        verdict=verdict_on(metrics),
        main_scores=report_scores.main_scores(metrics),
        origin_notes=tables.origin_notes(metrics),
        sections=report_scores.score_sections(metrics),
        dev_scores=report_scores.dev_table(metrics),
        match_titles=report_scores.MATCH_TITLES,
        finds_aspects=metrics.finds_aspects,
        example_unit=_example_unit(metrics),
        loss_chart=metrics.losses and line_chart(losses),
        spent=metrics.privacy and tables.privacy_table(metrics.privacy),
        kept_epoch=tables.kept_epoch(metrics),
        dev_chart=metrics.had_dev_data and line_chart(_dev_curves(metrics)),
        use=_topic_use(metrics.nodes),
    )


def line_chart(series: Mapping[str, _Points]) -> Chart:
    """Fit the named lines into the frame, with round numbers on both axes."""
    xs, ys = ([point[axis] for line in series.values() for point in line] for axis in (0, 1))
    x_low, x_high = (min(xs), max(xs)) if len(set(xs)) > 1 else (xs[0] - 1, xs[0] + 1)
    x_step, y_step = max(_tick_step(x_high - x_low), 1), _tick_step(max(ys) - min(ys))
    y_low = math.floor(min(ys) / y_step) * y_step
    y_high = max(math.ceil(max(ys) / y_step) * y_step, y_low + y_step)

    def across(x: float) -> float:
        return round(LEFT + (x - x_low) / (x_high - x_low) * (RIGHT - LEFT), 1)

    def up(y: float) -> float:
        return round(BOTTOM - (y - y_low) / (y_high - y_low) * (BOTTOM - TOP), 1)

    return Chart(
        {
            name: [(across(x), up(y), f"{x:g}: {y:.4g}") for x, y in points]
            for name, points in series.items()
        },
        {f"{x:,.0f}": across(x) for x in _multiples(x_step, x_low, x_high)},
        {f"{y:g}": up(y) for y in _multiples(y_step, y_low, y_high)},
    )


def _tick_step(extent: float) -> float:
    """Choose 1, 2 or 5 times a power of ten, for about five ticks."""
    rough = max(extent / 6, 0.01)
    power = 10.0 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)


def _multiples(step: float, low: float, high: float) -> list[float]:
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [count * step for count in range(first, last + 1)]


def _example_unit(metrics: Metrics) -> str:
    """Name what a node counts as an example. Without any score, the run's task is not known."""
    if metrics.finds_aspects:
        return "sentence"
    is_scored = any(result.test or result.dev for result in metrics.datasets.values())
    return "aspect" if is_scored else "example"


def _dev_curves(metrics: Metrics) -> dict[str, _Points]:
    history = metrics.history
    if len(metrics.datasets) > _DRAWN_DATASETS:
        return {"mean": [(epoch.epoch, 100 * (epoch.mean_dev_f1 or 0)) for epoch in history]}
    curves: dict[str, list[tuple[float, float]]] = {}
    for epoch in history:
        for name, scores in epoch.dev.items():
            curves.setdefault(name, []).append((epoch.epoch, 100 * scores.overall_f1))
    return dict(sorted(curves.items()))


def _topic_use(nodes: Mapping[str, NodeResult]) -> _TopicUse | None:
    names = [name for name in nodes if nodes[name].topic_attention]
    if not names:
        return None
    attention = np.array([nodes[name].topic_attention for name in names])
    even = 1 / attention.shape[1]
    # A node's own topics get more than an even share, and more than they get on all nodes.
    lead = attention - (np.maximum(attention.mean(axis=0), even) if len(names) > 1 else even)
    leading = [[k for k in np.argsort(-row)[:_TOPICS_FOR_A_NODE] if row[k] > 1e-6] for row in lead]
    return _TopicUse(
        even=even,
        most=attention.max(),
        least=attention.min(),
        # No node moves a tenth of its attention away from an even spread.
        nearly_even=np.abs(attention - even).sum(axis=1).max() / 2 < 0.1,
        columns=dict(zip(names[:_OPEN_NODES], attention.tolist(), strict=False)),
        shade=((attention - attention.min()) / max(np.ptp(attention), even / 2)).tolist(),
        leading=dict(zip(names, leading, strict=True)),
    )


@cache  # Compiling takes longer than a short run's training.
def _template() -> Template:
    environment = templates_of("absa_fl.runs")
    environment.filters |= {
        "points": tables.points,
        "reasons": tables.reasons,
        "count": lambda count, unit: (
            "withheld" if count is None else report_scores.counted(count, unit)
        ),
        "size": decimal,
        "duration": duration,
        "thousands": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    return environment.get_template("report.html.jinja")
