"""All that a run has achieved so far, and the checkpoint that stores it."""

import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from absa_fl.core.errors import AbsaError
from absa_fl.core.versioned import TensorFormat
from absa_fl.runs.metrics import Epoch
from absa_fl.tasks.calibration import Calibration
from absa_fl.tasks.metrics import USUAL_THRESHOLD, ExtractionScores, Scores
from absa_fl.training.checkpoint import LACKS_HEADS, as_arrays, group_of, untaught_heads
from server_app.federation import Federation
from server_app.schedule import Schedule

_CURVE_POINTS = 60

_REMEDY = "Restore it from a copy, or remove it to begin at step 1."


class CurvePoint(NamedTuple):
    """A stretch of the loss curve, which ends at `step`."""

    step: int
    summed_loss: float
    examples: int


class TrainingHistory(BaseModel):
    """What a run has recorded about its training so far."""

    model_config = ConfigDict(serialize_by_alias=True)

    fingerprints: list[str]  # Of the nodes' data, in the order of their names.
    # Whether some fingerprints are from an earlier reading of the files, which today's may replace.
    may_differ: bool = False
    has_differed: bool = False  # Whether that has happened, so that the scores may be too high.
    epochs: list[Epoch] = Field(default=[], alias="history")
    curve: list[CurvePoint] = []
    epoch_loss: float = 0
    epoch_examples: int = 0
    examples: int = 0
    train_seconds: float = 0
    missed: Counter[str] = Counter()  # The training examples that each node was away for.

    # These are for secure mode.
    repeated_sums: int = 0
    missed_steps: Counter[str] = Counter()  # Of a private run, by the node that was away.
    vocabulary: str | None = None  # The tokenizer's digest, which its fingerprints do not cover.
    calibration_nodes: list[str] | None = None  # Those in the one sum that may be unmasked.
    calibration: Calibration | None = None
    scoring_nodes: dict[str, list[str]] = {}  # The same for the sums of each split's counts.

    @property
    def best(self) -> Epoch:
        return reduce(lambda best, epoch: epoch if epoch.beats(best) else best, self.epochs)

    @property
    def threshold(self) -> float:
        """The least confidence of a found aspect, as the best epoch's dev data has chosen it."""
        epochs = [self.best, *reversed(self.epochs)] if self.epochs else []  # Some have no scores.
        dev = (scores for epoch in epochs for scores in epoch.dev.values())
        chosen = (scores.threshold for scores in dev if isinstance(scores, ExtractionScores))
        return next(chosen, USUAL_THRESHOLD)

    @property
    def mean_epoch_loss(self) -> float | None:
        """It is None in a private run, whose nodes tell no loss."""
        return self.epoch_loss / self.epoch_examples if self.epoch_examples else None

    def add(self, steps: range, total_steps: int, summed_loss: float, examples: int) -> None:
        """Record finished `steps`, which count from 0, and the summed loss of their examples."""
        self.epoch_loss += summed_loss
        self.epoch_examples += examples
        self.examples += examples
        stretch = math.ceil(total_steps / _CURVE_POINTS)
        if (steps.stop - 1) // stretch > (steps.start - 1) // stretch:
            self.curve.append(CurvePoint(steps.stop, 0, 0))
        last = self.curve[-1]
        self.curve[-1] = CurvePoint(
            steps.stop, last.summed_loss + summed_loss, last.examples + examples
        )

    def close_epoch(self, step: int, dev: dict[str, Scores]) -> Epoch:
        """Record the epoch that ended at `step`, with its scores by data set."""
        epoch = Epoch(
            epoch=len(self.epochs) + 1,
            step=step,
            loss=self.mean_epoch_loss,
            mean_dev_f1=fmean(scores.overall_f1 for scores in dev.values()) if dev else None,
            dev=dev,
        )
        self.epochs.append(epoch)
        self.epoch_loss = self.epoch_examples = 0
        return epoch


class Trainable(Protocol):
    """The weights that a run trains: split mode's `Trainer`, or secure mode's `Aggregator`."""

    step: int
    total_steps: int

    def weights(self) -> dict[str, Tensor]: ...
    def load_weights(self, weights: Mapping[str, Tensor]) -> None: ...
    def optimizer_state(self) -> dict[str, Tensor]: ...
    def restore(self, step: int, optimizer_state: Mapping[str, Tensor]) -> None: ...


