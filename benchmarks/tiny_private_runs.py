"""Checks that a private run on tiny files leaves no owner with a worse model than its start.

    python -m benchmarks.tiny_private_runs [--runs 20]

Each run has two or three sites with other Coursera sentences, and an epsilon of 1, 3 or 8. Each
site chooses on its own held-out rows, as its node would. The model that it keeps is then compared
with the base on the small-sites benchmark's test set.
"""

import random
from dataclasses import replace
from itertools import chain, cycle, product
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from absa_fl.config.datasets import datasets_of
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.data.conventions import Conventions
from absa_fl.data.datasets import DataSet, read_splits
from absa_fl.data.document import POLARITIES
from absa_fl.deployment.verdict import Kept, choose
from absa_fl.inference.outcomes import outcomes_of
from absa_fl.inference.predictor import Predictor
from absa_fl.reproduction import small_sites_data as data
from absa_fl.runs.folder import RunFolder
from absa_fl.simulation.run import simulate
from absa_fl.simulation.trials import load_to_score, score
from absa_fl.tasks.comparison import Paired, compare
from absa_fl.training.base_cache import base_for
from client_app.readiness import judging_splits

_SITES, _SENTENCES, _EPSILONS = (2, 3), (60, 120), (1, 3, 8)
_FINDER = {"preset": "quick", "find_aspects": True, "start_from": "base", "overwrite": True}


def main(runs: int = 20) -> None:
    data.check_present()
    sites, draw = data.one_trade(), random.Random(0)
    lines = [line for site in sites for line in site.train]
    with TemporaryDirectory() as scratch:
        test = resolve_settings(_FINDER | {"data": [sites[0].write(Path(scratch, "test"))]})
        base = load_to_score(RunFolder(base_for(test).output.out).model, test)
        at_start, table = score(base, test).only(), []
        kinds = cycle(product(_SITES, _SENTENCES, _EPSILONS))
        for _, (count, sentences, epsilon) in zip(range(runs), kinds, strict=False):
            drawn, folders = draw.sample(lines, count * sentences), []
            for index, site in enumerate(sites[:count]):
                folder = replace(site, train=drawn[index::count]).write(Path(scratch, site.name))
                (folder / "test.txt").unlink()  # The site holds out some of its own lines.
                folders.append(folder)
            private = {"mode": "secure", "epsilon": epsilon, "out": Path(scratch, "run")}
            settings = resolve_settings(_FINDER | private | {"data": folders})
            simulate(settings, download=False)
            result = load_to_score(RunFolder(settings.output.out).model, settings)
            kept = [_kept(site, base, result) for site in datasets_of(settings).datasets]
            found = compare(Paired.of(at_start, score(result, test).only()), POLARITIES)
            gain = f"{100 * found.gain:+.1f}±{100 * found.margin:.1f}"
            harmed = kept.count("result") * (found.verdict == "worse")
            table.append([count, sentences, epsilon, gain, kept.count("result"), harmed])
    titles = ["sites", "sentences each", "epsilon", "gain in pair F1", "keep it", "are worse off"]
    console.show_table(titles, [[*map(str, row)] for row in table])


def _kept(site: DataSet, start: Predictor, result: Predictor) -> Kept:
    splits = read_splits(site)
    rows = [row for split in judging_splits(is_private=True) for row in splits[split]]
    conventions = Conventions.of(chain(*splits.values()), site.categories)
    outcomes = [outcomes_of(model, rows, conventions) for model in (start, result)]
    return choose(compare(Paired.of(*outcomes), POLARITIES), is_private=True)


if __name__ == "__main__":
    typer.run(main)
