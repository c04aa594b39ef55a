"""Trains the runs of a grid that have not finished."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from absa_fl.adaptation.plan import adapting
from absa_fl.config.datasets import benchmarks
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.files import write_text
from absa_fl.data.pinned import is_present, pinned_files
from absa_fl.reproduction.grid import Cell
from absa_fl.reproduction.small_sites import (
    DOMAINS,
    SIZES,
    Benchmark,
    Variant,
    check_sites_present,
    own_reviews,
    reviews_of,
    variants,
    write_site,
)
from absa_fl.reproduction.small_sites_summary import SmallSitesSummary, draw, summarise
from absa_fl.runs.folder import TRIALS
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.run import fetch_data, simulate
from absa_fl.simulation.trials import Trials

# MERGED absa_fl.launch.reproduction:
# (the docstring above is this part's)


def finish_grid(cells: Sequence[Cell], download: bool) -> None:
    if download:
        fetch_data(benchmarks=True, public_start=cells[0].settings.public_start)
    left = [cell for cell in cells if not cell.folder.metrics.exists()]
    _refuse_the_sample(cells, left)
    events.info(
        f"Grid     {len(cells) - len(left)} of {len(cells)} runs are finished, in "
        f"{cells[0].folder.path.parent}"
    )
    for number, cell in enumerate(left, start=1):
        events.info(f"\nStarting {cell.folder.path.name}, {number} of {len(left)}")
        try:
            simulate(cell.settings, download=False)
        except Interrupted as stop:
            raise Interrupted(f"{stop}\nThe same command again continues the whole grid.") from stop
        cell.folder.checkpoint.unlink(missing_ok=True)  # Four fifths of the folder.


def check_topic_corpus() -> None:
    if not is_present("topic_corpus", data_folder()):
        raise AbsaError(
            f"There is no topic corpus in {data_folder()}, and the bundled sample cannot stand in "
            "for it. Add --download."
        )


def _refuse_the_sample(cells: Sequence[Cell], left: Sequence[Cell]) -> None:
    benchmarks()
    needs_topics = any(
        one.settings.model.memory != "off" and not one.settings.model.topics for one in left
    )
    if needs_topics:
        check_topic_corpus()
    for cell in cells:
        if cell not in left and Metrics.read(cell.folder.metrics).data.source != "benchmarks":
            raise AbsaError(
                f"The run in {cell.folder.path} is not on the benchmarks. Move it, or give "
                "another --out."
            )


# MERGED absa_fl.launch.small_sites:
# Trains what is left of the small-sites benchmark, and draws its picture.


def finish_small_sites(benchmark: Benchmark, download: bool) -> SmallSitesSummary:
    if download:
        from absa_fl.data.pinned import fetch

        files = pinned_files("small_sites") + pinned_files("topic_corpus")
        fetch(files, data_folder(), download_host())
    write_sites(benchmark)
    events.info(f"Grid     small sites, in {benchmark.folder}")
    outcomes = {}
    for variant in variants():
        seeds = [outcomes_of(benchmark, variant, seed) for seed in benchmark.seeds]
        outcomes[variant] = {
            site: np.mean([one[site] for one in seeds], axis=0) for site in DOMAINS
        }
    summary = summarise(benchmark, outcomes)
    write_text(Path(summary.picture), draw(summary))
    return summary


def write_sites(benchmark: Benchmark) -> None:
    check_sites_present()
    if not benchmark.shared.get("topics"):
        check_topic_corpus()
    for domain in DOMAINS:
        for reviews in SIZES:
            train, test = own_reviews(domain, reviews), reviews_of(domain, "test")
            write_site(benchmark.site_folder(domain, reviews), train, test)


def outcomes_of(benchmark: Benchmark, variant: Variant, seed: int) -> dict[str, Floats]:
    """Train what is left of the variant's federations, and return each site's outcomes."""
    trials, shared = Trials(benchmark.folder / TRIALS), Variant.of(variant.task, "split")
    outcomes: dict[str, Floats] = {}
    for group in variant.groups():
        title = (
            f"\nStarting {variant.task}, {variant.way}, {variant.reviews} reviews, seed {seed}: "
            + ", ".join(group)
        )
        if variant.way == "adapted":
            start = trials.model(title, benchmark.settings(shared, DOMAINS, seed))
            settings = adapting(start, benchmark.given(variant, group, seed))
        else:
            settings = benchmark.settings(variant, group, seed)
        outcomes |= trials.scored(title, settings, keep_model=variant == shared).outcomes
    return outcomes
