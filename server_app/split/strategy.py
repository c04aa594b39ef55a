"""Split mode, the paper's protocol: the server hosts the model and the nodes compute the loss."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import POLARITIES, Split
from absa_fl.features.inputs import Inputs
from absa_fl.protocol import kinds
from absa_fl.protocol.records import Arrays
from absa_fl.runtime import interrupt
from absa_fl.tasks.loss import Loss, allow_for_noise, correct_stale_gradient, targets
from absa_fl.terminal import console
from absa_fl.training.cuda_trainer import CudaTrainer, TrainBatch
from absa_fl.training.trainer import Trainer
from server_app.evaluation import Evaluation, Show, chunks
from server_app.federation import Federation
from server_app.nodes.validation import COUNTS
from server_app.reporting import announce
from server_app.schedule import Schedule, window_for
from server_app.split.request import NO_EXAMPLES, NO_LOGITS, Request
from server_app.state import RunState

_QUEUED_STEPS = 256  # About a second on a GPU. Then the run can show its progress, save or stop.

Taken = list[tuple[Ints, Loss]]  # For each step, the examples that it trained on and their loss.


@dataclass(frozen=True)
class _Graded:
    """A batch of a window, with its loss at the logits that were sent."""

    examples: Ints
    inputs: Inputs
    stale: Loss


class SplitStrategy(Strategy):
    """A Flower round is one exchange. It moves logits and their gradients, and never weights.

    `window` is the number of batches in an exchange; None follows the measured round trip.
    """

    def __init__(
        self,
        federation: Federation,
        state: RunState,
        trainer: Trainer,
        schedule: Schedule,
        window: int | None,
    ) -> None:
        self._federation, self._state, self._schedule = federation, state, schedule
        self._trainer, self._window = trainer, window
        self._round = 0
        self._step_seconds: float | None = None
        self._last_logits = np.zeros((schedule.examples, len(POLARITIES)))

    def start(self, grid: Grid) -> None:  # type: ignore[override]
        """Train from the state's step to the last, and score the dev data after each epoch.

        Flower's own `start` takes initial weights to send, and blocks on every exchange.
        """
        self.summary()
        state, schedule = self._state, self._schedule
        with console.progress("Training") as show:

            def show_dev(done: int, total: int) -> None:
                show(self._trainer.step, schedule.total_steps, f"scoring dev {done}/{total}")

            for epoch in state.epochs_left(schedule):
                self.train(schedule.batches(epoch, self._trainer.step), show)
                dev = self.score("dev", show_dev).by_dataset()
                announce.epoch(state.close_epoch(dev), schedule.epochs)

    def train(self, batches: list[Ints], show: Callable[..., None]) -> None:
        if not batches:
            return
        steps = self._step_by_step if self._window == 1 else self._window_by_window
        began, planned = time.monotonic(), iter(batches)
        for taken in steps(batches):
            seconds = (time.monotonic() - began) / len(taken)
            for done, (trained, loss) in enumerate(taken, 1):
                total, batch = float(loss.values.sum()), next(planned)
                self._state.count_steps(1, total, len(trained), seconds, len(taken) - done)
                if len(trained) < len(batch):
                    missed = self._federation.count_by_node("train", np.setdiff1d(batch, trained))
                    self._state.tally.missed.update(missed)
            mean = self._state.tally.mean_epoch_loss
            show(self._trainer.step, self._schedule.total_steps, f"loss {mean:.3f}")
            self._pause_point()
            began = time.monotonic()

    def _step_by_step(self, batches: list[Ints]) -> Iterator[Taken]:
        """The paper's four steps. A batch goes without the examples of nodes that are away."""
        # 1. The nodes send the encoded sentences and aspects.
        sent, inputs = Request(self._federation, "train", wanted=batches[0]).fetch()
        for batch, following in zip(batches, [*batches[1:], NO_EXAMPLES], strict=True):
            # 2. The server computes the logits and returns them.
            examples, logits = batch[sent], self._forward(inputs)
            self._send(examples, logits, following)
            # 3. The nodes compute the loss. The next batch's step 1 travels with it.
            graded, loss, sent, inputs = self._receive()
            # 4. The server backpropagates and updates the model.
            loss = allow_for_noise(
                loss, logits[graded], self._federation.noise_rate(examples[graded])
            )
            self._backward(loss, graded, len(logits))
            yield [(examples[graded], loss)]

    def _window_by_window(self, batches: list[Ints]) -> Iterator[Taken]:
        """The same updates without the wait: nodes grade old logits, many batches ahead."""
        window, batches = self._send_window(batches)
        while window:
            places, stale, _, inputs = self._receive()
            current, answered = window, np.concatenate(window)[places]
            window, batches = self._send_window(batches)  # It travels while this one trains.
            ends = np.searchsorted(places, np.cumsum([len(batch) for batch in current]))
            graded = [
                _Graded(answered[rows], inputs.take(rows), stale.take(rows))
                for rows in np.split(np.arange(len(places)), ends[:-1])
            ]
            together = _QUEUED_STEPS if isinstance(self._trainer, CudaTrainer) else 1
            for first in range(0, len(graded), together):
                began = time.monotonic()
                taken = self._learn(graded[first : first + together])
                if any(len(examples) for examples, _ in taken):
                    self._step_seconds = (time.monotonic() - began) / len(taken)
                yield taken

    def _learn(self, batches: list[_Graded]) -> Taken:
        if not isinstance(self._trainer, CudaTrainer):
            (batch,) = batches
            loss, rows = self._carried(batch, self._forward(batch.inputs)), len(batch.examples)
            self._backward(loss, np.arange(rows), rows)
            return [(batch.examples, loss)]
        lessons = [
            TrainBatch(
                one.inputs,
                targets(one.stale, self._last_logits[one.examples]),
                self._federation.noise_rate(one.examples),
            )
            for one in batches
        ]
        pairs = zip(batches, self._trainer.learn(lessons), strict=True)
        return [(batch.examples, self._carried(batch, logits)) for batch, logits in pairs]

    def _carried(self, batch: _Graded, logits: Floats) -> Loss:
        # An example comes once in an epoch, so these are still the logits that were sent.
        loss = correct_stale_gradient(batch.stale, self._last_logits[batch.examples], logits)
        self._last_logits[batch.examples] = logits
        return allow_for_noise(loss, logits, self._federation.noise_rate(batch.examples))

    def _forward(self, inputs: Inputs) -> Floats:
        return self._trainer.forward(inputs) if len(inputs) else NO_LOGITS

    def _backward(self, loss: Loss, graded: Ints, forwarded: int) -> None:
        """For the mean loss of those rows of the last forward pass that were `graded`."""
        if not len(graded):
            self._trainer.skip()
            return
        gradient = np.zeros((forwarded, len(POLARITIES)))
        gradient[graded] = loss.gradient * (forwarded / len(graded))
        self._trainer.backward(gradient)

    def _send_window(self, batches: list[Ints]) -> tuple[list[Ints], list[Ints]]:
        trip, batch_size = self._federation.attendance.round_trip, self._schedule.batch_size
        size = self._window or window_for(trip, self._step_seconds, batch_size)
        if window := batches[:size]:
            examples = np.concatenate(window)
            self._send(examples, self._last_logits[examples], examples)
        return window, batches[size:]

    def score(self, split: Split, show: Show) -> Evaluation:
        """The current model's scores, from the nodes' confusion counts."""
        federation, evaluation = self._federation, Evaluation(self._federation)
        # Again, if no node stayed from the first to the last.
        while federation.count(split) and not evaluation.confusion:
            for chunk in chunks(federation, self._trainer, split, self.pausing(show)):
                self._round += 1
                arrays = _record(graded=chunk.examples, logits=chunk.logits)
                config = ConfigRecord({"split": split})
                messages = self.configure_evaluate(self._round, arrays, config, federation.grid)
                federation.attendance.push(messages)
                counts = self.aggregate_evaluate(self._round, federation.attendance.pull())
                evaluation.add(split, chunk, counts)
            evaluation.keep_whole(split)
        return evaluation

    def pausing(self, show: Show) -> Show:
        """`show`, followed by a chance to stop or to save."""

        def show_and_pause(done: int, total: int) -> None:
            show(done, total)
            self._pause_point()

        return show_and_pause

    def _pause_point(self) -> None:
        interrupt.check()
        self._state.save_if_due()
        self._federation.attendance.poll()

    def _send(self, graded: Ints, logits: Floats, wanted: Ints) -> None:
        self._round += 1
        arrays, grid = _record(graded=graded, logits=logits, wanted=wanted), self._federation.grid
        messages = self.configure_train(self._round, arrays, ConfigRecord(), grid)
        self._federation.attendance.push(messages)

    def _receive(self) -> tuple[Ints, Loss, Ints, Inputs]:
        """The loss and the inputs, each after the places that it covers."""
        record, _ = self.aggregate_train(self._round, self._federation.attendance.pull())
        arrays = _arrays(record)
        loss = Loss(arrays["values"], arrays["gradient"])
        return arrays["graded"], loss, arrays["sent"], Inputs.from_arrays(arrays)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """`arrays` holds a `Request`'s `graded`, `logits` and `wanted`."""
        self._request = Request(self._federation, "train", **_arrays(arrays))
        return self._request.messages(kinds.TRAIN)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, None]:
        """The losses, gradients and inputs of all nodes, in the order of the request."""
        answers = self._request.answers(replies)
        (graded, loss), (sent, inputs) = self._request.loss(answers), self._request.inputs(answers)
        return _record(graded=graded, sent=sent, **vars(loss), **inputs.arrays()), None

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._request = Request(self._federation, cast(Split, config["split"]), **_arrays(arrays))
        return self._request.messages(kinds.EVALUATE)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        """Each node's `COUNTS`, stacked and flattened."""
        return MetricRecord(
            {
                node: np.ravel([answer[name] for name in COUNTS if name in answer]).tolist()
                for node, answer in self._request.answers(replies).items()
            }
        )

    def summary(self) -> None:
        window = self._window or "set by the round trip"
        console.say(f"Plan     {self._schedule}; window {window}\n")


def _record(**arrays: Any) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in arrays.items()})


def _arrays(record: Mapping[str, Array]) -> Arrays:
    return {name: array.numpy() for name, array in record.items()}
