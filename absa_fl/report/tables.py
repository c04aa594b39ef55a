"""A run's scores as a header and rows of text."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

Table = tuple[list[str], list[list[str]]]

COMPARISON_NOTE = (
    "Test macro-F1, with the same settings and seed. A gain within the margin can be chance: it "
    "is the 95% range for a test set of that size, and another seed would add to it."
)


def scores(metrics: Mapping[str, Any]) -> Table:
    datasets = metrics["datasets"]
    columns = {
        "dev macro-F1": [one["dev"]["macro_f1"] for one in datasets.values()],
        "test accuracy": [one["test"]["accuracy"] for one in datasets.values()],
        "test macro-F1": [one["test"]["macro_f1"] for one in datasets.values()],
    }
    if paper := metrics.get("paper"):
        columns["paper macro-F1"] = [paper["macro_f1"][name] for name in datasets]
    rows = [
        [name, *(points(column[row]) for column in columns.values())]
        for row, name in enumerate(datasets)
    ]
    if len(rows) > 1:
        rows.append(["mean", *(points(fmean(column)) for column in columns.values())])
    return ["data set", *columns], rows


def comparison(metrics: Mapping[str, Any]) -> Table | None:
    rows = []
    for name, one in metrics["datasets"].items():
        if alone := one.get("alone"):
            own, shared = alone["test"]["macro_f1"], one["test"]["macro_f1"]
            gain, margin = f"{100 * (shared - own):+z.2f}", f"{100 * alone['margin']:.1f}"
            rows.append([name, points(own), points(shared), gain, margin])
    return (["data set", "alone", "federated", "gain", "margin"], rows) if rows else None


def points(score: float) -> str:
    return f"{100 * score:.2f}"


def reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())
