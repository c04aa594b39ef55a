"""`simulate --folds`: after the run, every row is scored by models that were trained without it."""

import shlex
from dataclasses import replace

from absa_fl.config.flat import FlatSettings
from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import (
    DataSettings,
    ModelSettings,
    SecureSettings,
    Settings,
    SplitSettings,
)
from absa_fl.core import events
from absa_fl.core.errors import Interrupted
from absa_fl.data.options import dataset_name
from absa_fl.runs.events import FoldsFinished
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import CrossValidation, Metrics
from absa_fl.runs.report import write_results
from absa_fl.simulation.run import check_folds, simulate
from absa_fl.simulation.trials import Trials
from absa_fl.tasks.comparison import Paired, compare

# What a site that trains alone has in common with a secure run, whose other settings suit adapters.
_OF_BOTH_MODES = {
    *DataSettings.model_fields,
    *ModelSettings.model_fields,
    *("preset", "seed", "redact", "redact_terms"),
    *("device", "precision", "max_steps"),
}


def simulate_with_folds(settings: Settings, download: bool) -> Metrics:
    """Do as `simulate`, and then cross-validate if the settings ask for that."""
    folds = None if settings.datasets.fold else settings.datasets.folds
    if folds and not settings.output.resume:
        check_folds(settings, folds)
    metrics = simulate(settings, download)
    done = [one.folds.folds if one.folds else None for one in metrics.datasets.values()]
    if not folds or set(done) == {folds}:
        return metrics

    folder = RunFolder(settings.output.out)
    # The stored settings have the encoder's revision and the precision that the run has used.
    resumed = {"out": folder.path, "resume": True, "device": settings.hardware.device}
    settings = resolve_settings(resumed | {"folds": folds})
    with folder.locked(), folder.private_as_inputs(settings):
        folder.write_settings(settings)
        try:
            _add_folds(metrics, settings, folds, trials := Trials(folder.trials))
        except Interrupted:
            out = shlex.quote(str(folder.path))
            raise Interrupted(
                f"Stopped. To continue the folds: absa-fl simulate --resume --out {out}"
            ) from None
        write_results(folder, metrics)
        trials.remove()
    events.emit(FoldsFinished(metrics))
    return metrics


def _add_folds(metrics: Metrics, settings: Settings, folds: int, trials: Trials) -> None:
    if isinstance(settings.mode, SplitSettings):
        settings = replace(settings, mode=replace(settings.mode, compare_alone=False))
    settings = settings.updated(engine="embedded")  # Every engine learns the same.
    events.info("")
    together = trials.cross_validated("Training the federation", settings, folds)
    for name, outcomes in together.outcomes.items():
        result = CrossValidation(
            folds=folds, test=together.scores(name), alone=None, comparison=None
        )
        if len(together.outcomes) > 1:
            alone = trials.cross_validated(f"Training {name} alone", _alone(settings, name), folds)
            result.alone = alone.scores(name)
            result.comparison = compare(Paired.of(alone.only(), outcomes), metrics.polarities)
        metrics.datasets[name].folds = result


def _alone(settings: Settings, dataset: str) -> Settings:
    """Return the settings of a site by itself, which needs no secure sum and no label noise."""
    values = FlatSettings.of(settings).model_dump()
    if isinstance(settings.mode, SecureSettings):
        named_epochs = {"epochs"} if not settings.schedule.min_steps else set()
        values = {name: values[name] for name in _OF_BOTH_MODES | named_epochs}
    values["data"] = [path for path in settings.datasets.data if dataset_name(path) == dataset]
    values["reading"] = {name: own for name, own in values["reading"].items() if name == dataset}
    values |= {"nodes": 1, "partition": None, "label_epsilon": None, "resume": False}
    return resolve_settings(values).for_training_alone()
