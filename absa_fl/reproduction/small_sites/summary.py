"""What the benchmark's runs add up to. docs/results.md explains the keys of its JSON."""

from collections.abc import Mapping
from statistics import fmean

from absa_fl.arrays import Floats
from absa_fl.data.document import POLARITIES
from absa_fl.reproduction.small_sites.plan import (
    FEDERATIONS,
    SIZES,
    TASKS,
    Benchmark,
    Task,
    Variant,
    Way,
)
from absa_fl.reproduction.small_sites.sites import REVIEWS
from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.outcomes import Paired
from absa_fl.tasks.verdict import Comparison, compare, margin_of_mean

Outcomes = Mapping[Variant, Mapping[str, Floats]]  # By site, as the mean over the seeds.

_JOINING: tuple[Way, ...] = ("split", "secure", "adapted")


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


def _over_sites(baseline: Mapping[str, Floats], model: Mapping[str, Floats]) -> OverSites:
    paired = {site: Paired.of(baseline[site], model[site]) for site in baseline}
    sites = {site: compare(one, POLARITIES) for site, one in paired.items()}
    margin = margin_of_mean(paired.values())
    gain = fmean(one.gain for one in sites.values())
    return OverSites(
        baseline=fmean(one.baseline for one in sites.values()),
        score=fmean(one.score for one in sites.values()),
        gain=gain,
        interval=[gain - margin, gain + margin],
        sites=sites,
    )
