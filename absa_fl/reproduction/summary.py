"""The results of a finished grid, as JSON and as tables. docs/results.md explains the JSON's keys.

The topic memory's gain has an interval from a paired bootstrap. That needs each run's answers to
the test examples, which no node reports, so they are computed here and stored with the run.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Literal, cast

import numpy as np
from pydantic import BaseModel, ConfigDict

from absa_fl.config.datasets import benchmarks
from absa_fl.config.own_code import load_memory_class
from absa_fl.config.settings import Settings, SplitPrecision
from absa_fl.core import console, events
from absa_fl.core.arrays import Ints
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import JsonModel
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.datasets import node_part
from absa_fl.data.document import Example, polarity_examples
from absa_fl.data.pinned import BENCHMARKS
from absa_fl.data.splits import sentence_key
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.hardware import choose_device, place_as_trained
from absa_fl.reproduction.grid import Cell
from absa_fl.runs import papers
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.tables import OUTSIDE_LABELS, points, signed
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.metrics import Scores, macro_f1s

Tests = dict[str, list[Example]]  # By benchmark.
Polarities = dict[str, list[Literal[0, 1, 2]]]  # A run's answers to the `Tests`.
Runs = Sequence[Mapping[str, Sequence[int]]]  # For each seed, the answers by benchmark.

_BASE, _WITH_MEMORY = "fl", ("tm-fl-random", "tm-fl")
_COLUMNS = [*BENCHMARKS, "mean"]
_DRAWS = 5000
_PREDICTIONS_VERSION = 1
_REMEDY = "Remove it, and it is written again from the run's model."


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


class _Predictions(BaseModel):
    model_config = ConfigDict(strict=True)

    polarities: Polarities


def summarise(cells: Sequence[Cell]) -> GridSummary:
    """Gather the finished runs' scores by setting, and measure the topic memory's gain."""
    by_setting: dict[str, list[Cell]] = {}
    for cell in cells:
        by_setting.setdefault(cell.setting, []).append(cell)
    rows = {name: _result(runs) for name, runs in by_setting.items()}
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


def show(summary: GridSummary, public_start: bool) -> None:
    """Print the scores beside the papers', and the topic memory's gain."""
    settings, seeds = summary.settings, summary.seeds
    console.say(
        f"\nPreset {summary.preset} on {summary.encoder}, "
        + (f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {', '.join(map(str, seeds))}")
        + ": the mean and the standard deviation" * (len(seeds) > 1)
    )
    accuracy, macro_f1 = [], []
    for name, row in settings.items():
        accuracy.append([name, *(_figure(row.accuracy.get(column)) for column in _COLUMNS)])
        macro_f1.append([name, *(_figure(row.macro_f1.get(column)) for column in _COLUMNS)])
        published = (
            {"mean": row.paper.five_seeds, "headline": row.paper.headline} if row.paper else {}
        )
        macro_f1 += [
            [f"  paper, {label}", *(points(figures.get(column)) for column in _COLUMNS)]
            for label, figures in published.items()
            if figures
        ]
    for title, rows in (("test accuracy", accuracy), ("test macro-F1", macro_f1)):
        console.say()
        console.show_table([title, *_COLUMNS], rows)
    console.say()
    sizes = {name: count for row in settings.values() for name, count in row.rows.items()}
    console.say(f"Test rows: {', '.join(f'{name} {count:,}' for name, count in sizes.items())}.")
    if final := [name for name, row in settings.items() if row.final_fit]:
        console.say(f"Trained on train and dev, and the last epoch kept: {', '.join(final)}.")
    if chosen := [name for name in settings if name not in final]:
        console.say(f"Dev data chose the epoch: {', '.join(chosen)}.")
    if public_start:
        console.say(OUTSIDE_LABELS)
    if titles := [row.paper.setting for row in settings.values() if row.paper]:
        console.say(f"The papers' rows: {'; '.join(titles)}.")
    if summary.memory_effect:
        _show_effect(summary.memory_effect, len(seeds))


def paired_intervals(
    tests: Mapping[str, Sequence[Example]], changed: Runs, base: Runs
) -> dict[str, list[float]]:
    """Return the 95% interval of the gain in macro-F1, for each benchmark and for their `mean`.

    A draw resamples the seeds and the test sentences, and scores both settings on the same ones.
    A sentence's aspects stay together, since they are often right or wrong together.
    """
    generator, classes = np.random.default_rng(0), len(POLARITY.classes)
    seeds = _resampled(generator, len(base)) / len(base)
    gains = {}
    for name, examples in tests.items():
        _, sentences = np.unique([sentence_key(row.text) for row in examples], return_inverse=True)
        labels = np.array([row.label for row in examples])
        times = _resampled(generator, sentences.max() + 1)[:, sentences].astype(np.float64)
        f1 = np.zeros((2, len(base), _DRAWS))
        for side, runs in enumerate((changed, base)):
            for seed, run in enumerate(runs):
                cells = np.eye(classes**2)[classes * labels + run[name]]
                f1[side, seed] = macro_f1s((times @ cells).reshape(_DRAWS, classes, -1))
        gains[name] = (seeds.T * (f1[0] - f1[1])).sum(axis=0)
    gains["mean"] = np.mean(list(gains.values()), axis=0)
    return {name: np.quantile(draws, [0.025, 0.975]).tolist() for name, draws in gains.items()}


def benchmark_tests() -> Tests:
    """Return each benchmark's test examples, in the order in which the nodes hold them."""
    return {
        name: polarity_examples(splits["test"])
        for name, splits in node_part(benchmarks(), 0, 1).items()
    }


