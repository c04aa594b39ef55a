"""A run's scores as a header and rows of text."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

Table = tuple[list[str], list[list[str]]]

_COLUMNS = (
    ("dev", "macro-F1", "macro_f1"),
    ("test", "accuracy", "accuracy"),
    ("test", "macro-F1", "macro_f1"),
)

COMPARISON_NOTE = (
    "Test macro-F1, with the same settings and seed. A gain within the margin can be chance: it "
    "is the 95% range for a test set of that size, and another seed would add to it."
)


def scores(metrics: Mapping[str, Any]) -> Table:
    datasets = metrics["datasets"]
    columns = {
        f"{split} {title}": [one[split] and one[split][key] for one in datasets.values()]
        for split, title, key in _COLUMNS
    }
    if any("true_test" in one for one in datasets.values()):
        true = (one.get("true_test") for one in datasets.values())
        columns["true test macro-F1"] = [one and one["macro_f1"] for one in true]
    if paper := metrics.get("paper"):
        columns["paper macro-F1"] = [paper["macro_f1"].get(name) for name in datasets]
    rows = [
        [name, *(points(column[row]) for column in columns.values())]
        for row, name in enumerate(datasets)
    ]
    if len(rows) > 1:
        means = (None if None in column else fmean(column) for column in columns.values())
        rows.append(["mean", *map(points, means)])
    return ["data set", *columns], rows


def had_dev_data(metrics: Mapping[str, Any]) -> bool:
    return all(epoch["mean_dev_f1"] is not None for epoch in metrics["history"])


def kept_epoch(metrics: Mapping[str, Any]) -> str:
    if had_dev_data(metrics):
        return f"Epoch {metrics['best_epoch']} had the best mean dev F1."
    return "Without dev data, the last epoch is kept and the probabilities are not calibrated."


def noise_note(metrics: Mapping[str, Any]) -> str | None:
    if not any(node["label_epsilon"] for node in metrics["nodes"].values()):
        return None
    simulated = any("true_test" in one for one in metrics["datasets"].values())
    return "Scores on randomised labels are estimates, corrected for the noise. " + (
        "Only a simulation can show the true column."
        if simulated
        else "Each such node prints its true scores."
    )


def comparison(metrics: Mapping[str, Any]) -> Table | None:
    rows = []
    for name, one in metrics["datasets"].items():
        if alone := one.get("alone"):
            own, shared = alone["test"]["macro_f1"], one["test"]["macro_f1"]
            gain, margin = f"{100 * (shared - own):+z.2f}", f"{100 * alone['margin']:.1f}"
            rows.append([name, points(own), points(shared), gain, margin])
    return (["data set", "alone", "federated", "gain", "margin"], rows) if rows else None


def points(score: float | None) -> str:
    """A node that was away has no score."""
    return "-" if score is None else f"{100 * score:.2f}"


def reasons(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())
