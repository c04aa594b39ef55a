"""One exchange with the nodes in split mode: a request about pooled examples, and its reply.

A request is divided among the nodes that hold its examples, and their answers are joined again.
Every answer is checked first, so nothing unchecked reaches the model.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.core.arrays import Floats, Ints, ranges, starts
from absa_fl.data.categories import MOST_CATEGORIES
from absa_fl.data.document import Split
from absa_fl.data.rows import MAX_TEXT_CHARACTERS
from absa_fl.federation import kinds, records
from absa_fl.federation.records import Arrays, ProtocolError, checked_array, checked_paired
from absa_fl.tasks.base import Loss, Task
from absa_fl.tasks.calibration import TEMPERATURES
from absa_fl.tasks.comparison import Paired
from absa_fl.tasks.encoding import NAME_TOKENS
from absa_fl.tasks.found import Found
from absa_fl.tasks.inputs import NO_INPUTS, HeadNumber, InputLimits, Inputs
from server_app.federation import Federation, Located
from server_app.nodes.transport import NodeStatistics, checked_statistics

NO_EXAMPLES: Ints = np.empty(0, dtype=np.int64)

_NOTHING = Located(NO_EXAMPLES, NO_EXAMPLES)
_ONLY_WHEN_FINDING = {"heads", "partners", "name_tokens", "name_lengths", "name_counts"}
_ROUNDING = 1e-6  # By which a node's numbers may pass their exact bounds.


class BatchRequest(NamedTuple):
    """Asks for the loss or the statistics of `loss_examples`, and the inputs of `input_examples`.

    The logits are None if the server has not seen the examples yet. The nodes then take logits of
    0, and the same examples must be the `input_examples`, from which the server learns their units.
    """

    split: Split
    loss_examples: Ints = NO_EXAMPLES  # [B]
    logits: Floats | None = None  # [U, C]
    unit_counts: Ints = NO_EXAMPLES  # [B]
    input_examples: Ints = NO_EXAMPLES
    found: Found | None = None  # In `loss_examples`, for the statistics of a model that finds them.

    def output_at(self, places: Ints) -> Arrays:
        """Return the model's answers for these places in `loss_examples`, for one node."""
        arrays: Arrays = {}
        if self.logits is not None:
            arrays["logits"] = self.logits[self.units_at(places)]
        if self.found:
            arrays |= self.found.take(places, len(self.loss_examples)).arrays()
        return arrays

    def units_at(self, places: Ints) -> Ints:
        """Return the rows of `logits` that belong to these places in `loss_examples`."""
        return ranges(starts(self.unit_counts)[places], self.unit_counts[places])

    def arrays(self) -> Arrays:
        fields = self._asdict()
        arrays = {name: fields[name] for name in fields if isinstance(fields[name], np.ndarray)}
        return arrays | (self.found.arrays() if self.found else {})

    @classmethod
    def from_arrays(cls, split: Split, arrays: Arrays) -> "BatchRequest":
        fields: dict[str, Any] = {name: arrays[name] for name in arrays.keys() & cls._fields}
        found = Found.from_arrays(arrays) if "aspects" in arrays else None
        return cls(split, **fields, found=found)


class BatchReply(NamedTuple):
    """The nodes' answers in the order of the request. Those of nodes that are away are missing."""

    loss_places: Ints  # The places in `loss_examples` that `loss` covers.
    loss: Loss
    input_places: Ints  # The places in `input_examples` that `inputs` covers.
    inputs: Inputs

    def arrays(self) -> Arrays:
        places: Arrays = {"loss_places": self.loss_places, "input_places": self.input_places}
        return places | vars(self.loss) | self.inputs.arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "BatchReply":
        loss, inputs = Loss(arrays["values"], arrays["gradient"]), Inputs.from_arrays(arrays)
        return cls(arrays["loss_places"], loss, arrays["input_places"], inputs)


