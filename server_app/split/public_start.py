"""`--public-start`: the server's epoch on MAMS, DMASTE and composed sentences."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from absa_fl.config.settings import Settings
from absa_fl.core import events, interrupt
from absa_fl.core.environment import cache_folder, data_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.events import Progress
from absa_fl.core.files import sha256_of
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.public import PATTERNS, composed_sentences, public_sentences, public_start_files
from absa_fl.model.adapters import weights_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.training.checkpoint import TrainerCheckpoint, as_arrays, group_of, load_or_train
from absa_fl.training.trainer import Trainer
from server_app.schedule import Schedule

_FORMAT = TensorFormat("public start", 1, "Remove it, and it is trained again.")
_RECIPE = 2  # Raise this with any change that should replace the cached starts.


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
    if settings.model.memory_class:  # The key does not cover its code.
        _train(bundle, files, settings, pause, unfinished=None)
        return
    key = _key(bundle, trainer, settings, files)
    cached = cache_folder() / "public-starts" / f"{key}.safetensors"
    unfinished = cached.with_stem(f"{key}-unfinished")

    def train() -> _Start:
        _train(bundle, files, settings, pause, unfinished)
        return _Start(trainer.weights())

    trainer.load_weights(load_or_train(cached, _Start.load, train, "starting weights").weights)
    with suppress(OSError):
        unfinished.unlink()


def _train(
    bundle: ModelBundle,
    files: list[Path],
    settings: Settings,
    pause: Callable[[], None],
    unfinished: Path | None,
) -> None:
    """Train the epoch, with a checkpoint in `unfinished` if that is given."""
    model = bundle.classifier
    sentences = public_sentences(files) + composed_sentences()
    inputs, labels, _ = model.task.encode_labelled(bundle.featurizer(), sentences)
    events.info(f"Start    {len(inputs):,} examples of MAMS, DMASTE and patterns, for one epoch")
    inputs = inputs.merged()  # Without an aspect segment, one pass serves all of a text's aspects.
    one_epoch = settings.updated(epochs=1, min_steps=0).schedule
    schedule = Schedule.plan(len(inputs), one_epoch, settings.seed)
    trainer = Trainer(model, settings.optimizer, settings.seed, schedule.total_steps)
    every = settings.output.checkpoint_seconds
    if checkpoint := unfinished and TrainerCheckpoint(trainer, unfinished, every):
        checkpoint.load_if_present()
    losses: list[float] = []
    with events.stage("Public start"):
        for rows in schedule.batches(epoch=0, from_step=trainer.step):
            logits = trainer.forward(inputs.take(rows))
            loss = model.task.loss(logits, labels[inputs.units_of(rows)])
            trainer.backward(loss.gradient)
            losses.append(loss.values.mean())
            events.emit(Progress(trainer.step, trainer.total_steps, f"loss {fmean(losses):.3f}"))
            if checkpoint:
                with suppress(OSError, AbsaError):  # `load_or_train` warns of such a cache.
                    checkpoint.save_if_due(stopping=interrupt.requested())
            pause()


def _key(bundle: ModelBundle, trainer: Trainer, settings: Settings, files: list[Path]) -> str:
    """Digest all that a start depends on."""
    facts = [
        *(_RECIPE, weights_hash(trainer.weights()), asdict(bundle.featurizer())),
        *(settings.model.pooling, settings.model.dropout, settings.optimizer.model_dump()),
        *(settings.schedule.batch_size, settings.schedule.max_steps, settings.seed),
        *(settings.hardware.precision, *map(sha256_of, [*files, PATTERNS])),
    ]
    facts += ["frozen word tables"] * (not settings.trains_word_tables)
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
