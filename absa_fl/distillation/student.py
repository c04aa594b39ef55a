"""The student: a small encoder without a memory, which reads the text alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy.special import softmax

from absa_fl.arrays import Floats, Ints
from absa_fl.config.settings import Settings
from absa_fl.distillation.answers import Answers, encode_units
from absa_fl.errors import Interrupted
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Inputs
from absa_fl.model.adapters import freeze_word_tables
from absa_fl.model.classifier import AspectClassifier
from absa_fl.runtime import events, interrupt
from absa_fl.runtime.events import Progress
from absa_fl.training.checkpoint import TrainerCheckpoint
from absa_fl.training.trainer import Trainer

# Both models' logits are divided by this, so that the unlikely classes teach too (Hinton et al.,
# 2015). The student's own logits then come to equal the teacher's calibrated ones.
_SOFTENING = 2.0


@dataclass(frozen=True)
class Targets:
    """Encoded sentences, and the teacher's logits [U, 3] for their units."""

    inputs: Inputs
    logits: Floats

    @classmethod
    def of(cls, featurizer: Featurizer, sentences: Sequence[str], answers: Answers) -> Self:
        inputs, rows = encode_units(featurizer, sentences, answers.units)
        return cls(inputs, answers.logits[rows])

    @classmethod
    def join(cls, parts: Sequence["Targets"]) -> Self:
        inputs = Inputs.join([one.inputs for one in parts])
        return cls(inputs, np.concatenate([one.logits for one in parts]))

    def take(self, rows: Ints) -> "Targets":
        return Targets(self.inputs.take(rows), self.logits[self.inputs.units_of(rows)])


def agreement(model: AspectClassifier, targets: Targets) -> float:
    """Return the share of the polarities in which the student agrees with the teacher."""
    same = model.infer(targets.inputs).logits.argmax(axis=1) == targets.logits.argmax(axis=1)
    return float(same[targets.inputs.main_units].mean())


def train_student(
    model: AspectClassifier, targets: Targets, settings: Settings, file: Path
) -> None:
    """Train to the last step, from any checkpoint in `file`. Ctrl-C saves it first."""
    size, count = settings.schedule.batch_size, len(targets.inputs)
    source = np.random.default_rng(settings.seed)
    batches = [
        rows
        for _ in range(settings.schedule.epochs)
        for rows in np.split(source.permutation(count), range(size, count, size))
    ]
    # A checkpoint from before release 0.3.0 has trained embeddings, and can only go on so.
    if not (file.exists() and TrainerCheckpoint.trains_every_weight(file)):
        freeze_word_tables(model, words=0)
    trainer = Trainer(model, settings.optimizer, settings.seed, len(batches))
    checkpoint = TrainerCheckpoint(trainer, file, settings.output.checkpoint_seconds)
    checkpoint.load_if_present()
    with events.stage("Training"), interrupt.deferred():
        for batch in map(targets.take, batches[trainer.step :]):
            both = np.stack([trainer.forward(batch.inputs), batch.logits])
            ours, theirs = softmax(both / _SOFTENING, axis=2)
            trainer.backward(_SOFTENING * (ours - theirs))
            events.emit(Progress(trainer.step, trainer.total_steps))
            checkpoint.save_if_due(stopped := interrupt.requested())
            if stopped:
                raise Interrupted(f"Stopped. The student is saved after step {trainer.step:,}.")
