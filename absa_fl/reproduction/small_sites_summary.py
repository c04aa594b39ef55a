"""The results of the small-sites benchmark, as JSON and as tables.

docs/results.md explains the JSON's keys.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from absa_fl.core import console
from absa_fl.core.arrays import Floats
from absa_fl.core.validation import JsonModel
from absa_fl.data.document import POLARITIES
from absa_fl.reproduction.small_sites import FEDERATIONS, SIZES, Benchmark, Study, Variant, Way
from absa_fl.runs.tables import points, signed
from absa_fl.tasks.comparison import (
    Comparison,
    Measure,
    Paired,
    can_measure,
    compare,
    f1s_of,
    margin_of_mean,
)

Task = Literal["finding", "quads", "categories", "polarity"]
Outcomes = Mapping[str, Floats]  # By site.

# One model does all of these. For polarity, it is given the true aspects.
MEASURES: dict[Task, Measure] = {
    "finding": "pair F1",
    "quads": "quad F1",
    "categories": "category F1",
    "polarity": "macro-F1",
}
_PRIVATE: tuple[Way, ...] = ("epsilon-8", "epsilon-3")


class Result(NamedTuple):
    """One variant's result, as the mean over the seeds."""

    outcomes: Outcomes
    bytes_per_node: int | None  # Sent and received, if it is a federation.


class OverSites(JsonModel):
    """A comparison at each site, and the mean over the sites with its 95% interval."""

    baseline: float
    score: float
    gain: float
    interval: list[float]
    sites: dict[str, Comparison]


class TaskResult(JsonModel):
    """One study by one measure. It has only the ways that have finished."""

    scores: dict[Way, float]  # The mean over the sites.
    against_alone: dict[Way, OverSites]
    against_base: dict[Way, OverSites]  # Secure mode, with and without an epsilon.
    against_split: dict[Way, OverSites]  # Secure mode.
    gap_closed: dict[Way, float]  # A private run's share of secure mode's gain over the base.


StudyResult = dict[Task, TaskResult]


class SmallSitesSummary(JsonModel):
    preset: str
    seeds: list[int]
    tasks: StudyResult  # Of the sites of one trade.
    category_lists: StudyResult
    other_trades: StudyResult
    privacy: StudyResult
    by_reviews: dict[str, OverSites]  # Pair F1 in split mode, for each size of a site,
    by_sites: dict[str, OverSites]  # and for each size of a federation.
    bytes_per_node: dict[Study, dict[Way, int]]
    picture: str


def summarise(benchmark: Benchmark, results: Mapping[Variant, Result]) -> SmallSitesSummary:
    """Compare the ways of training that have finished, study by study."""

    def of_study(study: Study) -> StudyResult:
        ways = {key.way: result.outcomes for key, result in results.items() if key.study == study}
        return _study_result(ways, same_texts=study != "other-trades")

    def curve(points: Mapping[int, Variant]) -> dict[str, OverSites]:
        gains = {}
        for point, split in points.items():
            alone = Variant("curves", "alone", split.lines)
            if alone in results and split in results:
                pair = results[alone].outcomes, results[split].outcomes
                gains[str(point)] = _over_sites(*pair, MEASURES["finding"], same_texts=True)
        return gains

    traffic: dict[Study, dict[Way, int]] = {}
    for variant, result in results.items():
        if result.bytes_per_node and variant.study != "curves":
            traffic.setdefault(variant.study, {})[variant.way] = result.bytes_per_node
    return SmallSitesSummary(
        preset=benchmark.shared["preset"],
        seeds=benchmark.seeds,
        tasks=of_study("one-trade"),
        category_lists=of_study("category-lists"),
        other_trades=of_study("other-trades"),
        privacy=of_study("privacy"),
        by_reviews=curve({size: Variant("curves", "split", lines=size) for size in SIZES}),
        by_sites=curve({size: Variant("curves", "split", sites=size) for size in FEDERATIONS}),
        bytes_per_node=traffic,
        picture=str(benchmark.folder / "small-sites.svg"),
    )


def show(summary: SmallSitesSummary) -> None:
    """Print the tables of each study and curve that has a result."""
    seeds = f"seed{'s' * (len(summary.seeds) > 1)} {', '.join(map(str, summary.seeds))}"
    console.say(f"\nPreset {summary.preset}, {seeds}. Every model starts from the same base.")
    studies: dict[Study, StudyResult] = {
        "one-trade": summary.tasks,
        "category-lists": summary.category_lists,
        "other-trades": summary.other_trades,
        "privacy": summary.privacy,
    }
    for study, tasks in studies.items():
        if tasks:
            _show_study(study, tasks, summary.bytes_per_node.get(study, {}))
    curves = {"sentences at a site": summary.by_reviews, "sites": summary.by_sites}
    for title, curve in curves.items():
        rows = [
            [size, points(mean.baseline), points(mean.score), _gain(mean)]
            for size, mean in curve.items()
        ]
        if rows:
            console.say()
            console.show_table([title, "alone", "split", "gain in pair F1"], rows)
    console.say(
        "\nThe 95% margins are from a paired test over the test texts, and leave out the variation "
        f"between seeds. The picture is {summary.picture}"
    )


