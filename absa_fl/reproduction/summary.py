"""What a grid's finished runs add up to."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from absa_fl.reproduction.bootstrap import paired_intervals
from absa_fl.reproduction.grid import Cell
from absa_fl.reproduction.predictions import held_out, predictions
from absa_fl.runs import papers

_BASE, _WITH_MEMORY = "fl", ("tm-fl-random", "tm-fl")


def summarise(cells: Sequence[Cell]) -> dict[str, Any]:
    """docs/reproduce.md describes the keys."""
    by_setting: dict[str, list[Cell]] = {}
    for cell in cells:
        by_setting.setdefault(cell.setting, []).append(cell)
    rows = {name: _row(own) for name, own in by_setting.items()}
    first = cells[0].settings
    return {
        "preset": first.preset,
        "encoder": first.encoder,
        "seeds": sorted({cell.settings.seed for cell in cells}),
        "settings": rows,
        "memory_effect": {
            name: _effect(by_setting[name], by_setting[_BASE], rows[name], rows[_BASE])
            for name in _WITH_MEMORY
            if name in rows and _BASE in rows
        },
    }


def _row(cells: Sequence[Cell]) -> dict[str, Any]:
    tests: dict[str, list[dict[str, float]]] = {}
    for cell in cells:
        for name, one in cell.folder.read_metrics()["datasets"].items():
            tests.setdefault(name, []).append(one["test"])
    row: dict[str, Any] = {
        "final_fit": not cells[0].settings.dev_share,
        "runs": [str(cell.folder.path) for cell in cells],
    }
    for key in ("macro_f1", "accuracy"):
        each = {name: [test[key] for test in seeds] for name, seeds in tests.items()}
        each["mean"] = [fmean(seed) for seed in zip(*each.values(), strict=True)]
        row[key] = {name: _over_seeds(values) for name, values in each.items()}
    if paper := papers.published(cells[0].setting, cells[0].settings.preset):
        row["paper"] = {
            "setting": paper.title,
            "headline": _as_shares(paper.headline),
            "five_seeds": _as_shares(paper.mean),
        }
    return row


def _over_seeds(values: list[float]) -> dict[str, Any]:
    deviation = stdev(values) if len(values) > 1 else None
    return {"mean": fmean(values), "deviation": deviation, "seeds": values}


def _as_shares(points: dict[str, float]) -> dict[str, float]:
    mean = {"mean": fmean(points.values())} if points else {}
    return {name: round(one / 100, 4) for name, one in (points | mean).items()}


def _effect(
    changed: Sequence[Cell], base: Sequence[Cell], row: dict[str, Any], base_row: dict[str, Any]
) -> dict[str, Any]:
    tests = held_out()
    runs = ([predictions(cell.settings, tests) for cell in side] for side in (changed, base))
    return {
        name: {
            "gain": row["macro_f1"][name]["mean"] - base_row["macro_f1"][name]["mean"],
            "interval": list(interval),
        }
        for name, interval in paired_intervals(tests, *runs).items()
    }
