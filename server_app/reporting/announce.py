"""The events and warnings with which a run begins."""

from absa_fl.config.settings import Settings
from absa_fl.model.backends.packed import can_pack
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.events import ModelReady, RunStarted, TrainingStarted
from absa_fl.runs.topics import SAMPLE_TEXT
from absa_fl.runtime import events
from absa_fl.runtime.environment import data_folder
from server_app.federation import Federation
from server_app.loop import Training
from server_app.mode import Mode
from server_app.reporting.disclosure import server_sees
from server_app.reporting.results import describe_topics, sample_notice


def nodes(mode: Mode, federation: Federation) -> None:
    """Announce the nodes that have joined, and what the server will see of their data."""
    seen, manager = server_sees(mode, federation.nodes), federation.manager
    events.emit(
        RunStarted(mode.settings, federation.nodes, federation.skipped, manager.min_nodes, seen)
    )
    if federation.source == "sample":
        events.warn(f"There are no benchmarks in {data_folder()}. {sample_notice(mode.settings)}")


def model(settings: Settings, bundle: ModelBundle, training: Training) -> None:
    """Announce the model, and warn of topics that are unlikely to help it."""
    classifier, topics = bundle.classifier, describe_topics(bundle, training.federation)
    parameters = sum(weight.numel() for weight in classifier.parameters())
    packed = can_pack(classifier.encoder.config)
    events.emit(
        ModelReady(settings, bundle.memory_class, parameters, training.device, packed, topics)
    )
    if topics is None:
        return
    if topics.origin == SAMPLE_TEXT and training.federation.source != "sample":
        events.warn(
            "These topics come from a few invented sentences. Add --download for the topic "
            "corpus, or make your own with `absa-fl topics train` and pass them with --topics."
        )
    elif topics.example_coverage is not None and topics.example_coverage < 0.5:
        events.warn(
            "Most examples have no topic word, so the memory can add little. "
            "Run `absa-fl topics train` on text like the nodes', and pass it with --topics."
        )


def first_step(settings: Settings, training: Training) -> None:
    """Announce where the run's own training begins, or goes on."""
    federation, model = training.federation, training.state.model
    steps = model.step, model.total_steps, training.schedule.epochs
    events.emit(TrainingStarted(settings, federation.source, federation.datasets, *steps))
