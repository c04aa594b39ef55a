"""What a grid's finished runs add up to. docs/results.md explains the keys of its JSON."""

from collections.abc import Sequence
from statistics import fmean, stdev

from absa_fl.reproduction.bootstrap import paired_intervals
from absa_fl.reproduction.grid import Cell
from absa_fl.reproduction.predictions import held_out, predictions
from absa_fl.runs import papers
from absa_fl.runs.schema import Metrics
from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.metrics import Scores

_BASE, _WITH_MEMORY = "fl", ("tm-fl-random", "tm-fl")


class OverSeeds(JsonModel):
    mean: float
    deviation: float | None
    seeds: list[float]


class PaperRow(JsonModel):
    setting: str
    headline: dict[str, float]
    five_seeds: dict[str, float]


class SettingResult(JsonModel):
    """One setting's test scores, for each benchmark and for their `mean`."""

    final_fit: bool
    runs: list[str]
    rows: dict[str, int]  # Of each test set.
    macro_f1: dict[str, OverSeeds]
    accuracy: dict[str, OverSeeds]
    paper: PaperRow | None = None


class Gain(JsonModel):
    gain: float
    interval: list[float]


class GridSummary(JsonModel):
    preset: str
    encoder: str
    seeds: list[int]
    settings: dict[str, SettingResult]
    memory_effect: dict[str, dict[str, Gain]]  # By setting, and then by benchmark.


def summarise(cells: Sequence[Cell]) -> GridSummary:
    by_setting: dict[str, list[Cell]] = {}
    for cell in cells:
        by_setting.setdefault(cell.setting, []).append(cell)
    rows = {name: _result(own) for name, own in by_setting.items()}
    return GridSummary(
        preset=cells[0].settings.preset,
        encoder=cells[0].settings.model.encoder,
        seeds=sorted({cell.settings.seed for cell in cells}),
        settings=rows,
        memory_effect={
            name: _effect(by_setting[name], by_setting[_BASE], rows[name], rows[_BASE])
            for name in _WITH_MEMORY
            if name in rows and _BASE in rows
        },
    )


def _result(cells: Sequence[Cell]) -> SettingResult:
    tests: dict[str, list[Scores]] = {}
    for cell in cells:
        for name, one in Metrics.read(cell.folder.metrics).datasets.items():
            tests.setdefault(name, []).extend([one.test] if one.test else [])
    result = SettingResult(
        final_fit=not cells[0].settings.datasets.dev_share,
        runs=[str(cell.folder.path) for cell in cells],
        rows={name: tests[name][0].rows for name in tests},
        macro_f1=_over_seeds({name: [one.macro_f1 for one in tests[name]] for name in tests}),
        accuracy=_over_seeds({name: [one.accuracy for one in tests[name]] for name in tests}),
    )
    if paper := papers.published(cells[0].setting, cells[0].settings.preset):
        headline, mean = _as_shares(paper.headline), _as_shares(paper.mean)
        result.paper = PaperRow(setting=paper.title, headline=headline, five_seeds=mean)
    return result


def _over_seeds(scores: dict[str, list[float]]) -> dict[str, OverSeeds]:
    means = [fmean(seed) for seed in zip(*scores.values(), strict=True)]
    return {
        name: OverSeeds(mean=fmean(one), deviation=stdev(one) if len(one) > 1 else None, seeds=one)
        for name, one in (scores | {"mean": means}).items()
    }


def _as_shares(points: dict[str, float]) -> dict[str, float]:
    mean = {"mean": fmean(points.values())} if points else {}
    return {name: round(one / 100, 4) for name, one in (points | mean).items()}


def _effect(
    changed: Sequence[Cell], base: Sequence[Cell], row: SettingResult, base_row: SettingResult
) -> dict[str, Gain]:
    tests = held_out()
    runs = ([predictions(cell.settings, tests) for cell in side] for side in (changed, base))
    return {
        name: Gain(gain=row.macro_f1[name].mean - base_row.macro_f1[name].mean, interval=interval)
        for name, interval in paired_intervals(tests, *runs).items()
    }
