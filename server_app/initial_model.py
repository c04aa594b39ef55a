"""The model before training: its device, its precision, its encoder and its topics."""

import torch
from transformers import PreTrainedConfig

from absa_fl.config.memory_class import class_of
from absa_fl.config.settings import Settings
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import hub_revision, load_config, load_encoder
from absa_fl.model.hardware import (
    choose_device,
    choose_precision,
    hardware_name,
    own_weights,
    place,
)
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.topics import topics_for
from absa_fl.terminal import console
from absa_fl.training.self_check import CheckedDevice, checked_device
from topic_model.topics import Topics


def training_device(settings: Settings) -> CheckedDevice:
    """Return the device on which this machine trains, once it has passed its self-check."""
    nodes_train = settings.secure and settings.deployed
    if nodes_train or choose_device(settings.device).type == "cpu":
        return CheckedDevice(torch.device("cpu"), graphs=True)
    config = load_config(settings.encoder, settings.encoder_revision)
    graphs = not (settings.secure or settings.window == 1 or settings.memory_class)
    precision = "auto" if settings.precision_chosen_on else settings.precision
    return checked_device(settings.device, config, precision, graphs)


def build_model(settings: Settings, folder: RunFolder) -> tuple[ModelBundle, Settings]:
    """Return the model on its device, and the settings with the precision and revision fixed."""
    device, memory_class = training_device(settings).device, class_of(settings.memory_class)
    if settings.start_from:
        bundle = ModelBundle.load(settings.start_from, memory_class, settings.dropout)
    else:
        # The encoder comes first: a mistyped name should not wait for the topic model.
        revision = settings.encoder_revision or hub_revision(settings.encoder)
        settings = settings.model_copy(update={"encoder_revision": revision})
        encoder, tokenizer = load_encoder(settings.encoder, settings.dropout, revision)
        topics = _topics(settings, folder)
        bundle = ModelBundle.start(encoder, tokenizer, topics, settings, memory_class)
    own_weights(bundle.classifier.encoder)
    if not (settings.secure and settings.deployed):  # There each node chooses for itself.
        settings = _with_precision(settings, device, bundle.classifier.encoder.config)
    if settings.precision != "auto":
        where = torch.device("cpu") if settings.secure else device  # Secure nodes do the work.
        place(bundle.classifier, where, settings.precision)
    return bundle, settings


def _topics(settings: Settings, folder: RunFolder) -> Topics | None:
    if settings.resume and settings.memory != "off" and folder.should_hold(folder.topics):
        return Topics.load(folder.topics)
    return topics_for(settings)


def _with_precision(settings: Settings, device: torch.device, config: PreTrainedConfig) -> Settings:
    """`auto` chooses once for each kind of hardware, so that a resumed run repeats to the bit."""
    hardware = hardware_name(device)
    if settings.precision == "auto" or settings.precision_chosen_on not in (None, hardware):
        precision = choose_precision(device, config)
        if settings.precision not in ("auto", precision):
            console.say(f"The run began on other hardware. Here it goes on in {precision}.")
        return settings.model_copy(update={"precision": precision, "precision_chosen_on": hardware})
    named_bf16 = (
        settings.resume and settings.precision == "bf16" and not settings.precision_chosen_on
    )
    if named_bf16 and choose_precision(device, config) != "bf16":
        console.warn("bf16 is slow on this hardware. The run can resume with --precision fp32.")
    return settings