class BatchExchange:
    """One `request`, sent as messages of one `kind`. `limits` bound the inputs that may come."""

    def __init__(
        self, federation: Federation, limits: InputLimits, kind: str, request: BatchRequest
    ) -> None:
        self._federation, self._manager = federation, federation.manager
        self._task = federation.task
        self._limits, self._kind, self._request = limits, kind, request
        self._for_loss = federation.locate(request.split, request.loss_examples)
        self._for_inputs = federation.locate(request.split, request.input_examples)

    def messages(self, more: Callable[[Ints], Arrays] = lambda places: {}) -> list[Message]:
        """Return a message for each present node that has a part in the request.

        `more` gives further arrays, from the node's places in `loss_examples`.
        """
        messages = []
        for node in sorted(self._manager.present & (self._for_loss | self._for_inputs).keys()):
            places, rows = self._for_loss.get(node, _NOTHING)
            input_rows = self._for_inputs.get(node, _NOTHING).rows
            arrays: Arrays = {"loss_rows": rows, "input_rows": input_rows}
            arrays |= self._request.output_at(places) | more(places)
            if self._kind == kinds.CALIBRATE:
                arrays["temperatures"] = TEMPERATURES
            content = records.pack({"split": self._request.split}, arrays)
            messages.append(Message(content, self._manager.ids[node], self._kind))
        return messages

    def send_and_wait(self) -> list[Message]:
        """Send the request, and return the replies that come."""
        self._manager.push(self.messages())
        return self._manager.pull()

    def count_of(self, node: str) -> int:
        """Return how many of the request's `loss_examples` this node holds."""
        return len(self._for_loss[node].rows)

    def units_of(self, node: str) -> Ints:
        """Return the rows of the request's logits that go to this node."""
        return self._request.units_at(self._for_loss.get(node, _NOTHING).places)

    def join(self, replies: Iterable[Message]) -> BatchReply:
        """Put the replies to an `INPUTS` or a `TRAIN` request into the request's order."""
        no_loss = Loss(np.empty(0), np.empty((0, self._task.logit_width)))

        def read(node: str, content: RecordDict) -> BatchReply:
            answer = records.unpack(content).arrays
            for_loss = self._for_loss.get(node, _NOTHING).places
            for_inputs = self._for_inputs.get(node, _NOTHING).places
            inputs = _checked_inputs(answer, len(for_inputs), self._limits, self._task)
            if self._kind == kinds.INPUTS:
                return BatchReply(for_loss, no_loss, for_inputs, inputs)
            if self._request.logits is None:
                logits = np.zeros((inputs.units, self._task.logit_width))
            else:
                logits = self._request.logits[self.units_of(node)]
            return BatchReply(for_loss, _checked_loss(answer, logits), for_inputs, inputs)

        nothing = BatchReply(NO_EXAMPLES, no_loss, NO_EXAMPLES, NO_INPUTS)
        parts = [nothing, *self._manager.read_replies(replies, read).values()]
        loss_places = np.concatenate([part.loss_places for part in parts])
        input_places = np.concatenate([part.input_places for part in parts])
        inputs = Inputs.join([part.inputs for part in parts])
        loss = Loss(
            np.concatenate([part.loss.values for part in parts]),
            np.concatenate([part.loss.gradient for part in parts]),
        )
        if self._request.logits is None:
            unit_order = inputs.units_of(np.argsort(loss_places))
        else:
            unit_order = np.argsort(self._request.units_at(loss_places))
        return BatchReply(
            np.sort(loss_places),
            loss.take(unit_order),
            np.sort(input_places),
            inputs.take(np.argsort(input_places)),
        )

    def statistics(self, replies: Iterable[Message]) -> dict[str, NodeStatistics]:
        """Return each node's statistics, from the replies to an `EVALUATE` request."""

        def read(node: str, content: RecordDict) -> NodeStatistics:
            answer, datasets = records.unpack(content).arrays, self._federation.nodes[node].datasets
            return checked_statistics(answer, self._task, self.count_of(node), len(datasets))

        return self._manager.read_replies(replies, read)

    def paired(self, baseline: BatchRequest, thresholds: Floats) -> dict[str, list[Paired]]:
        """Send a `COMPARE` request, and return each node's outcomes by data set."""

        def of_baseline(places: Ints) -> Arrays:
            output = baseline.output_at(places)
            renamed = {kinds.BASELINE + name: array for name, array in output.items()}
            return renamed | {"thresholds": thresholds}

        def read(node: str, content: RecordDict) -> list[Paired]:
            answer, datasets = records.unpack(content).arrays, self._federation.nodes[node].datasets
            return checked_paired(answer, self._task, self.count_of(node), len(datasets))

        self._manager.push(self.messages(of_baseline))
        return self._manager.read_replies(self._manager.pull(), read)

    def calibration_losses(self) -> dict[str, Floats]:
        """Send a `CALIBRATE` request, and return each node's summed loss at every temperature."""

        def read(node: str, content: RecordDict) -> Floats:
            logits = np.asarray(self._request.logits)[self.units_of(node)]
            most = len(logits) * _largest_loss(logits) / TEMPERATURES.min()
            answer = records.unpack(content).arrays
            return checked_array(answer, "losses", np.float64, TEMPERATURES.shape, 0, most)

        return self._manager.read_replies(self.send_and_wait(), read)