def _study_result(ways: Mapping[Way, Outcomes], same_texts: bool) -> StudyResult:
    """Return the result by each measure that the study's labels allow."""
    everything = [outcomes for by_site in ways.values() for outcomes in by_site.values()]
    return {
        task: _task_result(ways, measure, same_texts)
        for task, measure in MEASURES.items()
        if everything and all(can_measure(outcomes, measure) for outcomes in everything)
    }


def _task_result(ways: Mapping[Way, Outcomes], measure: Measure, same_texts: bool) -> TaskResult:
    def against(baseline: Way, rivals: Sequence[Way]) -> dict[Way, OverSites]:
        return {
            way: _over_sites(ways[baseline], ways[way], measure, same_texts)
            for way in rivals
            if way in ways and baseline in ways
        }

    def mean_score(by_site: Outcomes) -> float:
        return fmean(f1s_of(Paired.of(site, site, measure=measure))[0] for site in by_site.values())

    against_base = against("base", ["secure", *_PRIVATE])
    secure = against_base.get("secure")
    gap = secure.gain if secure and secure.interval[0] > 0 else 0  # A share of chance says nothing.
    return TaskResult(
        scores={way: mean_score(by_site) for way, by_site in ways.items()},
        against_alone=against("alone", [way for way in ways if way != "alone"]),
        against_base=against_base,
        against_split=against("split", ["secure"]),
        gap_closed={
            way: against_base[way].gain / gap for way in _PRIVATE if way in against_base and gap
        },
    )


def _over_sites(
    baseline: Outcomes, model: Outcomes, measure: Measure, same_texts: bool
) -> OverSites:
    """Compare at each site that has the `model`.

    Sites that are scored on the `same_texts` are no independent witnesses, since a hard text is
    hard for all. The test of their mean therefore adds up their outcomes text by text.
    """
    paired = {site: Paired.of(baseline[site], model[site], measure=measure) for site in model}
    sites = {site: compare(pair, POLARITIES) for site, pair in paired.items()}
    independent = [*paired.values()]
    if same_texts:
        summed = [np.sum([way[site] for site in model], axis=0) for way in (baseline, model)]
        independent = [Paired.of(summed[0], summed[1], measure=measure)]
    margin = margin_of_mean(independent)
    gain = fmean(site.gain for site in sites.values())
    return OverSites(
        baseline=fmean(site.baseline for site in sites.values()),
        score=fmean(site.score for site in sites.values()),
        gain=gain,
        interval=[gain - margin, gain + margin],
        sites=sites,
    )


def _show_study(study: Study, tasks: StudyResult, bytes_per_node: Mapping[Way, int]) -> None:
    """Print the mean scores and their comparisons, and then the gains at each site."""
    columns = [_means(result) for result in tasks.values()]
    names = dict.fromkeys(name for column in columns for name in column)
    console.say(f"\nStudy {study}, as the mean over its sites\n")
    console.show_table(
        ["", *(MEASURES[task] for task in tasks)],
        [[name, *(column.get(name, "") for column in columns)] for name in names],
    )
    for task, result in tasks.items():
        if result.against_alone:
            console.say()
            _show_sites(MEASURES[task], result.against_alone)
    if bytes_per_node:
        each = (f"{way} {3 * size / 1e6:,.0f} MB" for way, size in bytes_per_node.items())
        console.say(f"\nTraffic for each three nodes: {', '.join(each)}")


def _means(result: TaskResult) -> dict[str, str]:
    """Return the cells of one measure's column, by the name of their row."""
    cells: dict[str, str] = {way: points(score) for way, score in result.scores.items()}
    baselines = {
        "alone": result.against_alone,
        "base": result.against_base,
        "split": result.against_split,
    }
    for baseline, ways in baselines.items():
        cells |= {f"{way} against {baseline}": _gain(mean) for way, mean in ways.items()}
    return cells | {f"gap closed at {way}": f"{gap:.0%}" for way, gap in result.gap_closed.items()}


def _show_sites(measure: Measure, ways: Mapping[Way, OverSites]) -> None:
    rows = []
    for site, first in next(iter(ways.values())).sites.items():
        gains = (way.sites[site] for way in ways.values())
        cells = (_with_margin(gain.gain, gain.margin) for gain in gains)
        rows.append([site, points(first.baseline), *cells])
    console.show_table([measure, "alone", *(f"gain of {way}" for way in ways)], rows)


def _gain(mean: OverSites) -> str:
    return _with_margin(mean.gain, mean.interval[1] - mean.gain)


def _with_margin(gain: float, margin: float) -> str:
    return f"{signed(gain)} ± {100 * margin:.1f}"
