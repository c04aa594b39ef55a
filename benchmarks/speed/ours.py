"""absa-fl as a contender."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from absa_fl.config.flat import FlatSettings
from absa_fl.config.resolve import to_run_config
from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.environment import tune_allocator
from absa_fl.data.document import Mention
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import choose_device, copy_weights_into_memory, place
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.cuda_trainer import create_trainer
from absa_fl.training.topics import topics_for
from absa_fl.training.trainer import TrainBatch
from benchmarks.speed.pacing import Job, Pacer
from benchmarks.speed.workload import as_loaded, saved


def federated(job: Job, pacer: Pacer) -> None:
    """The product's own path: nodes, Flower's messages, the strategy and the topic memory."""
    with _training(job) as training:
        pacer.run(lambda turn: training.record(training.steps.train([*map(np.array, turn)])))


def secure_epochs(job: Job, pacer: Pacer) -> None:
    """All nodes' rounds one after another, with their masks and the server's sums."""
    epochs = count()
    with _training(job) as training:
        pacer.run(lambda _: training.record(training.updates(next(epochs))))


def pooled(job: Job, pacer: Pacer) -> None:
    """The same encoder and optimiser, without the federation and the memory."""
    tune_allocator()
    settings = _settings(job).updated(memory="off", topics=None)
    model = (bundle := _bundle(settings)).classifier
    copy_weights_into_memory(model.encoder)
    place(model, choose_device(settings.hardware.device), job.settings["precision"])
    inputs, labels = _encoded(job, bundle), np.array([label for *_, label in job.examples])
    steps, size = len(job.batches), settings.schedule.batch_size
    trainer = create_trainer(model, settings.optimizer, settings.seed, steps, size, graphs=True)

    def take(turn: list[list[int]]) -> None:
        rows = map(np.array, turn)
        trainer.train(
            [TrainBatch.labelled(inputs.take(one), labels[one], POLARITY) for one in rows]
        )

    pacer.run(take)


def _predicting(precision: str, job: Job, pacer: Pacer) -> None:
    """From pairs of strings to the results of `Model.predict`."""
    settings = _settings(job)
    model = as_loaded(_bundle(settings), settings.hardware.device, precision)
    pacer.run(lambda turn: model.predict([tuple(job.examples[row][:3]) for row in turn[0]]))


predict_fp32, predict_bf16, predict_int8 = (
    partial(_predicting, precision) for precision in ("fp32", "bf16", "int8")
)


def model_alone(job: Job, pacer: Pacer) -> None:
    """From token ids to logits."""
    bundle = _bundle(settings := _settings(job))
    inputs = _encoded(job, bundle)
    with saved(bundle) as folder:
        runtime = LoadedModel.load(
            folder, settings.hardware.device, job.settings["precision"]
        ).runtime
    pacer.run(
        lambda turn: runtime.infer(inputs.take(np.array(turn[0])).pooled(settings.model.pooling))
    )


@contextmanager
def _training(job: Job) -> Iterator[Any]:
    """Yield the `Training` of a simulated run, at step 0."""
    from absa_fl.federation.components import Components
    from absa_fl.runs.folder import RunFolder
    from absa_fl.simulation.engines import EmbeddedGrid  # The other contenders need no Flower.
    from client_app.app import app
    from server_app.app import mode_for
    from server_app.federation import Federation
    from server_app.nodes.manager import SimulatedNodes

    tune_allocator()
    mode = mode_for(settings := _settings(job), Components())
    grid = EmbeddedGrid(app, settings.federation.nodes, to_run_config(settings))
    federation = Federation(SimulatedNodes(grid, settings.federation, mode.rules), mode.task)
    federation.register()
    bundle = mode.build_model(RunFolder(settings.output.out))
    training = mode.start_training(bundle, federation, Path("checkpoint"))
    training.state.every = float("inf")  # No peer saves either.
    with events.muted():
        yield training


def _settings(job: Job) -> Settings:
    return FlatSettings(**job.settings).nested()


def _bundle(settings: Settings) -> ModelBundle:
    model, seed = settings.model, settings.seed
    pretrained = load_encoder(model.encoder, model.dropout)
    return ModelBundle.start(pretrained, topics_for(model, seed), model, seed)


def _encoded(job: Job, bundle: ModelBundle) -> Inputs:
    return bundle.featurizer().encode([Mention(*example[:3]) for example in job.examples])
