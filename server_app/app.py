"""One run, from meeting the nodes to the scores."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from absa_fl import interrupt, terminal
from absa_fl.allocator import tune_allocator
from absa_fl.errors import Interrupted
from absa_fl.model.encoder import load_encoder
from absa_fl.model.folder import ModelBundle
from absa_fl.model.hardware import choose_device, choose_precision, place
from absa_fl.model.trainer import Trainer
from absa_fl.run_folder import RunFolder
from absa_fl.settings import Settings, from_run_config
from absa_fl.topic_source import topics_for
from server_app import report
from server_app.federation import Federation, NodeFailure
from server_app.schedule import Schedule
from server_app.state import RunState
from server_app.strategy import SplitStrategy
from topic_model.topics import Topics

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    settings = from_run_config(context.run_config)
    folder = RunFolder(settings.out)
    with folder.locked():
        folder.check_free(settings)
        if settings.resume and folder.metrics.exists():
            terminal.say(f"The run in {folder.path} has already finished.")
        else:
            _run(Federation(grid), settings, folder)
        report.show_results(folder.read_metrics(), folder)


def _run(federation: Federation, settings: Settings, folder: RunFolder) -> None:
    tune_allocator()
    federation.meet()
    report.announce_nodes(settings, federation)
    bundle, settings = build_model(settings, folder)
    settings = settings.model_copy(update={"nodes": len(federation.nodes)})
    shards = federation.encode(bundle.codec())
    topics = report.describe_topics(bundle, federation, shards)
    report.announce_model(settings, bundle, topics, federation.source)

    schedule = Schedule.plan(federation.count("train"), settings)
    trainer = Trainer(bundle.classifier, settings, schedule.total_steps)
    fingerprints = [shard.fingerprint for shard in shards]
    state = RunState(trainer, fingerprints, folder.checkpoint, settings.checkpoint_seconds)
    interrupt.check()
    if not settings.resume:
        # Only now, so that a fault in the set-up costs no earlier run and blocks no next one.
        folder.clear()
        if bundle.topics:
            bundle.topics.save(folder.topics)
        folder.write_settings(settings)
    elif folder.checkpoint.exists():
        state.load()
        terminal.say(f"Resuming after step {trainer.step:,}")

    window = settings.window or (1 if settings.engine == "embedded" else None)
    strategy = SplitStrategy(federation, state, schedule, window)
    with _saving_when_stopped(state, folder):
        strategy.start(federation.grid)
        state.save()
        bundle.classifier.load_state_dict(state.best_weights)
        with terminal.progress("Scoring test") as show:
            test = strategy.score("test", show)
        bundle.save(folder.model)
        folder.write_metrics(report.collect_metrics(settings, federation, state, topics, test))


def build_model(settings: Settings, folder: RunFolder) -> tuple[ModelBundle, Settings]:
    """The untrained model on its device, and the settings with the precision fixed."""
    device = choose_device(settings.device)
    # The encoder comes first: a mistyped name should not wait for the topic model.
    encoder, tokenizer = load_encoder(settings.encoder, settings.dropout)
    if settings.resume and settings.memory != "off":
        topics: Topics | None = Topics.load(folder.topics)
    else:
        topics = topics_for(settings)
    bundle = ModelBundle.start(encoder, tokenizer, topics, settings)
    precision = settings.precision
    if precision == "auto":
        precision = choose_precision(device, encoder.config.hidden_size)
    place(bundle.classifier, device, precision)
    return bundle, settings.model_copy(update={"precision": precision})


@contextmanager
def _saving_when_stopped(state: RunState, folder: RunFolder) -> Iterator[None]:
    """Both faults arise between two updates, so the state is whole."""
    with interrupt.deferred():
        try:
            yield
        except (Interrupted, NodeFailure) as error:
            state.save()
            raise type(error)(
                f"{error}\nThe run is saved after step {state.trainer.step:,}. To continue: "
                f"absa-fl simulate --resume --out {shlex.quote(str(folder.path))}"
            ) from error
