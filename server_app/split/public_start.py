"""`--public-start`: one epoch on MAMS and DMASTE, on the server, before any node's data."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from absa_fl.config.settings import Settings
from absa_fl.data.public import public_sentences, public_start_files
from absa_fl.model.adapters import weights_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.cache import load_or_train
from absa_fl.runtime import events
from absa_fl.runtime.environment import cache_folder, data_folder
from absa_fl.runtime.events import Progress
from absa_fl.storage.files import sha256_of
from absa_fl.storage.tensors import TensorFormat
from absa_fl.training.stored import as_arrays, group_of
from absa_fl.training.trainer import Trainer
from server_app.schedule import Schedule

_FORMAT = TensorFormat("public start", 1, "Remove it, and it is trained again.")
_RECIPE = 1  # Raise this with any change that should replace the cached starts.


class _Start(NamedTuple):
    weights: dict[str, Tensor]  # As `Trainer.weights` returns them.

    def save(self, file: Path) -> None:
        _FORMAT.write(file, {}, as_arrays({"model": self.weights}))

    @classmethod
    def load(cls, file: Path) -> "_Start":
        return cls(group_of(_FORMAT.read(file).arrays, "model"))


def start_on_public_data(
    bundle: ModelBundle, trainer: Trainer, settings: Settings, pause: Callable[[], None]
) -> None:
    """Give the `trainer`'s new model the weights of that epoch, from the cache if they are there.

    The epoch has an optimiser of its own, so the trainer's is still new. `pause` follows each step.
    """
    files = public_start_files(data_folder())

    def train() -> _Start:
        _train(bundle, files, settings, pause)
        return _Start(trainer.weights())

    if settings.model.memory_class:  # The key does not cover its code.
        train()
        return
    key = _key(bundle, trainer, settings, files)
    cached = cache_folder() / "public-starts" / f"{key}.safetensors"
    trainer.load_weights(load_or_train(cached, _Start.load, train, "starting weights").weights)


def _train(
    bundle: ModelBundle, files: list[Path], settings: Settings, pause: Callable[[], None]
) -> None:
    model = bundle.classifier
    inputs, labels, _ = model.task.encode_labelled(bundle.featurizer(), public_sentences(files))
    events.info(f"Start    {len(inputs):,} examples of MAMS and DMASTE, for one epoch")
    inputs = inputs.merged()  # Without an aspect segment, one pass serves all of a text's aspects.
    one_epoch = settings.updated(epochs=1, min_steps=0).schedule
    schedule = Schedule.plan(len(inputs), one_epoch, settings.seed)
    trainer = Trainer(model, settings.optimizer, settings.seed, schedule.total_steps)
    losses: list[float] = []
    with events.stage("Public start"):
        for rows in schedule.batches(epoch=0):
            logits = trainer.forward(inputs.take(rows))
            loss = model.task.loss(logits, labels[inputs.units_of(rows)])
            trainer.backward(loss.gradient)
            losses.append(loss.values.mean())
            events.emit(Progress(trainer.step, trainer.total_steps, f"loss {fmean(losses):.3f}"))
            pause()


def _key(bundle: ModelBundle, trainer: Trainer, settings: Settings, files: list[Path]) -> str:
    """Digest all that a start depends on."""
    facts = [
        *(_RECIPE, weights_hash(trainer.weights()), asdict(bundle.featurizer())),
        *(settings.model.pooling, settings.model.dropout, settings.optimizer.model_dump()),
        *(settings.schedule.batch_size, settings.schedule.max_steps, settings.seed),
        *(settings.hardware.precision, *map(sha256_of, files)),
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
