"""One run, from meeting the nodes to the scores."""

from collections.abc import Callable
from dataclasses import replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from absa_fl import interrupt, terminal
from absa_fl.allocator import tune_allocator
from absa_fl.model.folder import ModelBundle
from absa_fl.run_folder import RunFolder
from absa_fl.settings import Settings, from_run_config
from server_app import alone, announce, results
from server_app.disclosure import thin_cover_warnings
from server_app.federation import Federation, codec_message
from server_app.handover import hand_over
from server_app.members import load_members, save_members
from server_app.training import SplitTraining, Training, build_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = from_run_config(context.run_config)
    invited = str(context.run_config.get("invited", "")).split()
    folder, federation = RunFolder(settings.out), Federation(grid, settings, invited)
    tune_allocator()
    with folder.locked():
        folder.check_free(settings)
        if not (settings.resume and folder.metrics.exists()):
            settings = _federate(federation, settings, folder)
        elif settings.compare_alone and alone.still_to_train(folder.read_metrics()):
            _meet(federation, settings, folder)
            folder.write_settings(settings)
        else:
            terminal.say(f"The run in {folder.path} has already finished.")
            folder.write_results(folder.read_metrics())  # Brings back a report that was removed.
        if settings.compare_alone:
            alone.train_alone(federation, settings, folder)
        announce.results(folder.read_metrics(), folder)
        if settings.deployed:
            hand_over(federation.attendance, settings, folder)


def _meet(federation: Federation, settings: Settings, folder: RunFolder) -> None:
    federation.meet(load_members(folder.nodes) if settings.deployed and settings.resume else None)
    if settings.compare_alone:
        alone.check_comparable(federation)
    announce.nodes(settings, federation)


def _federate(federation: Federation, settings: Settings, folder: RunFolder) -> Settings:
    # These settings can make a message too large, which should show before any node is waited for.
    model_first = settings.deployed and (settings.secure or settings.topics or settings.start_from)
    if not model_first:
        _meet(federation, settings, folder)
    bundle, settings = build_model(settings, folder)
    start_training = _training_of(bundle, settings, folder)
    if model_first:
        _meet(federation, settings, folder)
    training = start_training(federation)
    settings = settings.model_copy(update={"nodes": len(federation.nodes)})
    topics = results.describe_topics(bundle, federation, training.shards)
    announce.model(settings, bundle, training.device, topics, federation.source)
    warnings = results.tokenizer_warnings(federation, training.shards)
    warnings += thin_cover_warnings(settings.mode, federation.nodes)
    for warning in warnings:
        terminal.warn(warning)

    interrupt.check()
    if not settings.resume:
        # Only now, so that a fault in the set-up costs no earlier run and blocks no next one.
        folder.clear()
        if bundle.topics:
            bundle.topics.save(folder.topics)
        if settings.deployed:
            save_members(federation.attendance.members, folder.nodes)
    elif folder.checkpoint.exists():
        training.resume()
    folder.write_settings(settings)

    with training.saving_when_stopped(folder):
        training.run()
        calibration = training.calibrate() if federation.count("dev") else None
        test = training.test()
        training.finish()
        if calibration:
            bundle = replace(bundle, temperature=calibration["temperature"])
        bundle.save(folder.model, settings)
        metrics = results.collect(settings, federation, training.state, training.device, test)
        metrics["warnings"] += warnings
        folder.write_results(metrics | {"topics": topics, "calibration": calibration})
    return settings


def _training_of(
    bundle: ModelBundle, settings: Settings, folder: RunFolder
) -> Callable[[Federation], Training]:
    """Do all that needs no node, and return the function that does the rest."""
    if not settings.secure:
        codec_message(bundle)
        return lambda federation: SplitTraining(federation, bundle, settings, folder.checkpoint)
    from server_app.averager import Averager  # Split mode does without peft.
    from server_app.secure_training import SecureTraining

    averager = Averager(bundle, settings)
    return lambda federation: SecureTraining(federation, averager, settings, folder.checkpoint)
