"""Split mode's training steps: one at a time as in the paper, or many in each exchange."""

import math
import time
from collections.abc import Iterator, Mapping

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.tasks.base import Loss, Task, allow_for_noise
from absa_fl.training.trainer import TrainBatch, Trainer
from server_app.federation import Federation
from server_app.loop import Update
from server_app.split.exchange import NO_EXAMPLES, BatchReply, BatchRequest
from server_app.split.strategy import SplitStrategy

_FIRST_WINDOW = 16  # Batches, until a step has been timed.
_WINDOW_SECONDS = 20


class TrainingSteps:
    """Trains on the nodes' examples, with a `window` of so many batches in each exchange.

    A window of None follows the measured round trip. Every window gives the same updates. A batch
    goes without the examples of nodes that are away.
    """

    def __init__(
        self,
        strategy: SplitStrategy,
        federation: Federation,
        trainer: Trainer,
        window: int | None,
        batch_size: int,
    ) -> None:
        self._strategy, self._federation, self._trainer = strategy, federation, trainer
        self._window, self._batch_size = window, batch_size
        self._step_seconds: float | None = None

    def train(self, batches: list[Ints]) -> Iterator[list[Update]]:
        """Take a step for each batch of pooled examples, and yield the updates as they are made."""
        if batches:
            yield from (self._step_by_step if self._window == 1 else self._in_windows)(batches)

    def _step_by_step(self, batches: list[Ints]) -> Iterator[list[Update]]:
        """Train by the paper's four steps."""
        # 1. The nodes send the encoded sentences and aspects.
        examples, inputs = self._strategy.fetch("train", batches[0])
        for batch, following in zip(batches, [*batches[1:], NO_EXAMPLES], strict=True):
            # 2. The server computes the logits and returns them.
            logits = self._trainer.forward(inputs)
            self._strategy.send(
                BatchRequest("train", examples, logits, inputs.unit_counts, following)
            )
            # 3. The nodes compute the loss and its gradient. The next batch's step 1 comes with it.
            reply = self._strategy.receive()
            units = inputs.units_of(reply.loss_places)
            noise_rates = inputs.per_unit(self._federation.noise_rates(examples))[units]
            loss = allow_for_noise(reply.loss, logits[units], noise_rates)
            # 4. The server backpropagates and updates the model.
            self._trainer.backward(loss.gradient, units)

            yield [self._update(batch, examples[reply.loss_places], loss)]
            examples, inputs = following[reply.input_places], reply.inputs

    def _in_windows(self, batches: list[Ints]) -> Iterator[list[Update]]:
        """Make the same updates without a wait in each step.

        The nodes send their inputs and their loss at logits of 0, many batches ahead. From that,
        the trainer works out the loss at the logits that each step really has.
        """
        window, batches = self._request_window(batches)
        while window:
            planned, reply = window, self._strategy.receive()
            window, batches = self._request_window(batches)  # It travels while this one trains.

            answered = np.concatenate(planned)[reply.input_places]
            ends = np.searchsorted(reply.input_places, np.cumsum([*map(len, planned)]))
            rows = np.split(np.arange(len(answered)), ends[:-1])
            for first in range(0, len(planned), self._trainer.steps_at_once):
                now, began = slice(first, first + self._trainer.steps_at_once), time.monotonic()
                ready = [self._train_batch(reply, answered, batch) for batch in rows[now]]
                losses = map(TrainBatch.loss_at, ready, self._trainer.train(ready))
                trained = [answered[batch] for batch in rows[now]]
                updates = list(map(self._update, planned[now], trained, losses))
                if any(update.examples for update in updates):
                    self._step_seconds = (time.monotonic() - began) / len(updates)
                yield updates

    def _request_window(self, batches: list[Ints]) -> tuple[list[Ints], list[Ints]]:
        """Ask for the next window, and return its batches and those that are left."""
        round_trip = self._federation.manager.round_trip
        most = self._federation.task.most_examples
        size = self._window or window_for(round_trip, self._step_seconds, self._batch_size, most)
        if window := batches[:size]:
            examples = np.concatenate(window)
            self._strategy.send(BatchRequest("train", examples, input_examples=examples))
        return window, batches[size:]

    def _train_batch(self, reply: BatchReply, examples: Ints, rows: Ints) -> TrainBatch:
        inputs = reply.inputs.take(rows)
        noise_rates = inputs.per_unit(self._federation.noise_rates(examples[rows]))
        return TrainBatch(inputs, reply.loss.take(reply.inputs.units_of(rows)), noise_rates)

    def _update(self, planned: Ints, trained: Ints, loss: Loss) -> Update:
        missed: Mapping[str, int] = {}
        if len(trained) < len(planned):
            missed = self._federation.count_by_node("train", np.setdiff1d(planned, trained))
        examples_per_unit = len(trained) / max(len(loss.values), 1)
        return Update(1, len(trained), float(loss.values.sum()) * examples_per_unit, missed)


def window_for(
    round_trip: float, step_seconds: float | None, batch_size: int, most: int = Task.most_examples
) -> int:
    """Return how many batches should travel together, with at `most` so many examples.

    They keep the server busy for two round trips, and long enough that the exchange's own work,
    which takes the server's processor too, is a small part of the whole.
    """
    seconds = max(2 * round_trip, _WINDOW_SECONDS)
    steps = math.ceil(seconds / step_seconds) if step_seconds else _FIRST_WINDOW
    return min(steps, most // batch_size)