def _checked_inputs(answer: Arrays, examples: int, limits: InputLimits, task: Task) -> Inputs:
    """Return the inputs of so many `examples`, if the model can read them."""
    lengths = checked_array(answer, "lengths", np.int32, (examples,), 1, limits.length)
    tokens = (int(lengths.sum()),)
    checked_array(answer, "tokens", np.int32, tokens, 0, limits.tokens - 1)
    checked_array(answer, "segments", np.int8, tokens, 0, limits.segments - 1)
    units = checked_array(answer, "unit_counts", np.int32, (examples,), 1, task.max_units)
    first, after = checked_array(answer, "spans", np.int32, (int(units.sum()), 2), 0).T
    if ((first >= after) | (after > np.repeat(lengths, units))).any():
        raise ProtocolError("`spans` that lie outside their examples")
    if task.finds_aspects:
        heads = checked_array(answer, "heads", np.int8, first.shape, 0, len(task.heads) - 1)
        first, after = checked_array(answer, "partners", np.int32, (len(heads), 2), 0).T
        too_short = after - first < (heads == HeadNumber.LINK)  # Only a link needs a partner.
        if (too_short | (after > np.repeat(lengths, units))).any():
            raise ProtocolError("`partners` that lie outside their examples")
        _check_category_names(answer, limits, heads, units)
    elif unexpected := answer.keys() & _ONLY_WHEN_FINDING:
        raise ProtocolError(f"`{min(unexpected)}`, which this run has no use for")
    counts = checked_array(answer, "word_counts", np.int32, (examples,), 0, MAX_TEXT_CHARACTERS)
    checked_array(answer, "words", np.int32, (int(counts.sum()),), 0, limits.words - 1)
    return Inputs.from_arrays(answer)


def _check_category_names(answer: Arrays, limits: InputLimits, heads: Ints, units: Ints) -> None:
    """Check the examples' lists, and that each filed opinion has a unit for all of its list."""
    counts = checked_array(answer, "name_counts", np.int32, units.shape, 0, MOST_CATEGORIES)
    lengths = checked_array(answer, "name_lengths", np.int32, (int(counts.sum()),), 0, NAME_TOKENS)
    checked_array(answer, "name_tokens", np.int32, (int(lengths.sum()),), 0, limits.tokens - 1)
    examples = np.repeat(np.arange(len(units)), units)
    filed = np.bincount(examples[heads == HeadNumber.CATEGORY], minlength=len(units))
    if np.where(counts, filed % counts.clip(min=1), filed).any():
        raise ProtocolError("`heads` that do not fit their examples' lists of categories")


def _checked_loss(answer: Arrays, logits: Floats) -> Loss:
    """Return a node's loss at `logits` [U, C], if some labels could have given it."""
    bound = 1 + _ROUNDING
    gradient = checked_array(answer, "gradient", np.float64, logits.shape, -bound, bound)
    if (np.abs(gradient.sum(axis=1)) > _ROUNDING).any():
        raise ProtocolError("a `gradient` that no label can give")
    values = checked_array(answer, "loss", np.float64, (len(logits),), 0, _largest_loss(logits))
    return Loss(values, gradient)


def _largest_loss(logits: Floats) -> float:
    """Return the largest loss that any label can give one unit."""
    return float((np.ptp(logits) if len(logits) else 0) + np.log(logits.shape[1]) + _ROUNDING)
