"""What `absa-fl simulate` and `absa_fl.train` do: one run, and then any cross-validation."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from absa_fl.config.datasets import datasets_of
from absa_fl.config.flat import FlatSettings
from absa_fl.config.own_code import memory_class_name
from absa_fl.config.resolve import resolve_settings, run_folder_for
from absa_fl.config.settings import (
    DataSettings,
    ModelSettings,
    SecureSettings,
    Settings,
    SplitSettings,
)
from absa_fl.core import events
from absa_fl.core.errors import Interrupted
from absa_fl.data.frames import FrameSite, frames_as_files, training_sites
from absa_fl.data.options import dataset_name
from absa_fl.runs.events import FoldsFinished
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import CrossValidation, Metrics
from absa_fl.runs.report import write_results
from absa_fl.simulation.run import check_folds, simulate
from absa_fl.tasks.comparison import Paired, compare

# What a site that trains alone has in common with a secure run, whose other settings suit adapters.
_OF_BOTH_MODES = {
    *DataSettings.model_fields,
    *ModelSettings.model_fields,
    *("preset", "seed", "redact", "redact_terms"),
    *("device", "precision", "max_steps"),
}
_FEDERATION = "Training the federation"


def simulate_with_folds(settings: Settings, download: bool) -> Metrics:
    """Do as `simulate`, and then cross-validate if the settings ask for that."""
    folds = None if settings.datasets.fold else settings.datasets.folds
    if folds and not settings.output.resume:
        check_folds(settings, folds)
    metrics = simulate(settings, download)
    results = metrics.datasets.values()
    if not folds or all(result.folds and result.folds.folds == folds for result in results):
        return metrics

    folder = RunFolder(settings.output.out)
    # The stored settings have the encoder's revision and the precision that the run has used.
    resumed = {"out": folder.path, "resume": True, "device": settings.hardware.device}
    settings = resolve_settings(resumed | {"folds": folds})
    with folder.locked(), folder.private_as_inputs(settings):
        folder.write_settings(settings)
        try:
            _add_folds(metrics, settings, folds, folder)
        except Interrupted:
            out = shlex.quote(str(folder.path))
            raise Interrupted(
                f"Stopped. To continue the folds: absa-fl simulate --resume --out {out}"
            ) from None
    events.emit(FoldsFinished(metrics))
    return metrics


def simulate_from_keywords(
    keywords: Mapping[str, Any], config: Path | None, download: bool
) -> Metrics:
    """Do as `simulate_with_folds`, with `train`'s keywords, which may be classes or data frames."""
    values = dict(keywords)
    if isinstance(values.get("encoder"), os.PathLike):
        values["encoder"] = os.fspath(values["encoder"])
    if "memory_class" in values:
        values["memory_class"] = memory_class_name(values["memory_class"])
    if "data" in values:
        values["data"] = training_sites(values["data"])
    sites = values.get("data", [])
    if not (frames := [site for site in sites if isinstance(site, FrameSite)]):
        return simulate_with_folds(resolve_settings(values, config), download)

    # The frames' place is in the run's folder, whose default depends on the other settings.
    out = run_folder_for(values | {"data": _paths(sites, Path())}, config)
    settings = resolve_settings(values | {"data": _paths(sites, out)}, config)
    try:
        with frames_as_files(frames, settings.output.out, settings.datasets.options_for):
            return simulate_with_folds(settings, download)
    except Interrupted as stop:
        message, advice, _ = str(stop).partition(" To continue")
        if not advice:
            raise
        # The advice is a command, and no command can pass the frames again.
        raise Interrupted(
            f"{message} To continue, call train with the same data and out, and resume=True."
        ) from None


def _add_folds(metrics: Metrics, settings: Settings, folds: int, folder: RunFolder) -> None:
    """Cross-validate the federation and, if it has several data sets, each of them alone."""
    from absa_fl.simulation.trials import Trials  # It imports torch, which no refusal waits for.

    if isinstance(settings.mode, SplitSettings):
        settings = replace(settings, mode=replace(settings.mode, compare_alone=False))
    settings = settings.updated(engine="embedded")  # Every engine learns the same.
    if settings.public_start:  # New runs get the base, whichever public start this one had.
        settings = settings.updated(from_base="yes")
    titles = {data.name: f"Training {data.name} alone" for data in datasets_of(settings).datasets}
    candidates = {_FEDERATION: settings}
    if len(titles) > 1:
        candidates |= {title: _settings_alone(settings, name) for name, title in titles.items()}
    events.info("")
    trials = Trials(folder.trials)
    scored = trials.cross_validate(candidates, folds)
    federated = scored[_FEDERATION]
    for name, title in titles.items():
        result = CrossValidation(
            folds=folds, test=federated.scores(name), alone=None, comparison=None
        )
        if alone := scored.get(title):
            paired = Paired.of(alone.only(), federated.outcomes[name])
            result.alone, result.comparison = alone.scores(), compare(paired, metrics.polarities)
        metrics.datasets[name].folds = result
    write_results(folder, metrics)
    trials.remove()


def _settings_alone(settings: Settings, dataset: str) -> Settings:
    """Return the settings of a site by itself, which needs no secure sum and no label noise."""
    values = FlatSettings.of(settings).model_dump()
    if isinstance(settings.mode, SecureSettings):
        named_epochs = {"epochs"} if not settings.schedule.min_steps else set()
        values = {name: values[name] for name in _OF_BOTH_MODES | named_epochs}
    values["data"] = [path for path in settings.datasets.data if dataset_name(path) == dataset]
    values["reading"] = {name: how for name, how in values["reading"].items() if name == dataset}
    values |= {"nodes": 1, "partition": None, "label_epsilon": None, "resume": False}
    return resolve_settings(values).for_training_alone()


def _paths(sites: Iterable[Path | FrameSite], out: Path) -> list[Path]:
    return [site.folder(out) if isinstance(site, FrameSite) else site for site in sites]
