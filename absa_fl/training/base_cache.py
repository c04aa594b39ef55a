"""The base model's settings, and the cached run that belongs to them."""

import hashlib
import json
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
from absa_fl.config.resolve import FREE_ON_RESUME, resolve_settings
from absa_fl.config.settings import BaseData, Settings
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import sha256_of
from absa_fl.data.base_data import has_public_sets, public_files
from absa_fl.data.datasets import DataSet
from absa_fl.data.pinned import fetch
from absa_fl.runs.folder import RunFolder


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
    ignored = FREE_ON_RESUME | {"encoder", "encoder_revision"}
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
