"""Trials, for `simulate --folds`, `adapt` and the small-sites benchmark.

A trial is a simulated run of which only the outcomes on the test texts are wanted. Its files are
named after a digest of all that decides its result. So the same command again goes on where it
stopped, and no stale result is used after a change of the data or of a setting.
"""

import gc
import hashlib
import json
import shutil
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock

from absa_fl.config.datasets import datasets_of
from absa_fl.config.flat import FlatSettings
from absa_fl.config.manifest import MANIFEST, model_folder
from absa_fl.config.own_code import load_memory_class, source_file
from absa_fl.config.resolve import FREE_ON_RESUME, resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.errors import Interrupted
from absa_fl.core.events import Progress, StageEnded, StageStarted
from absa_fl.core.files import sha256_of
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.conventions import Conventions
from absa_fl.data.datasets import DataSet, read_splits
from absa_fl.data.document import Document
from absa_fl.inference.outcomes import outcomes_of
from absa_fl.inference.predictor import Predictor
from absa_fl.runs.events import StepFinished
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.run import simulate
from absa_fl.tasks.comparison import Scored
from client_app.config import NodeOptions
from client_app.protection import protection, with_safe_categories

_PATHS = {"data", "start_from", "topics", "redact_terms"}  # These count by their content.


def _migrate(stored: dict[str, Any], version: int) -> None:
    if version < 2:  # An outcome had no counts of complaints, categories and quads.
        stored["missing_counts"] = 9


_FORMAT = TensorFormat("trial", 2, "Remove it, and the trial is repeated.", _migrate)


class Tested(NamedTuple):
    """A model's outcomes on a test set, and the results of the run that trained it, if any did."""

    scored: Scored
    metrics: Metrics | None


class Trials:
    """The trials in one `folder`, which holds nothing else."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def cross_validate(
        self, candidates: Mapping[str, Settings], folds: int | None, keep_models: bool = False
    ) -> dict[str, Scored]:
        """Train what is missing, and return each candidate's outcomes.

        Args:
            candidates: The settings to compare, each under the title that announces its training.
            folds: With so many folds, every row is scored by a model that did not train on it.
                With None, there is one trial for each candidate, scored on the test split.
            keep_models: Keep the trained models, for `model` to return.
        """
        results = {}
        for title, settings in candidates.items():
            by_fold = []
            for number, fold in enumerate(settings.in_folds(folds), start=1):
                announced = f"{title}, fold {number} of {folds}" if folds else title
                by_fold.append(self._trial(announced, fold, keep_models))
            results[title] = Scored.join(by_fold)
        return results

    def model(self, title: str, settings: Settings) -> Path:
        """Train unless that has been done, and return the model's folder."""
        if kept := self.kept_model(settings):
            return kept
        folder = RunFolder(self._run_folder(settings))
        events.info(title)
        if folder.settings.exists():
            device = settings.hardware.device
            settings = resolve_settings({"out": folder.path, "resume": True, "device": device})
        else:
            settings = settings.updated(out=folder.path, resume=False, overwrite=False, track="off")
        try:
            with events.muted(StageStarted, Progress, StepFinished, StageEnded):
                simulate(settings, download=False)
        except Interrupted:
            raise Interrupted("Stopped. The same command again goes on from here.") from None
        folder.checkpoint.unlink(missing_ok=True)
        gc.collect()  # That frees the model and its optimiser.
        return folder.model

    def test(
        self, title: str, model: Settings | Path, test: Settings, keep_model: bool = False
    ) -> None:
        """Score a model on the test rows of other data than its own, unless that has been done.

        Args:
            title: It announces the work.
            model: The settings that train the model, or the folder of a finished one.
            test: The settings of a run that has those test rows.
            keep_model: Keep a model that was trained here, for `model` to return.
        """
        file = self._test_file(model, test)
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_suffix(".lock")):  # Another process may be at the same trial.
            if file.exists():
                return
            if isinstance(model, Path):
                events.info(title)
                _store(file, title, model, test)
                return
            trained, run = self.model(title, model), RunFolder(self._run_folder(model))
            Metrics.read(run.metrics).write(file.with_suffix(".json"))
            _store(file, title, trained, test)
            if not keep_model:
                shutil.rmtree(run.path)

    def tested(self, model: Settings | Path, test: Settings) -> Tested | None:
        """Return what `test` has stored, or None if it has not finished."""
        if not (file := self._test_file(model, test)).exists():
            return None
        metrics = None if isinstance(model, Path) else Metrics.read(file.with_suffix(".json"))
        return Tested(_read(file), metrics)

    def kept_model(self, settings: Settings) -> Path | None:
        """Return the model's folder if it has been trained and kept."""
        folder = RunFolder(self._run_folder(settings))
        return folder.model if folder.metrics.exists() else None

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _trial(self, title: str, settings: Settings, keep_model: bool) -> Scored:
        """Return one run's outcomes on its test split, which are stored once they are known."""
        run = self._run_folder(settings)
        file = run.with_suffix(".safetensors")
        if not file.exists():
            _store(file, title, self.model(title, settings), settings)
        if not keep_model:
            shutil.rmtree(run, ignore_errors=True)
        return _read(file)

    def _test_file(self, model: Settings | Path, test: Settings) -> Path:
        if isinstance(model, Path):
            name = sha256_of(model / MANIFEST)[:16]
        else:
            name = self._run_folder(model).name
        return self.folder / f"{name}-on-{self._run_folder(test).name}.safetensors"

    def _run_folder(self, settings: Settings) -> Path:
        flat, model = FlatSettings.of(settings), settings.model
        own_code = map(source_file, (flat.memory_class, flat.aggregation))
        files = [model.topics, flat.redact_terms, *own_code]
        ignored = (FREE_ON_RESUME - {"folds"}) | _PATHS
        datasets = datasets_of(settings).datasets
        if model.start_from:
            files.append(model_folder(model.start_from) / MANIFEST)
            ignored |= {"encoder"}
        decisive = [
            flat.model_dump(mode="json", exclude=ignored, exclude_defaults=True),
            [(dataset.name, dataset.digests()) for dataset in datasets],
            [sha256_of(file) for file in files if file],
            *(category.model_dump() for dataset in datasets for category in dataset.categories),
        ]
        name = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
        return self.folder.absolute() / name