def predictions(settings: Settings, tests: Tests) -> Polarities:
    """Return a run's test predictions. Once they are stored in its folder, it needs no model."""
    folder = RunFolder(settings.output.out)
    if not folder.predictions.exists():
        write_json(folder.predictions, _PREDICTIONS_VERSION, _predict(folder, settings, tests))
    stored = read_json(folder.predictions, _PREDICTIONS_VERSION, _Predictions, _REMEDY).polarities
    if any(len(stored.get(name, ())) != len(examples) for name, examples in tests.items()):
        raise AbsaError(f"{folder.predictions} does not fit the test sets. {_REMEDY}")
    return stored


def _result(cells: Sequence[Cell]) -> SettingResult:
    tests: dict[str, list[Scores]] = {}
    for cell in cells:
        for name, dataset in Metrics.read(cell.folder.metrics).datasets.items():
            tests.setdefault(name, []).extend([dataset.test] if dataset.test else [])
    result = SettingResult(
        final_fit=not cells[0].settings.datasets.dev_share,
        runs=[str(cell.folder.path) for cell in cells],
        rows={name: tests[name][0].rows for name in tests},
        macro_f1=_over_seeds({name: [test.macro_f1 for test in tests[name]] for name in tests}),
        accuracy=_over_seeds({name: [test.accuracy for test in tests[name]] for name in tests}),
    )
    if paper := papers.published(cells[0].setting, cells[0].settings.preset):
        headline, mean = _as_shares(paper.headline), _as_shares(paper.mean)
        result.paper = PaperRow(setting=paper.title, headline=headline, five_seeds=mean)
    return result


def _over_seeds(scores: dict[str, list[float]]) -> dict[str, OverSeeds]:
    means = [fmean(seed) for seed in zip(*scores.values(), strict=True)]
    return {
        name: OverSeeds(mean=fmean(row), deviation=stdev(row) if len(row) > 1 else None, seeds=row)
        for name, row in (scores | {"mean": means}).items()
    }


def _as_shares(points: dict[str, float]) -> dict[str, float]:
    mean = {"mean": fmean(points.values())} if points else {}
    return {name: round(score / 100, 4) for name, score in (points | mean).items()}


def _effect(
    changed: Sequence[Cell], base: Sequence[Cell], row: SettingResult, base_row: SettingResult
) -> dict[str, Gain]:
    tests = benchmark_tests()
    runs = ([predictions(cell.settings, tests) for cell in side] for side in (changed, base))
    return {
        name: Gain(gain=row.macro_f1[name].mean - base_row.macro_f1[name].mean, interval=interval)
        for name, interval in paired_intervals(tests, *runs).items()
    }


def _resampled(generator: np.random.Generator, count: int) -> Ints:
    """Return how often each of `count` items is drawn, [_DRAWS, count]."""
    return generator.multinomial(count, np.full(count, 1 / count), _DRAWS)


def _predict(folder: RunFolder, settings: Settings, tests: Tests) -> _Predictions:
    """Predict in the run's own precision and batches, so that they add up to its scores."""
    bundle = ModelBundle.load(folder.model, load_memory_class(settings.model.memory_class))
    precision = cast(SplitPrecision, Metrics.read(folder.metrics).training.precision)
    place_as_trained(bundle.classifier, choose_device(settings.hardware.device), precision)
    events.info(f"Pairing the test predictions of {folder.path.name}")
    inputs = bundle.featurizer().encode([row for rows in tests.values() for row in rows])
    ends = np.cumsum([len(rows) for rows in tests.values()])
    parts = np.split(bundle.classifier.infer(inputs).logits.argmax(axis=1), ends[:-1])
    polarities = {name: part.tolist() for name, part in zip(tests, parts, strict=True)}
    return _Predictions(polarities=polarities)


def _show_effect(effects: dict[str, dict[str, Gain]], seeds: int) -> None:
    rows = []
    for name, effect in effects.items():
        rows.append([name, *(signed(effect[column].gain) for column in _COLUMNS)])
        ends = (map(signed, effect[column].interval) for column in _COLUMNS)
        rows.append(["  95% interval", *map(", ".join, ends)])
    console.say()
    console.show_table(["gain over fl", *_COLUMNS], rows)
    console.say(
        "\nThe interval is from a paired bootstrap over test sentences"
        + (" and seeds." if seeds > 1 else ", and leaves out the variation between seeds.")
        + " If it holds 0, the gain can be chance."
    )


def _figure(over_seeds: OverSeeds | None) -> str:
    if over_seeds is None:
        return points(None)
    deviation = over_seeds.deviation
    return points(over_seeds.mean) + ("" if deviation is None else f" ± {points(deviation)}")
