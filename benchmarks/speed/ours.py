"""absa-fl as a contender."""

from functools import partial
from pathlib import Path

import numpy as np

from absa_fl.api import Model
from absa_fl.config.settings import Settings, to_run_config
from absa_fl.data.example import POLARITIES, Mention
from absa_fl.features.inputs import Inputs
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import choose_device, own_weights, place, place_to_predict
from absa_fl.prediction.predictor import Predictor
from absa_fl.runs.topics import topics_for
from absa_fl.runtime.allocator import tune_allocator
from absa_fl.tasks.loss import cross_entropy
from absa_fl.training.cuda_trainer import CudaTrainer, TrainBatch, can_queue
from absa_fl.training.trainer import Trainer
from benchmarks.speed.pacing import Job, Pacer


def federated(job: Job, pacer: Pacer) -> None:
    """The product's own path: nodes, Flower's messages, the strategy and the topic memory."""
    from absa_fl.launch.embedded import EmbeddedGrid  # The other contenders need no Flower.
    from absa_fl.runs.folder import RunFolder
    from client_app.app import app
    from server_app.federation import Federation
    from server_app.initial_model import build_model
    from server_app.loop import SplitTraining

    tune_allocator()
    settings = Settings(**job.settings)
    federation = Federation(EmbeddedGrid(app, settings.nodes, to_run_config(settings)), settings)
    federation.meet()
    bundle, settings = build_model(settings, RunFolder(settings.out))
    training = SplitTraining(federation, bundle, settings, Path("checkpoint"))
    training.state.every = float("inf")  # No peer saves either.
    pacer.run(lambda turn: training.strategy.train([*map(np.array, turn)], lambda *_: None))


def pooled(job: Job, pacer: Pacer) -> None:
    """The same encoder and optimiser, without the federation and the memory."""
    tune_allocator()
    settings = Settings.model_validate(job.settings | {"memory": "off", "topics": None})
    model = (bundle := _bundle(settings)).classifier
    own_weights(model.encoder)
    place(model, choose_device(settings.device), job.settings["precision"])
    inputs, labels = _encoded(job, bundle), np.array([label for *_, label in job.examples])
    trainer = (CudaTrainer if can_queue(model) else Trainer)(model, settings, len(job.batches))

    def take(turn: list[list[int]]) -> None:
        batches = [(inputs.take(np.array(rows)), labels[rows]) for rows in turn]
        if isinstance(trainer, CudaTrainer):
            one_hot = np.eye(len(POLARITIES))
            trainer.learn([TrainBatch(x, one_hot[y], np.zeros(len(y))) for x, y in batches])
        else:
            for x, y in batches:
                trainer.backward(cross_entropy(trainer.forward(x), y).gradient)

    pacer.run(take)


def _predicting(precision: str, job: Job, pacer: Pacer) -> None:
    """From pairs of strings to the results of `Model.predict`."""
    model = Model(Predictor(_placed(job, precision)))
    pacer.run(lambda turn: model.predict([tuple(job.examples[row][:3]) for row in turn[0]]))


predict_fp32, predict_bf16, predict_int8 = (
    partial(_predicting, precision) for precision in ("fp32", "bf16", "int8")
)


def model_alone(job: Job, pacer: Pacer) -> None:
    """From token ids to logits."""
    inputs = _encoded(job, bundle := _placed(job, job.settings["precision"]))
    pacer.run(lambda turn: bundle.classifier.infer(inputs.take(np.array(turn[0]))))


def _bundle(settings: Settings) -> ModelBundle:
    encoder, tokenizer = load_encoder(settings.encoder, settings.dropout)
    return ModelBundle.start(encoder, tokenizer, topics_for(settings), settings)


def _placed(job: Job, precision: str) -> ModelBundle:
    bundle = _bundle(settings := Settings(**job.settings))
    place_to_predict(bundle.classifier, choose_device(settings.device), precision)
    return bundle


def _encoded(job: Job, bundle: ModelBundle) -> Inputs:
    return bundle.featurizer().encode([Mention(*example[:3]) for example in job.examples])
