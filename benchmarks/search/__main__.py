"""python -m benchmarks.search trial --preset quick --learning-rate 2e-4 --layer-decay 0.8
python -m benchmarks.search model runs/quick
"""

from pathlib import Path
from typing import Any

import typer

from absa_fl.config.flags import with_run_flags
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import console
from absa_fl.core.environment import tune_allocator
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.printing import printing_events
from benchmarks.search import trial as trials
from benchmarks.search.dev import Pool
from server_app.initial_model import build_model, training_device

app = typer.Typer(add_completion=False, no_args_is_help=True)


@app.command()
@with_run_flags
def trial(given: dict[str, Any], config: Path | None) -> None:
    """Train with a run's flags, and print dev scores. It writes nothing."""
    tune_allocator()
    settings = resolve_settings(given, config)
    device = training_device(settings, graphs=False).device
    bundle, settings, _ = build_model(settings, RunFolder(settings.output.out), device)
    for title, figures in trials.trial(bundle, settings):
        _say(title, figures)


@app.command()
def model(run: Path) -> None:
    """A finished run's dev scores, and the use that it makes of its memory."""
    bundle = ModelBundle.load(run)
    dev, shares = Pool.of("dev", bundle), Pool.of("train", bundle).shares
    _say("model", dev.scores(bundle.classifier.infer(dev.inputs)[0], shares))
    if bundle.classifier.attends:
        _say("memory", dev.memory_use(bundle))


def _say(title: str, figures: dict[str, float]) -> None:
    console.say(f"{title}: {'; '.join(f'{name} {one:.4g}' for name, one in figures.items())}")


with printing_events():
    app()
