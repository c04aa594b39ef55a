"""One run, from the nodes' joining to the results. It is the same in both modes."""

import os
from dataclasses import replace
from functools import cache, partial

from absa_fl.config.manifest import CARD, lineage_of_encoder
from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.environment import data_folder, tune_allocator
from absa_fl.core.errors import AbsaError
from absa_fl.model.backends.base import out_of_memory_advice
from absa_fl.model.backends.packed import can_pack
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.card import card, lineage_after, write_card
from absa_fl.runs.events import ModelReady, RunFinished, RunStarted, TrainingEnded, TrainingStarted
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import SAMPLE_TEXT, Metrics
from absa_fl.runs.report import write_results
from absa_fl.runs.trackers import forget_tracked_run
from absa_fl.runs.tracking import tracking
from server_app import results
from server_app.federation import Federation
from server_app.initial_model import encoder_languages
from server_app.loop import Mode, Training
from server_app.notices import hold_out_warnings, sample_notice, server_sees, tokenizer_warnings

_LESS_MEMORY = (
    "Start again with --overwrite and a lower --batch-size, a lower max-length in the config, or "
    "a smaller encoder such as that of --preset quick. If other programs had filled the device, "
    "close them and add --resume."
)
_STOPPED_IN_FORMER_START = (
    "This run stopped in the public start of an earlier release, which the base model has "
    "replaced. It had not yet learnt from the nodes, so start it again with --overwrite."
)


def run(mode: Mode, federation: Federation) -> None:
    """Train and report a run, or whatever a resumed one has left to do."""
    output = mode.settings.output
    folder = RunFolder(output.out)
    tune_allocator()
    if not (output.resume and folder.metrics.exists()):
        mode.check_device()  # A device that fails its check leaves no folder behind.
    with (
        tracking(mode.settings),
        folder.locked(),
        folder.private_as_inputs(mode.settings),
        out_of_memory_advice(_LESS_MEMORY),
    ):
        folder.check_free(mode.settings)
        if not (output.resume and folder.metrics.exists()):
            _train(mode, federation, folder)
        else:
            metrics = Metrics.read(folder.metrics)
            folder.check_model()
            if not os.path.lexists(folder.model / CARD):
                write_card(folder.model, metrics)
            if mode.baselines_left(metrics):
                _register_nodes(mode, federation, folder)
                folder.write_settings(mode.settings)
            else:
                events.info(f"The run in {folder.path} has already finished.")
                write_results(folder, metrics)  # That brings back a report that was removed.
        mode.train_baselines(federation, folder)
        events.emit(RunFinished(Metrics.read(folder.metrics), folder))
        federation.manager.finish(folder, mode.settings, mode.final_weights())


def _train(mode: Mode, federation: Federation, folder: RunFolder) -> None:
    """Build the model, train it, score it, and write the model folder and the results."""
    # A message that would be too large should show before any node is waited for. But a base may
    # take minutes to train, which is spent only on nodes that are ready.
    needs_base = mode.settings.model.from_base == "yes"
    model_first = federation.manager.remote and mode.may_exceed_a_message and not needs_base
    bundle = mode.build_model(folder) if model_first else None
    _register_nodes(mode, federation, folder)
    # A server learns only from its nodes that a run is private, which can change its start.
    is_private = any(node.privacy for node in federation.nodes.values())
    if is_private and mode.settings.if_private() != mode.settings:
        mode.settings, bundle = mode.settings.if_private(), None
    bundle = bundle or mode.build_model(folder)
    training = mode.start_training(bundle, federation, folder.checkpoint)
    if not (training.has_public_start or mode.settings.public_start):
        _check_marks(bundle, federation)
    mode.settings = settings = mode.settings.updated(nodes=len(federation.nodes))
    _announce_model(settings, bundle, training)
    warnings = tokenizer_warnings(federation) + mode.warnings(federation.nodes)
    for warning in warnings + hold_out_warnings(bundle, settings, federation):
        events.warn(warning)
    interrupt.check()

    if not settings.output.resume:
        # Only now, so that a fault in the set-up costs no earlier run and blocks no next one.
        folder.clear(bundle.topics)
        forget_tracked_run(folder.path)
    elif folder.checkpoint.exists():
        training.resume()
    if settings.model.from_base == "former" and not training.state.model.step:
        raise AbsaError(_STOPPED_IN_FORMER_START)
    folder.write_settings(settings)
    if bundle.base_folder:
        folder.store_start(bundle.base_folder)
    if bundle.topics and not folder.topics.exists():
        bundle.topics.save(folder.topics)
    federation.manager.store_members(folder)

    with training.saving_when_stopped(folder):
        model = training.state.model
        steps = model.step, model.total_steps, training.schedule.epochs
        events.emit(TrainingStarted(settings, federation.source, federation.datasets, *steps))
        training.run()
        events.emit(TrainingEnded())
        calibration = training.calibrate() if federation.count("dev") else None
        test = training.test()
        earlier = results.compare_with_earlier(bundle, settings, training)
        training.finish()
        if calibration:
            bundle = replace(bundle, temperature=calibration.temperature)
        bundle = results.with_provenance(bundle, settings, federation)
        if settings.model.find_aspects:
            bundle = results.with_extraction(bundle, settings, training)
        metrics = results.collect(mode, bundle, training, test, calibration, earlier, warnings)
        before = bundle.lineage or lineage_of_encoder(settings.model.encoder)
        bundle = replace(bundle, lineage=lineage_after(before, metrics))
        described = partial(card, metrics=metrics)
        bundle.save(folder.model, settings.preset, settings.model.memory, described)
        write_results(folder, metrics)


def _register_nodes(mode: Mode, federation: Federation, folder: RunFolder) -> None:
    manager = federation.manager
    # A simulated node checks its language later, with the tokenizer itself.
    languages = cache(partial(encoder_languages, mode.settings)) if manager.remote else list
    federation.register(manager.stored_members(folder, mode.settings.output.resume), languages)
    mode.check_federation(federation)
    _announce_nodes(mode, federation)


def _check_marks(bundle: ModelBundle, federation: Federation) -> None:
    """Refuse to learn what is an aspect if nothing shows what is none."""
    marks = [node.marks for node in federation.nodes.values() if node.marks]
    if marks and not (bundle.extraction or any(node_marks.complete for node_marks in marks)):
        raise AbsaError(
            "Every data set has incomplete marks, so none can show which words are no aspect. Add "
            "one that marks every aspect, or --start-from a model that finds aspects."
        )


def _announce_nodes(mode: Mode, federation: Federation) -> None:
    """Announce the nodes that have joined, and what the server will see of their data."""
    seen, manager = server_sees(mode, federation.nodes), federation.manager
    events.emit(
        RunStarted(mode.settings, federation.nodes, federation.skipped, manager.min_nodes, seen)
    )
    if federation.source == "sample":
        events.warn(f"There are no benchmarks in {data_folder()}. {sample_notice(mode.settings)}")


def _announce_model(settings: Settings, bundle: ModelBundle, training: Training) -> None:
    """Announce the model, and warn of topics that are unlikely to help it."""
    classifier, topics = bundle.classifier, results.describe_topics(bundle, training.federation)
    parameters = sum(weight.numel() for weight in classifier.parameters())
    packed = can_pack(classifier.encoder.config)
    events.emit(
        ModelReady(settings, bundle.memory_class, parameters, training.device, packed, topics)
    )
    if bundle.base_folder:
        data = " with the public sets" * (settings.model.start_data == "public")
        events.info(f"Start    the base model, from the bundled corpus{data}")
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
