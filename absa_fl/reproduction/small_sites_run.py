"""Trains what is asked for of the small-sites benchmark, and sums up all that its folder holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple, cast

import numpy as np
from filelock import FileLock

from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.arrays import Floats
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.files import LOCK, write_text
from absa_fl.data.pinned import fetch
from absa_fl.reproduction import small_sites_data as data
from absa_fl.reproduction.small_sites import Benchmark, Study, Variant, variants
from absa_fl.reproduction.small_sites_data import Site
from absa_fl.reproduction.small_sites_picture import draw
from absa_fl.reproduction.small_sites_summary import Result, SmallSitesSummary, summarise
from absa_fl.runs.folder import TRIALS, RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.training.base_cache import base_for

# A run scores its test lines at every node. It gets only so many, and the model is scored once.
_TEST_LINES_IN_A_RUN = 10


class _Contender(NamedTuple):
    """One model, and the sites whose model it is."""

    model: Settings | Path  # The settings that train it, or the base's folder.
    test: Settings  # Its data sets are the sites' distinct test sets.
    sites: Sequence[Site]


def finish_small_sites(benchmark: Benchmark, download: bool) -> SmallSitesSummary:
    """Train what is missing of the wanted variants, draw the picture and return the summary."""
    if download:
        fetch(data.needed_files(), data_folder(), download_host())
    data.check_present()
    events.info(f"Grid     small sites, in {benchmark.folder}")
    runs = _Runs(benchmark)
    for seed in benchmark.seeds:
        for variant in benchmark.wanted:
            runs.finish(variant, seed)
    results = {variant: result for variant in variants() if (result := runs.result(variant))}
    summary = summarise(benchmark, results)
    write_text(Path(summary.picture), draw(summary))
    return summary


class _Runs:
    """The benchmark's trials. Variants with the same data and settings share theirs."""

    def __init__(self, benchmark: Benchmark) -> None:
        from absa_fl.simulation.trials import Trials  # Missing data should show before torch loads.

        self._benchmark = benchmark
        self._base = RunFolder(base_for(resolve_settings(benchmark.shared)).output.out)
        # No result from one base stands for a result from another.
        self._trials = Trials(benchmark.folder / TRIALS / self._base.path.name)
        one_trade = data.one_trade()
        self._sites: dict[Study, list[Site]] = {
            "one-trade": one_trade,
            "category-lists": data.with_own_lists(one_trade),
            "other-trades": data.other_trades(),
            "privacy": one_trade,
            "curves": one_trade,
        }

    def finish(self, variant: Variant, seed: int) -> None:
        """Train and score what is missing. Only the model that the sites adapt is kept."""
        if variant.way == "adapted":
            self.finish(shared := variant._replace(way="secure"), seed)
            for model, *_ in self._contenders(shared, seed):  # Its user may have removed it.
                self._trials.model("\nTraining the shared model again", cast(Settings, model))
        for model, test, sites in self._contenders(variant, seed):
            names = ", ".join(site.name for site in sites)
            title = f"\nStarting {variant.study}, {variant.way}, {variant.lines} lines, seed {seed}"
            self._trials.test(
                f"{title}: {names}", model, test, variant == Variant("one-trade", "secure")
            )

    def result(self, variant: Variant) -> Result | None:
        """Return the variant's mean result over the seeds, or None unless all have finished."""
        by_site: dict[str, list[Floats]] = {}
        runs: list[Metrics] = []
        for seed in self._benchmark.seeds:
            if not (contenders := self._contenders(variant, seed)):
                return None
            for model, test, sites in contenders:
                if not (tested := self._trials.tested(model, test)):
                    return None
                for site in sites:
                    name = site.test_name if variant.study == "category-lists" else site.name
                    by_site.setdefault(name, []).append(tested.scored.outcomes[site.test_name])
                runs += [tested.metrics] if tested.metrics and len(sites) > 1 else []
        traffic = [
            node.bytes_sent + node.bytes_received for run in runs for node in run.nodes.values()
        ]
        outcomes = {name: np.mean(by_seed, axis=0) for name, by_seed in by_site.items()}
        return Result(outcomes, round(fmean(traffic)) if traffic else None)

    def _contenders(self, variant: Variant, seed: int) -> list[_Contender]:
        """Return the variant's models. There are none to adapt until the shared one is trained."""
        from absa_fl.adaptation.plan import fine_tuning_settings

        benchmark = self._benchmark
        sites = [site.first(variant.lines) for site in self._sites[variant.study][: variant.sites]]
        if variant.way == "base":
            return [_Contender(self._base.model, self._test_of(sites), sites)]
        folders = [self._training_folder(site) for site in sites]
        if variant.way == "alone":
            models = [benchmark.settings("alone", [folder], seed) for folder in folders]
        elif variant.way == "adapted":
            if not (shared := self._trials.kept_model(benchmark.settings("secure", folders, seed))):
                return []
            values = (benchmark.adapting_values(folder, seed) for folder in folders)
            models = [fine_tuning_settings(shared, of_site) for of_site in values]
        else:
            together = benchmark.settings(variant.way, folders, seed)
            return [_Contender(together, self._test_of(sites), sites)]
        return [
            _Contender(model, self._test_of([site]), [site])
            for model, site in zip(models, sites, strict=True)
        ]

    def _training_folder(self, site: Site) -> Path:
        place = Path(f"{site.test_name}-{len(site.train)}", site.name)
        return self._written(replace(site, test=site.test[:_TEST_LINES_IN_A_RUN]), place)

    def _test_of(self, sites: Sequence[Site]) -> Settings:
        """Return settings whose data has each of the sites' test sets once."""
        distinct = {site.test_name: replace(site, train=site.test) for site in sites}
        folders = [self._written(site, Path("tests", name)) for name, site in distinct.items()]
        return resolve_settings({**self._benchmark.shared, "data": folders})

    def _written(self, site: Site, place: Path) -> Path:
        (root := self._benchmark.folder / "sites").mkdir(parents=True, exist_ok=True)
        with FileLock(root / LOCK):  # Several processes may share the folder.
            return site.write(root / place)
