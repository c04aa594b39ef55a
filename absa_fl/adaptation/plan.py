"""The settings with which an owner trains alone, and fine-tunes the shared model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absa_fl.adaptation.start import start_of
from absa_fl.config.datasets import datasets_of
from absa_fl.config.manifest import (
    MANIFEST,
    TOPICS,
    BaseEncoder,
    Manifest,
    model_folder,
    training_runs,
)
from absa_fl.config.presets import ADAPTING_EPOCHS, ADAPTING_RATE_SHARE
from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.config.settings import OptimizerSettings, ScheduleSettings, Settings
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import key_of
from absa_fl.data.datasets import read_splits
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.encoder import load_encoder, local_encoder
from absa_fl.runs.folder import RunFolder
from absa_fl.training.base_cache import available_data, download_public_sets

_TRAINING_KEYS = {
    *ScheduleSettings.model_fields,
    *OptimizerSettings.model_fields,
    *("dropout", "precision", "dev_share", "rank", "frozen_layers"),
}
# Fewer choose the threshold and the epoch by luck, and a poor baseline would flatter joining.
_FEWEST_DEV_TEXTS = 100
_WITHOUT_PUBLIC_DATA = (
    "the shared model has also learnt from public reviews, which this machine lacks, and their "
    "gain is not that of joining. Add --download, or give the base model with --encoder."
)
_AFTER_BENCHMARKS = (
    "the shared model began as a model of the benchmarks, whose gain is not that of joining. Give "
    "that model with --encoder."
)


@dataclass(frozen=True)
class Plan:
    """The settings of the two models that are compared with the shared one."""

    adapted: Settings
    alone: Settings | None  # It is None if this machine lacks what the shared model began with.
    base_encoder: BaseEncoder | None
    why_not_alone: str = ""
    # If the shared model began with the bundled sample, training alone goes on from this run.
    on_the_sample: Settings | None = None
    common: Mapping[str, Any] = field(default_factory=dict)  # The values that both trainings have.

    @property
    def has_trained_start(self) -> bool:
        """Whether training alone begins with a model that has learnt the task from other data."""
        alone = self.alone
        return bool(alone and (alone.public_start or alone.model.start_from or self.on_the_sample))

    def alone_from(self, model: Path) -> Settings:
        """Return the settings that train alone, starting from the model of `on_the_sample`."""
        return _alone_settings({**self.common, "start_from": model})


def plan(
    model: Path,
    values: Mapping[str, Any],
    config: Path | None = None,
    encoder: str | None = None,
    download: bool = False,
) -> Plan:
    """Plan both trainings. The `values` are settings that name the data, and how it is read.

    Training alone starts where the shared model did, since the gain of public data would otherwise
    pass for that of joining. If this machine lacks that start, it is trained again from its data.
    """
    folder = model_folder(model)
    manifest = Manifest.read(folder)
    # The rule of the shared model's own run finds the rows that it has not been trained on.
    common = {**_training_settings(config), **values, "nodes": 1, "hold_out": manifest.hold_out}
    adapted = fine_tuning_settings(folder, common)

    if earlier := start_of(folder, encoder):
        alone = _alone_settings(common | {"start_from": earlier, "preset": manifest.preset})
        return Plan(adapted, alone, manifest.base_encoder)
    base, place = _find_encoder(folder, manifest, encoder, download)
    if not place:
        return Plan(adapted, None, base, _without_encoder(base))
    start = manifest.architecture() | {"encoder": str(place), "from_base": "no"}
    if TOPICS in manifest.sha256:
        start["topics"] = folder / TOPICS

    runs = [run for run in training_runs(manifest.lineage) if run]
    if encoder and (model_folder(place) / MANIFEST).is_file():
        runs = []  # The user has named the model that the federation began with.
    private_starts = {run.privacy.start for run in runs if run.privacy}
    if any(run.benchmarks for run in runs[:-1]):
        return Plan(adapted, None, base, _AFTER_BENCHMARKS)
    # The public starts of release 0.2 are nearest to the base with the public sets.
    if "public" in private_starts or any(run.public_start or run.base_data[1:] for run in runs):
        if download:
            download_public_sets()
        if available_data() != "public":
            return Plan(adapted, None, base, _WITHOUT_PUBLIC_DATA)
        start |= {"from_base": "yes", "start_data": "public"}
    elif any(run.base_data for run in runs):
        start |= {"from_base": "yes", "start_data": "corpus"}
    alone = _alone_settings(start | common)
    if "sample" in private_starts or any(run.sample for run in runs[:-1]):
        return Plan(
            adapted, alone, base, on_the_sample=_on_the_sample(start, common), common=common
        )
    return Plan(adapted, alone, base)


def fine_tuning_settings(model: Path, values: Mapping[str, Any]) -> Settings:
    """Return the settings that fine-tune `model`: few epochs, at a part of its preset's rate."""
    usual = resolve_settings({**values, "start_from": model})
    rate = usual.optimizer.learning_rate * ADAPTING_RATE_SHARE
    gentle = {"start_from": model, "epochs": ADAPTING_EPOCHS, "learning_rate": rate}
    return resolve_settings(gentle | dict(values))