class RunState:
    """The model, its best weights and its history, saved to `file` after `every` so many seconds.

    The checkpoint holds the tensors `model/...`, `moments/...` (the optimiser's) and `best/...`,
    and the fields `step`, `tally` (the history) and `traffic`. It holds no input.

    A model whose weights are one vector gives the `shapes` of its parts, in their order.
    """

    def __init__(
        self,
        model: Trainable,
        federation: Federation,
        file: Path,
        every: float,
        shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self.model, self.every, self._shapes = model, every, shapes
        may_differ = any(member.may_differ for member in federation.manager.members.values())
        self.history = TrainingHistory(fingerprints=federation.fingerprints, may_differ=may_differ)
        self.best_weights: dict[str, Tensor] = {}
        self._file, self._traffic = file, federation.traffic
        self._saved_at, self._saved = time.monotonic(), self._position()

    def epochs_left(self, schedule: Schedule) -> Iterator[int]:
        """Yield the epochs to train, counted from 0, until the schedule's patience has run out."""
        for epoch in range(len(self.history.epochs), schedule.epochs):
            if schedule.patience and epoch and epoch - self.history.best.epoch >= schedule.patience:
                return
            yield epoch

    def close_epoch(self, dev: dict[str, Scores]) -> Epoch:
        """Record an epoch's dev scores, and keep its weights if it is the best so far."""
        epoch = self.history.close_epoch(self.model.step, dev)
        if self.history.best is epoch:
            for name, weight in self.model.weights().items():
                self.best_weights[name] = weight.to("cpu", copy=True)
        return epoch

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= self.every:
            self.save()

    def save(self, in_any_case: bool = False) -> None:
        """Write the checkpoint, unless no step or epoch has ended since the last one."""
        if self._position() == self._saved and not in_any_case:
            return
        self._saved_at = time.monotonic()
        groups = {
            "model": self.model.weights(),
            "moments": self.model.optimizer_state(),
            "best": self.best_weights,
        }
        fields = {
            "step": self.model.step,
            "tally": self.history.model_dump(),
            "traffic": self._traffic.model_dump(),
        }
        _FORMAT.write(self._file, fields, as_arrays(groups))
        self._saved = self._position()

    def save_history(self) -> None:
        """Store the history beside the last checkpoint's weights, once training has ended."""
        fields, arrays = _FORMAT.read(self._file)
        _FORMAT.write(self._file, fields | {"tally": self.history.model_dump()}, arrays)

    def load(self, schedule: Schedule) -> None:
        """Continue from the checkpoint, unless the data, the tokenizer or the encoder differs.

        A checkpoint whose data `may_differ` goes on with today's reading of it. That stays
        possible until every node has been back.
        """
        fields, arrays = _FORMAT.read(self._file)
        stored, now = TrainingHistory.model_validate(fields["tally"]), self.history
        differs = stored.fingerprints != now.fingerprints
        may_differ = stored.may_differ and len(stored.fingerprints) == len(now.fingerprints)
        if (differs and not may_differ) or stored.vocabulary not in (None, now.vocabulary):
            raise AbsaError(
                f"The nodes' data, their number or the tokenizer has changed since {self._file} "
                "was saved. Put them back as they were, or start a new run in another folder."
            )
        step = fields["step"]
        if differs:  # An epoch may now have more or fewer steps, and the run stays in its epoch.
            epoch = len(stored.epochs)
            step = min(max(step, schedule.first_step(epoch)), schedule.first_step(epoch + 1))
        stored.fingerprints, stored.vocabulary = now.fingerprints, now.vocabulary
        stored.may_differ = now.may_differ
        stored.has_differed |= differs
        try:
            if fields.pop(LACKS_HEADS, False):
                arrays = _with_all_heads(arrays, self.model.weights(), self._shapes)
            self.model.load_weights(group_of(arrays, "model"))
        except RuntimeError as error:
            raise AbsaError(
                f"{self._file} does not fit the encoder. Put back the one that the run began with."
            ) from error
        self.model.restore(step, group_of(arrays, "moments"))
        self.history, self.best_weights = stored, group_of(arrays, "best")
        self._traffic.to_node.update(fields["traffic"]["to_node"])
        self._traffic.from_node.update(fields["traffic"]["from_node"])
        self._saved = self._position()
        if may_differ:  # So that any further change of the data is refused.
            _FORMAT.write(self._file, fields | {"step": step, "tally": stored.model_dump()}, arrays)

    def _position(self) -> tuple[int, int]:
        return self.model.step, len(self.history.epochs)


def _with_all_heads(
    arrays: Mapping[str, NDArray[Any]],
    new: Mapping[str, Tensor],
    shapes: Mapping[str, Sequence[int]] | None,
) -> dict[str, NDArray[Any]]:
    """Complete the arrays of a checkpoint that `LACKS_HEADS`. `new` has the weights of step 0."""
    groups = {group: group_of(arrays, group) for group in ("model", "best", "moments")}
    if not shapes:
        for group in ("model", "best"):
            groups[group] = groups[group] and untaught_heads(new) | groups[group]
        return as_arrays(groups)

    sizes = [math.prod(shape) for shape in shapes.values()]
    parts = dict(zip(shapes, new["shared"].split(sizes), strict=True))
    added = untaught_heads(parts)
    whole = torch.cat([*(parts | added).values()])
    is_stored = torch.tensor([name not in added for name in shapes]).repeat_interleave(
        torch.tensor(sizes)
    )
    for group, vectors in groups.items():
        for name, vector in vectors.items():
            if added and vector.shape == (int(is_stored.sum()),):
                # What rounding has left, and an aggregation rule's state, begin at 0.
                start = whole * (name == "shared" and group != "moments")
                vectors[name] = start.to(vector.dtype).masked_scatter(is_stored, vector)
    return as_arrays(groups)


def _migrate(fields: dict[str, Any], version: int) -> None:
    if version < 7:  # Some files were read, divided or digested otherwise.
        fields["tally"]["may_differ"] = fields[LACKS_HEADS] = True


_FORMAT = TensorFormat("checkpoint", 7, _REMEDY, _migrate)
