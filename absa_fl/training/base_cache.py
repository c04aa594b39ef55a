"""The cached base models: where each lies, and how a run gets the one that it starts from."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from absa_fl._version import __version__
from absa_fl.config.datasets import datasets_of
from absa_fl.config.flat import FlatSettings
from absa_fl.config.model_names import bases_folder
from absa_fl.config.resolve import FREE_ON_RESUME, resolve_settings, to_run_config
from absa_fl.config.settings import BaseData, Settings
from absa_fl.core import events, interrupt
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import sha256_of
from absa_fl.data.base_data import has_public_sets, public_files
from absa_fl.data.datasets import DataSet
from absa_fl.data.pinned import fetch
from absa_fl.runs.folder import RunFolder

_FROM_THE_RUN = {"preset", "encoder", "encoder_revision", "max_steps", "device"}
_TRAINS_ON = {"corpus": "the bundled corpus", "public": "the bundled corpus and the public sets"}


def base_for(settings: Settings) -> Settings:
    """Return the settings of the cached base that a run starts from, once that is trained."""
    data = settings.model.start_data or available_data()
    shared = FlatSettings.of(settings).model_dump(include=_FROM_THE_RUN, exclude_none=True)
    base = cached_settings(shared | {"base_data": data})
    if not is_trained(RunFolder(base.output.out)):
        events.info(
            f"Training the base model on {_TRAINS_ON[data]}, once. --start-from none does without."
        )
        with events.stage("Base model"):
            _train_in_another_process(base)
    return base


def download_public_sets() -> None:
    fetch(public_files(), data_folder(), download_host())


def available_data() -> BaseData:
    """Return the most that a base can learn from on this machine."""
    return "public" if has_public_sets(data_folder()) else "corpus"


def cached_settings(given: Mapping[str, Any]) -> Settings:
    """Return the settings of a base's run, with its place in the cache as `out`.

    That place is named after a digest of the encoder, the data and the recipe.
    """
    settings = resolve_settings(given)
    settings = settings.updated(encoder_revision=_revision(settings))
    ignored = FREE_ON_RESUME | {"encoder", "encoder_revision", "shared_noise"}
    decisive = [
        __version__,
        _encoder_identity(settings),
        FlatSettings.of(settings).model_dump(mode="json", exclude=ignored),
        [*map(_dataset_identity, datasets_of(settings).datasets)],
    ]
    key = hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
    return settings.updated(out=bases_folder() / key)


def is_trained(folder: RunFolder) -> bool:
    """Return whether a cached run has finished, and its model is whole."""
    with suppress(AbsaError):
        folder.check_model()
        return folder.metrics.exists()
    return False


def _train_in_another_process(base: Settings) -> None:
    """Flower keeps the present run in globals, so a run cannot train another in its own process."""
    command = [sys.executable, "-P", "-m", "absa_fl.base", str(to_run_config(base)["resolved"])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as faults,
        # In a session of its own, it gets only the one signal that lets it save its work.
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=faults, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                done, total = map(int, line.split())
                events.emit(events.Progress(done, total))
                interrupt.check()
        except BaseException:
            process.terminate()
            process.communicate()
            raise
        if process.wait():
            faults.seek(0)
            cause = [f"Its process ended with status {process.returncode}.", *faults][-1].strip()
            raise AbsaError(f"The base model could not be trained. {cause}")


def _revision(settings: Settings) -> str | None:
    """Return the encoder's commit on the hub. The hub is asked only if its cache has none."""
    name, revision = settings.model.encoder, settings.model.encoder_revision
    if revision or Path(name).is_dir():
        return revision
    with suppress(ValueError):  # No model on the hub can have this name.
        if isinstance(file := try_to_load_from_cache(name, "config.json"), str):
            return Path(file).parent.name

    from absa_fl.model.encoder import hub_revision  # It imports torch.

    return hub_revision(name)


def _dataset_identity(dataset: DataSet) -> object:
    """Identify a data set by its files' content and by how it is read, wherever it lies."""
    return (
        dataset.digests(),
        sorted(dataset.left_out),
        repr(replace(dataset, files={}, left_out=frozenset())),
    )


def _encoder_identity(settings: Settings) -> object:
    """Identify an encoder of the hub by its commit, and any other by its files."""
    folder = Path(settings.model.encoder)
    if not folder.is_dir():
        return settings.model.encoder_revision or settings.model.encoder
    if folder.parent.name == "snapshots":  # The hub's cache names it after the commit.
        return folder.name
    return [sha256_of(file) for file in sorted(folder.rglob("*")) if file.is_file()]
