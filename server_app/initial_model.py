"""The model before training: its encoder or base, its topics, its device and its precision."""

from typing import NamedTuple, cast

import torch
from transformers import PreTrainedConfig

from absa_fl.config.own_code import load_memory_class
from absa_fl.config.settings import Settings, SplitPrecision, SplitSettings
from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.model.adapters import Adapters, freeze_lower_layers, freeze_word_tables
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import hub_revision, load_config, load_encoder, load_tokenizer
from absa_fl.model.hardware import (
    choose_adapter_precision,
    choose_device,
    choose_precision,
    copy_weights_into_memory,
    hardware_name,
    place,
)
from absa_fl.runs.folder import RunFolder
from absa_fl.tasks.base import POLARITY, Task
from absa_fl.tasks.readability import languages_of
from absa_fl.training.base_cache import base_for
from absa_fl.training.self_check import CheckedDevice, checked_device
from absa_fl.training.topics import topics_for
from topic_model.topics import Topics


class InitialModel(NamedTuple):
    bundle: ModelBundle
    settings: Settings  # With what was decided on the way, such as the encoder's revision.
    adapters: Adapters | None = None  # Split mode's, which are merged once they are trained.


def training_device(settings: Settings, graphs: bool) -> CheckedDevice:
    """Return the device of these settings, once it has passed its self-check."""
    hardware = settings.hardware
    if choose_device(hardware.device).type == "cpu":
        return CheckedDevice(torch.device("cpu"), graphs)
    config = load_config(settings.model.encoder, settings.model.encoder_revision)
    precision = "auto" if hardware.precision_chosen_on else hardware.precision
    if precision == "int8":
        raise AbsaError("int8 is for a CPU. Use --precision auto, or --device cpu.")
    return checked_device(hardware.device, config, precision, graphs)


def encoder_languages(settings: Settings) -> list[str]:
    """Return the languages that the run's encoder reads, or none if it reads any."""
    tokenizer = load_tokenizer(settings.model.encoder, settings.model.encoder_revision)
    return languages_of(tokenizer.backend_tokenizer)


def load_model(settings: Settings, folder: RunFolder, task: Task) -> InitialModel:
    """Load the weights that the run starts from, on the CPU."""
    model = settings.model
    memory_class = load_memory_class(model.memory_class)  # A mistyped name should wait for nothing.
    if model.start_from:
        torch.manual_seed(settings.seed)  # For any heads that the earlier model lacks.
        bundle = ModelBundle.load(model.start_from, memory_class, model.dropout, task, trains=True)
    else:
        settings = _with_base_recorded(settings, folder)
        revision = model.encoder_revision or hub_revision(model.encoder)
        settings = settings.updated(encoder_revision=revision)
        pretrained = load_encoder(model.encoder, model.dropout, revision)
        if settings.output.resume and model.memory != "off" and folder.should_hold(folder.topics):
            topics: Topics | None = Topics.load(folder.topics)
        else:
            topics = topics_for(model, settings.seed)  # It may have to train them, so it is last.
        bundle = ModelBundle.start(pretrained, topics, model, settings.seed, task, memory_class)
        if model.from_base == "yes":
            bundle = start_from_base(bundle, settings)
    copy_weights_into_memory(bundle.classifier.encoder)
    return InitialModel(bundle, settings)


def start_from_base(bundle: ModelBundle, settings: Settings) -> ModelBundle:
    """Load the base's weights into a new model.

    A resumed run takes them from its own folder, since the cache may have changed.
    """
    folder = RunFolder(settings.output.out)
    if not _has_begun(settings, folder):
        return bundle.with_weights_of(RunFolder(base_for(settings).output.out).model)
    if not folder.start_model.is_dir():
        raise AbsaError(
            f"The run began from the base model in {folder.start_model}, which is gone. Restore it "
            "from a copy, or start again with --overwrite."
        )
    return bundle.with_weights_of(folder.start_model)


def build_model(
    settings: Settings, folder: RunFolder, device: torch.device, task: Task = POLARITY
) -> InitialModel:
    """Load the model, choose its precision, and move it to the device that will train it."""
    bundle, settings, _ = load_model(settings, folder, task)
    model, mode, adapters = bundle.classifier, settings.mode, None
    if isinstance(mode, SplitSettings):
        freeze_lower_layers(model.encoder, mode.frozen_layers)
        if not settings.trains_word_tables:
            freeze_word_tables(model, bundle.limits().words)
        if mode.rank:
            adapters = Adapters(model, mode.rank, mode.frozen_layers)
    settings = with_precision(settings, device, model.encoder.config)
    place(model, device, cast(SplitPrecision, settings.hardware.precision))
    return InitialModel(bundle, settings, adapters)


def with_precision(settings: Settings, device: torch.device, config: PreTrainedConfig) -> Settings:
    """Replace `auto` by a precision, once for each kind of hardware, so that resuming is exact."""
    name, hardware = hardware_name(device), settings.hardware
    if hardware.precision == "auto" or hardware.precision_chosen_on not in (None, name):
        adapts = isinstance(settings.mode, SplitSettings) and settings.mode.rank
        precision = (choose_adapter_precision if adapts else choose_precision)(device, config)
        if hardware.precision not in ("auto", precision):
            events.info(f"The run began on other hardware. Here it goes on in {precision}.")
        return settings.updated(precision=precision, precision_chosen_on=name)
    named_bf16 = hardware.precision == "bf16" and not hardware.precision_chosen_on
    if settings.output.resume and named_bf16 and choose_precision(device, config) != "bf16":
        events.warn("bf16 is slow on this hardware. The run can resume with --precision fp32.")
    return settings


def _has_begun(settings: Settings, folder: RunFolder) -> bool:
    return settings.output.resume and folder.should_hold(folder.start_model)


def _with_base_recorded(settings: Settings, folder: RunFolder) -> Settings:
    """Note which base a new run starts from, so that its settings.toml repeats it."""
    if settings.model.from_base != "yes" or _has_begun(settings, folder):
        return settings
    base = base_for(settings)
    return settings.updated(
        start_data=base.datasets.base_data, encoder_revision=base.model.encoder_revision
    )
