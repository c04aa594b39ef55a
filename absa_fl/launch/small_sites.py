"""Trains what is left of the small-sites benchmark, and draws its picture."""

from pathlib import Path

import numpy as np

from absa_fl.adaptation.plan import adapting
from absa_fl.arrays import Floats
from absa_fl.data.pinned import pinned_files
from absa_fl.launch.reproduction import check_topic_corpus
from absa_fl.launch.trials import Trials
from absa_fl.reproduction.small_sites import picture, sites
from absa_fl.reproduction.small_sites.plan import SIZES, Benchmark, Variant, variants
from absa_fl.reproduction.small_sites.summary import SmallSitesSummary, summarise
from absa_fl.runs.folder import TRIALS
from absa_fl.runtime import events
from absa_fl.runtime.environment import data_folder, download_host
from absa_fl.storage.files import write_text


def finish(benchmark: Benchmark, download: bool) -> SmallSitesSummary:
    if download:
        from absa_fl.data.download import fetch

        files = pinned_files("small_sites") + pinned_files("topic_corpus")
        fetch(files, data_folder(), download_host())
    write_sites(benchmark)
    events.info(f"Grid     small sites, in {benchmark.folder}")
    outcomes = {}
    for variant in variants():
        seeds = [outcomes_of(benchmark, variant, seed) for seed in benchmark.seeds]
        outcomes[variant] = {
            site: np.mean([one[site] for one in seeds], axis=0) for site in sites.DOMAINS
        }
    summary = summarise(benchmark, outcomes)
    write_text(Path(summary.picture), picture.draw(summary))
    return summary


def write_sites(benchmark: Benchmark) -> None:
    sites.check_present()
    if not benchmark.shared.get("topics"):
        check_topic_corpus()
    for domain in sites.DOMAINS:
        for reviews in SIZES:
            train, test = sites.own_reviews(domain, reviews), sites.reviews_of(domain, "test")
            sites.write_site(benchmark.site_folder(domain, reviews), train, test)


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
            start = trials.model(title, benchmark.settings(shared, sites.DOMAINS, seed))
            settings = adapting(start, benchmark.given(variant, group, seed))
        else:
            settings = benchmark.settings(variant, group, seed)
        outcomes |= trials.scored(title, settings, keep_model=variant == shared).outcomes
    return outcomes
