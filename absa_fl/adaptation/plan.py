"""The settings with which an owner trains alone, and fine-tunes the shared model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from absa_fl.config.manifest import (
    ENCODER,
    MANIFEST,
    TOPICS,
    BaseEncoder,
    Manifest,
    model_folder,
    runs_of,
)
from absa_fl.config.presets import ADAPTING_EPOCHS, ADAPTING_RATE_SHARE, PRESETS
from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.config.settings import OptimizerSettings, ScheduleSettings, Settings
from absa_fl.core.environment import data_folder, download_host
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import key_of
from absa_fl.data.pinned import SAMPLE, fetch, pinned_files
from absa_fl.data.public import public_files
from absa_fl.model.encoder import load_config, load_encoder, local_encoder
from absa_fl.runs.folder import RunFolder

_TRAINING_KEYS = {
    *ScheduleSettings.model_fields,
    *OptimizerSettings.model_fields,
    *("dropout", "precision", "dev_share", "rank", "frozen_layers"),
}
_ARCHITECTURE = ("model_type", "vocab_size", "hidden_size", "num_hidden_layers")
_WITHOUT_PUBLIC_DATA = (
    "the shared model has also learnt from MAMS and DMASTE, which this machine lacks, and their "
    "gain is not that of joining. Add --download."
)
_AFTER_BENCHMARKS = (
    "the shared model began as a model of the benchmarks, whose gain is not that of joining. Give "
    "that model with --encoder."
)


@dataclass(frozen=True)
class Plan:
    adapted: Settings
    alone: Settings | None  # It is None if this machine lacks what the shared model began with.
    base_encoder: BaseEncoder | None
    why_not_alone: str = ""
    # If the shared model began with the bundled sample, training alone goes on from this run.
    on_the_sample: Settings | None = None
    given: Mapping[str, Any] = field(default_factory=dict)  # For both trainings.

    def alone_from(self, model: Path) -> Settings:
        return resolve_settings({**self.given, "start_from": model}).for_training_alone()


def plan(
    model: Path,
    given: Mapping[str, Any],
    config: Path | None = None,
    encoder: str | None = None,
    download: bool = False,
) -> Plan:
    """Plan both trainings. The settings that are `given` name the data, and how it is read."""
    folder = model_folder(model)
    manifest = Manifest.read(folder)
    common = {**_training_settings(config), **given, "nodes": 1}
    # The rule of the shared model's own run finds the rows that it has not been trained on.
    common["hold_out"] = manifest.hold_out
    adapted = adapting(folder, common)

    base = BaseEncoder(name=encoder, revision=None) if encoder else _base_of(folder, manifest)
    place = base and local_encoder(str(Path(base.name).expanduser()), base.revision)
    if base and download and not (place or base.is_folder):
        load_encoder(base.name, revision=base.revision)
        place = local_encoder(base.name, base.revision)
    if not place and encoder:
        raise AbsaError(
            f"The encoder {encoder} is no folder, and has not been downloaded. Correct the path, "
            "or add --download."
        )
    if not place:
        return Plan(adapted, None, base, _without_encoder(base))
    if encoder and Path(encoder).expanduser().is_dir():
        base = BaseEncoder(name=str(place.resolve()), revision=None)
    own = manifest.architecture() | {"encoder": str(place)}
    own |= {"topics": folder / TOPICS} if TOPICS in manifest.sha256 else {}
    # Training alone gets the same public data, whose gain would otherwise pass for joining's.
    runs = [run for run in runs_of(manifest.lineage) if run]
    starts = {run.privacy.start for run in runs if run.privacy}
    if encoder and (model_folder(place) / MANIFEST).is_file():
        runs, starts = [], set()  # The user has named the model that the federation began with.
    if any(run.benchmarks for run in runs[:-1]):
        return Plan(adapted, None, base, _AFTER_BENCHMARKS)
    if "public" in starts or any(run.public_start for run in runs):
        if download:
            fetch(pinned_files("public_start"), data_folder(), download_host())
        if public_files(data_folder()).source != "public":
            return Plan(adapted, None, base, _WITHOUT_PUBLIC_DATA)
        own["public_start"] = True
    alone = resolve_settings(own | common).for_training_alone()
    if "sample" not in starts and not any(run.sample for run in runs[:-1]):
        return Plan(adapted, alone, base)
    sample = [file.parent for file in public_files(SAMPLE).files]
    training = {
        key: common[key] for key in common.keys() & {*_TRAINING_KEYS, "device", "memory_class"}
    }
    first = resolve_settings(own | training | {"data": sample, "nodes": 1})
    return Plan(adapted, alone, base, on_the_sample=first, given=common)


def adapting(model: Path, given: Mapping[str, Any]) -> Settings:
    """Return the settings that fine-tune `model`: few epochs, at a part of its preset's rate."""
    usual = resolve_settings({**given, "start_from": model})
    rate = usual.optimizer.learning_rate * ADAPTING_RATE_SHARE
    gentle = {"start_from": model, "epochs": ADAPTING_EPOCHS, "learning_rate": rate}
    return resolve_settings(gentle | dict(given))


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
    """Return the encoder that the model or its run has recorded, or the preset's if that fits."""
    if manifest.base_encoder:
        return manifest.base_encoder
    if (run := RunFolder(folder.parent)).model == folder and run.settings.is_file():
        stored = read_settings(run.settings)
        if "encoder" in stored and not stored.get("start_from"):
            return BaseEncoder(name=stored["encoder"], revision=stored.get("encoder_revision"))
    if manifest.preset not in PRESETS:
        return None
    name = PRESETS[manifest.preset]["encoder"]
    if not (place := local_encoder(name)):
        return None
    ours, theirs = load_config(str(folder / ENCODER)), load_config(str(place))
    fits = all(getattr(ours, key, None) == getattr(theirs, key, None) for key in _ARCHITECTURE)
    return BaseEncoder(name=name, revision=None) if fits else None
