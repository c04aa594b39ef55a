"""Tries settings for `absa-fl reproduce --setting small-sites`, without scoring a test line.

    python -m benchmarks.tune_small_sites alone min-steps=400 learning-rate=1e-4
    python -m benchmarks.tune_small_sites together mode=secure

A Coursera site trains on the 300 sentences that follow those of the benchmark. A model is scored on
the last 200 sentences of all five sites. `alone` trains the first `--sites` each by itself.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.validation import by_field
from absa_fl.reproduction import small_sites_data as data
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import named_scores
from absa_fl.simulation.run import simulate
from absa_fl.simulation.trials import load_to_score, score

MEASURES = ("pair_f1", "quad_f1", "category_f1")
FIRST_SCORED = 1200  # Of a site's sentences.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("who", choices=["alone", "together"])
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--sites", type=int, help="Default: 1 alone, and all 5 together.")
    arguments = parser.parse_intermixed_args()
    given = {"preset": "quick", "find_aspects": True, "start_from": "base", "overwrite": True}
    given |= by_field(dict(pair.split("=") for pair in arguments.settings))
    is_alone = arguments.who == "alone"

    data.check_present()
    sites = data.one_trade()
    lines = [line for site in sites for line in site.train[FIRST_SCORED:]]
    with tempfile.TemporaryDirectory() as scratch:
        folders = []
        for site in sites[: arguments.sites or (1 if is_alone else None)]:
            train = site.train[data.SENTENCES : 2 * data.SENTENCES]
            folders.append(
                replace(site, train=train, test=lines[:10]).write(Path(scratch, site.name))
            )
        test = replace(sites[0], test=lines).write(Path(scratch, "all"))
        for group in [[folder] for folder in folders] if is_alone else [folders]:
            settings = resolve_settings(given | {"data": group, "out": Path(scratch, "run")})
            if is_alone and "min_steps" not in given:
                settings = settings.for_training_alone()
            run = simulate(settings, download=False)
            model = load_to_score(RunFolder(settings.output.out).model, settings)
            scored = score(model, settings.updated(data=(test,)))
            scores = named_scores(scored.scores())
            print(
                arguments.who,
                *arguments.settings,
                f"-> {run.training.steps} steps, epoch {run.best_epoch} of {len(run.history)},",
                f"threshold {scored.threshold},",
                ", ".join(f"{key} {100 * scores[key]:.1f}" for key in MEASURES),
            )


if __name__ == "__main__":
    main()
