"""The one training loop for examples that this machine holds, such as a student's.

    recipe = Recipe(OptimizerSettings(learning_rate=1e-4), seed=0, batch_size=32, epochs=2)
    fit(model, inputs, label_loss(model, labels), recipe, "Training", Checkpoint(file, every=60))

Training on the nodes' examples is in server_app/loop.py.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from absa_fl.config.settings import OptimizerSettings
from absa_fl.core import events, interrupt
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import Interrupted
from absa_fl.core.events import Progress
from absa_fl.model.classifier import AspectClassifier
from absa_fl.tasks.base import Loss
from absa_fl.tasks.inputs import Inputs
from absa_fl.training.checkpoint import Checkpoint
from absa_fl.training.trainer import Trainer

# It takes a batch's logits [U, C], and the indices [U] of its units among all the examples' units.
LossFunction = Callable[[Floats, Ints], Loss]


@dataclass(frozen=True)
class Recipe:
    """How to train. The seed decides both the order of the examples and the dropout."""

    optimizer: OptimizerSettings
    seed: int
    batch_size: int
    epochs: int = 1
    max_steps: int | None = None

    def batches(self, examples: int) -> list[Ints]:
        """Return the rows of each step. Every epoch is a new shuffle of all the examples."""
        size, random = self.batch_size, np.random.default_rng(self.seed)
        cuts = range(size, examples, size)
        epochs = (np.array_split(random.permutation(examples), cuts) for _ in range(self.epochs))
        batches: list[Ints] = [rows for epoch in epochs for rows in epoch]
        return batches[: self.max_steps]


def fit(
    model: AspectClassifier,
    inputs: Inputs,
    loss_of: LossFunction,
    recipe: Recipe,
    title: str,
    checkpoint: Checkpoint | None = None,
) -> None:
    """Train the model's unfrozen weights to the last step, with a new optimiser.

    Args:
        title: The name of this stage, as the user sees it.
        checkpoint: Training goes on from here if the file exists, and ends on the same weights
            as without a stop. The caller removes the file once it has stored the result.

    Raises:
        Interrupted: After the step in which Ctrl-C arrived, once the checkpoint is saved.
    """
    batches = recipe.batches(len(inputs))
    trainer = Trainer(model, recipe.optimizer, recipe.seed, len(batches))
    if checkpoint:
        checkpoint.load_into(trainer)
    summed_loss, saved_at = 0.0, time.monotonic()
    with events.stage(title), interrupt.deferred():
        for taken, rows in enumerate(batches[trainer.step :], start=1):
            loss = loss_of(trainer.forward(inputs.take(rows)), inputs.units_of(rows))
            trainer.backward(loss.gradient)
            summed_loss += loss.values.mean()
            events.emit(Progress(trainer.step, len(batches), f"loss {summed_loss / taken:.3f}"))

            if interrupt.requested():
                if checkpoint:
                    checkpoint.save(trainer)
                    raise Interrupted(f"Stopped. {title} is saved after step {trainer.step:,}.")
                raise Interrupted("Stopped.")
            if checkpoint and time.monotonic() - saved_at >= checkpoint.every:
                saved_at = time.monotonic()
                checkpoint.save(trainer)


def label_loss(model: AspectClassifier, labels: Ints) -> LossFunction:
    """Return the loss of the model's task, given the label of every unit."""
    return lambda logits, units: model.task.loss(logits, labels[units])
