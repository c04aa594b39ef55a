"""`--public-start`: the server's epoch on MAMS, DMASTE and composed sentences."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from absa_fl.config.settings import Settings
from absa_fl.core import events
from absa_fl.core.environment import cache_folder, data_folder
from absa_fl.core.files import sha256_of
from absa_fl.core.versioned import TensorFormat
from absa_fl.data.public import PATTERNS, composed_sentences, public_sentences, public_start_files
from absa_fl.model.adapters import weights_hash
from absa_fl.model.bundle import ModelBundle
from absa_fl.training.checkpoint import Checkpoint, as_arrays, group_of, load_or_train
from absa_fl.training.loop import Recipe, fit, label_loss
from absa_fl.training.trainer import Trainer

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

    def train(checkpoint: Checkpoint | None) -> _Start:
        model, schedule = bundle.classifier, settings.schedule
        sentences = public_sentences(files) + composed_sentences()
        inputs, labels, _ = model.task.encode_labelled(bundle.featurizer(), sentences)
        events.info(
            f"Start    {len(inputs):,} examples of MAMS, DMASTE and patterns, for one epoch"
        )
        inputs = inputs.merged()  # Without an aspect segment, one pass serves all a text's aspects.
        recipe = Recipe(
            settings.optimizer, settings.seed, schedule.batch_size, max_steps=schedule.max_steps
        )
        fit(model, inputs, label_loss(model, labels), recipe, "Public start", checkpoint, pause)
        return _Start(trainer.weights())

    if settings.model.memory_class:  # The key does not cover its code.
        train(checkpoint=None)
        return
    key = _key(bundle, trainer, settings, files)
    cached = cache_folder() / "public-starts" / f"{key}.safetensors"
    unfinished = cached.with_stem(f"{key}-unfinished")
    checkpoint = Checkpoint(unfinished, settings.output.checkpoint_seconds, in_cache=True)
    start = load_or_train(cached, _Start.load, partial(train, checkpoint), "starting weights")
    trainer.load_weights(start.weights)
    with suppress(OSError):
        unfinished.unlink()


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
