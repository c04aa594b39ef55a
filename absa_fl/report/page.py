"""Writes report.html from its template. The page has no script and loads nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from rich.filesize import decimal

from absa_fl.report import charts, tables, verdicts
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.schema import Metrics, NodeResult
from absa_fl.storage.files import write_text
from absa_fl.storage.templates import templates_of

_DRAWN_DATASETS = 8  # The palette's size. More are drawn as their mean.
_OPEN_NODES = 12  # The others are folded away, and have no column among the topics.
_TOPICS_FOR_A_NODE = 3


@dataclass(frozen=True)
class TopicUse:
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
    environment = templates_of("absa_fl.report")
    environment.filters |= {
        "points": tables.points,
        "reasons": tables.reasons,
        "count": tables.count,
        "size": decimal,
        "duration": tables.duration,
        "thousands": "{:,}".format,
        "percent": "{:.1%}".format,
    }
    losses = {"loss": [(point.step, point.loss) for point in metrics.losses]}
    return environment.get_template("report.html.jinja").render(
        vars(metrics),
        all_warnings=metrics.all_warnings,
        name=name,
        frame=charts,
        open_nodes=_OPEN_NODES,
        scores=tables.scores(metrics),
        noise_note=tables.noise_note(metrics),
        outside_labels=metrics.settings.public_start and tables.OUTSIDE_LABELS,
        comparisons=verdicts.sections(metrics),
        cross_validated=tables.cross_validated(metrics),
        finding_note=tables.finding_note(metrics),
        measure=tables.measure(metrics),
        loss_chart=metrics.losses and charts.line_chart(losses),
        spent=metrics.privacy and tables.spent(metrics.privacy),
        kept_epoch=tables.kept_epoch(metrics),
        dev_chart=metrics.had_dev_data and charts.line_chart(_dev_curves(metrics)),
        use=_topic_use(metrics.nodes),
    )


def _dev_curves(metrics: Metrics) -> dict[str, charts.Points]:
    history = metrics.history
    if len(metrics.datasets) > _DRAWN_DATASETS:
        return {"mean": [(epoch.epoch, 100 * (epoch.mean_dev_f1 or 0)) for epoch in history]}
    curves: dict[str, list[tuple[float, float]]] = {}
    for epoch in history:
        for name, scores in epoch.dev.items():
            curves.setdefault(name, []).append((epoch.epoch, 100 * scores.f1))
    return dict(sorted(curves.items()))


def _topic_use(nodes: Mapping[str, NodeResult]) -> TopicUse | None:
    names = [name for name in nodes if nodes[name].topic_attention]
    if not names:
        return None
    attention = np.array([nodes[name].topic_attention for name in names])
    even = 1 / attention.shape[1]
    # A node's own topics get more than an even share, and more than they get on all nodes.
    lead = attention - (np.maximum(attention.mean(axis=0), even) if len(names) > 1 else even)
    leading = [[k for k in np.argsort(-row)[:_TOPICS_FOR_A_NODE] if row[k] > 1e-6] for row in lead]
    return TopicUse(
        even=even,
        most=attention.max(),
        least=attention.min(),
        # No node moves a tenth of its attention away from an even spread.
        nearly_even=np.abs(attention - even).sum(axis=1).max() / 2 < 0.1,
        columns=dict(zip(names[:_OPEN_NODES], attention.tolist(), strict=False)),
        shade=((attention - attention.min()) / max(np.ptp(attention), even / 2)).tolist(),
        leading=dict(zip(names, leading, strict=True)),
    )