def _alone_settings(values: Mapping[str, Any]) -> Settings:
    """Return the settings that train alone. A small finder holds out no dev data."""
    settings = resolve_settings(values).for_training_alone()
    if not settings.model.find_aspects or "dev_share" in values:
        return settings
    (dataset,) = datasets_of(settings).datasets
    is_small = len(read_splits(dataset)["dev"]) < _FEWEST_DEV_TEXTS
    return settings.updated(dev_share=0.0) if is_small else settings


def _on_the_sample(start: dict[str, Any], common: Mapping[str, Any]) -> Settings:
    """Return the settings that train on the bundled sample. The user's reading flags stay out."""
    sample = sorted((SAMPLE / "spans").glob("*/"))
    keys = common.keys() & {*_TRAINING_KEYS, "device", "memory_class"}
    training = {key: common[key] for key in keys}
    return resolve_settings(start | training | {"data": sample, "nodes": 1})


def _find_encoder(
    folder: Path, manifest: Manifest, encoder: str | None, download: bool
) -> tuple[BaseEncoder | None, Path | None]:
    """Return the pretrained encoder if it is known, and its folder if this machine has it."""
    base = BaseEncoder(name=encoder, revision=None) if encoder else _base_of(folder, manifest)
    if not base:
        return None, None
    place = local_encoder(str(Path(base.name).expanduser()), base.revision)
    if download and not (place or base.is_folder):
        load_encoder(base.name, revision=base.revision)
        place = local_encoder(base.name, base.revision)
    if encoder and not place:
        raise AbsaError(
            f"The encoder {encoder} is no folder, and has not been downloaded. Correct the path, "
            "or add --download."
        )
    if encoder and place and Path(encoder).expanduser().is_dir():
        base = BaseEncoder(name=str(place.resolve()), revision=None)
    return base, place


def _without_encoder(base: BaseEncoder | None) -> str:
    remedy = "Get a copy of its folder from the coordinator, and give it with --encoder."
    if base and not base.is_folder:
        remedy = f"`absa-fl adapt --download` fetches {base.name}, and --encoder names a copy."
    return f"this machine lacks the pretrained encoder. {remedy}"


def _training_settings(config: Path | None) -> dict[str, Any]:
    values = read_settings(config) if config else {}
    if other := sorted(values.keys() - _TRAINING_KEYS):
        raise AbsaError(
            f"{config}: `adapt` has no use for {key_of(other[0])}. It takes only "
            f"{', '.join(sorted(map(key_of, _TRAINING_KEYS)))}."
        )
    return values


def _base_of(folder: Path, manifest: Manifest) -> BaseEncoder | None:
    """Return the encoder that the model or its run has recorded.

    It is never guessed. A folder of the same shape may have been trained further, and that gain
    would pass for the gain of joining.
    """
    if manifest.base_encoder:
        return manifest.base_encoder
    if (run := RunFolder(folder.parent)).model == folder and run.settings.is_file():
        stored = read_settings(run.settings)
        if "encoder" in stored and not stored.get("start_from"):
            return BaseEncoder(name=stored["encoder"], revision=stored.get("encoder_revision"))
    return None