def load_to_score(model: Path, settings: Settings) -> Predictor:
    """Load a model in fp32, so that models that were trained differently are scored alike."""
    memory_class = load_memory_class(settings.model.memory_class)
    return Predictor.load(model, settings.hardware.device, "fp32", memory_class)


def score(predictor: Predictor, settings: Settings) -> Scored:
    """Score a model on the test rows of a run with these settings."""
    outcomes = {
        dataset.name: outcomes_of(predictor, *read_to_score(dataset, settings))
        for dataset in datasets_of(settings).datasets
    }
    extraction = predictor.model.extraction
    return Scored(outcomes, extraction.threshold if extraction else None)


def read_to_score(dataset: DataSet, settings: Settings) -> tuple[list[Document], Conventions]:
    """Return a data set's test rows, and how all of its rows are labelled.

    The text is redacted as in the run, since that decides its split. The labels are the true ones.
    """
    redaction = settings.protection.model_copy(update={"label_epsilon": None})
    options = NodeOptions(mode="split", **vars(redaction))
    splits = read_splits(dataset, protection(options, bytes))
    if not dataset.whole_texts:
        return splits["test"], Conventions()
    described = with_safe_categories(dataset, options).categories
    return splits["test"], Conventions.of(chain(*splits.values()), described)


def _store(file: Path, title: str, model: Path, settings: Settings) -> None:
    """Score a model on the test rows of a run with these settings, and write the outcomes."""
    result = score(load_to_score(model, settings), settings)
    fields = {"title": title, "datasets": [*result.outcomes], "threshold": result.threshold}
    arrays = {str(index): rows for index, rows in enumerate(result.outcomes.values())}
    _FORMAT.write(file, fields, arrays)


def _read(file: Path) -> Scored:
    stored = _FORMAT.read(file)
    padding = (0, 0), (0, stored.fields.get("missing_counts", 0))
    outcomes = {
        name: np.pad(stored.arrays[str(index)], padding)
        for index, name in enumerate(stored.fields["datasets"])
    }
    return Scored(outcomes, stored.fields["threshold"])
