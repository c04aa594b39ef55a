"""Trains what is missing of the papers' grid, or of the small-sites benchmark."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from absa_fl.config.datasets import benchmarks
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.core.files import write_text
from absa_fl.data.pinned import fetch, is_present, pinned_files
from absa_fl.reproduction.grid import Cell
from absa_fl.reproduction.small_sites import (
    DOMAINS,
    Benchmark,
    Variant,
    check_sites_present,
    variants,
)
from absa_fl.reproduction.small_sites_summary import SmallSitesSummary, draw, summarise
from absa_fl.runs.folder import TRIALS
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.run import download_data, simulate


def finish_grid(cells: Sequence[Cell], download: bool) -> None:
    """Train each of the runs that has not finished."""
    if download:
        download_data(cells[0].settings)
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


def finish_small_sites(benchmark: Benchmark, download: bool) -> SmallSitesSummary:
    """Train what is missing of the benchmark, draw its picture and return its summary."""
    if download:
        files = pinned_files("small_sites") + pinned_files("topic_corpus")
        fetch(files, data_folder(), download_host())
    check_sites_present()
    if not benchmark.shared.get("topics"):
        _check_topic_corpus()
    benchmark.write_sites()
    events.info(f"Grid     small sites, in {benchmark.folder}")
    outcomes = {}
    for variant in variants():
        by_seed = [_outcomes_by_site(benchmark, variant, seed) for seed in benchmark.seeds]
        outcomes[variant] = {
            site: np.mean([by_site[site] for by_site in by_seed], axis=0) for site in by_seed[0]
        }
    summary = summarise(benchmark, outcomes)
    write_text(Path(summary.picture), draw(summary))
    return summary


def _outcomes_by_site(benchmark: Benchmark, variant: Variant, seed: int) -> dict[str, Floats]:
    """Train what is missing of the variant's federations, and return each site's outcomes."""
    # These import torch, and missing data should show before that.
    from absa_fl.adaptation.plan import fine_tuning_settings
    from absa_fl.simulation.trials import Trials

    trials, shared = Trials(benchmark.folder / TRIALS), Variant.of(variant.task, "split")
    heading = f"\nStarting {variant.task}, {variant.way}, {variant.reviews} reviews, seed {seed}"
    groups = {f"{heading}: {', '.join(group)}": group for group in variant.groups()}
    if variant.way == "adapted":
        start = trials.model(heading, benchmark.settings(shared, DOMAINS, seed))
        runs = {
            title: fine_tuning_settings(start, benchmark.values_of(variant, group, seed))
            for title, group in groups.items()
        }
    else:
        runs = {title: benchmark.settings(variant, group, seed) for title, group in groups.items()}
    results = trials.cross_validate(runs, folds=None, keep_models=variant == shared).values()
    return {site: outcomes for result in results for site, outcomes in result.outcomes.items()}


def _refuse_the_sample(cells: Sequence[Cell], left: Sequence[Cell]) -> None:
    """Refuse a grid where the bundled sample stands in for the benchmarks or the topic corpus."""
    benchmarks()  # It raises an error if they are missing.
    models = [cell.settings.model for cell in left]
    if any(model.memory != "off" and not model.topics for model in models):
        _check_topic_corpus()
    for cell in cells:
        if cell not in left and Metrics.read(cell.folder.metrics).data.source != "benchmarks":
            raise AbsaError(
                f"The run in {cell.folder.path} is not on the benchmarks. Move it, or give "
                "another --out."
            )


def _check_topic_corpus() -> None:
    if not is_present("topic_corpus", data_folder()):
        raise AbsaError(
            f"There is no topic corpus in {data_folder()}, and the bundled sample cannot stand in "
            "for it. Add --download."
        )
