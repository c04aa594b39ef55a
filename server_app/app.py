"""One run, from meeting the nodes to the scores."""

from collections.abc import Callable
from dataclasses import replace

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from absa_fl.config.settings import Settings, from_run_config
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.out_of_memory import out_of_memory_advice
from absa_fl.runs.folder import RunFolder
from absa_fl.runtime import interrupt
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.terminal import console
from server_app.federation import Federation, featurizer_message
from server_app.initial_model import build_model, training_device
from server_app.loop import SplitTraining, Training
from server_app.nodes.members import load_members, save_members
from server_app.nodes.model_transfer import distribute_model
from server_app.reporting import announce, results
from server_app.reporting.disclosure import thin_cover_warnings
from server_app.split import local_baseline

_LESS_MEMORY = (
    "Start again with --overwrite and a lower --batch-size, a lower max-length in the config, or "
    "a smaller encoder such as that of --preset quick. If other programs had filled the device, "
    "close them and add --resume."
)

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = from_run_config(context.run_config)
    invited, command = (str(context.run_config.get(key, "")) for key in ("invited", "command"))
    folder = RunFolder(settings.out)
    federation = Federation(grid, settings, invited.split(), command)
    tune_allocator()
    if not (settings.resume and folder.metrics.exists()):
        training_device(settings)  # A device that fails its check leaves no folder behind.
    with folder.locked(), out_of_memory_advice(_LESS_MEMORY):
        folder.check_free(settings)
        if not (settings.resume and folder.metrics.exists()):
            settings = _federate(federation, settings, folder)
        elif settings.compare_alone and local_baseline.still_to_train(folder.read_metrics()):
            folder.check_model()
            _meet(federation, settings, folder)
            folder.write_settings(settings)
        else:
            folder.check_model()
            console.say(f"The run in {folder.path} has already finished.")
            folder.write_results(folder.read_metrics())  # Brings back a report that was removed.
        if settings.compare_alone:
            local_baseline.train_alone(federation, settings, folder)
        announce.results(folder.read_metrics(), folder)
        if settings.deployed:
            distribute_model(federation.attendance, settings, folder)


def _meet(federation: Federation, settings: Settings, folder: RunFolder) -> None:
    known = settings.deployed and settings.resume and folder.should_hold(folder.nodes)
    federation.meet(load_members(folder.nodes) if known else None)
    if settings.compare_alone:
        local_baseline.check_comparable(federation)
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
        console.warn(warning)

    interrupt.check()
    if not settings.resume:
        # Only now, so that a fault in the set-up costs no earlier run and blocks no next one.
        folder.clear(bundle.topics)
    elif folder.checkpoint.exists():
        training.resume()
    folder.write_settings(settings)
    if bundle.topics and not folder.topics.exists():
        bundle.topics.save(folder.topics)
    if settings.deployed:
        save_members(federation.attendance.members, folder.nodes)

    with training.saving_when_stopped(folder):
        training.run()
        calibration = training.calibrate() if federation.count("dev") else None
        if federation.count("dev") and not calibration:
            warnings.append(results.NOT_CALIBRATED)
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
        featurizer_message(bundle)
        return lambda federation: SplitTraining(federation, bundle, settings, folder.checkpoint)
    from server_app.secure.aggregator import Aggregator  # Split mode does without peft.
    from server_app.secure.mode import SecureTraining

    averager = Aggregator(bundle, settings)
    return lambda federation: SecureTraining(federation, averager, settings, folder.checkpoint)
