"""Divides one request among the nodes that hold its examples, and checks and joins the replies."""

from collections.abc import Callable, Iterable

import numpy as np
from flwr.app import Message, RecordDict

from absa_fl.arrays import Floats, Ints
from absa_fl.features.inputs import NO_INPUTS, InputLimits, Inputs
from absa_fl.protocol import kinds, records
from absa_fl.protocol.paired import checked_paired
from absa_fl.protocol.records import Arrays
from absa_fl.tasks.calibration import TEMPERATURES
from absa_fl.tasks.loss import Loss
from absa_fl.tasks.outcomes import Paired
from server_app.federation import Federation, Located
from server_app.nodes.validation import NodeStatistics, checked_statistics
from server_app.split.request import NO_EXAMPLES, BatchReply, BatchRequest
from server_app.split.validation import checked_calibration_losses, checked_inputs, checked_loss

_NOTHING = Located(NO_EXAMPLES, NO_EXAMPLES)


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
            arrays: Arrays = {
                "loss_rows": self._for_loss.get(node, _NOTHING).rows,
                "input_rows": self._for_inputs.get(node, _NOTHING).rows,
            }
            places = self._for_loss.get(node, _NOTHING).places
            arrays |= self._request.output_at(places) | more(places)
            if self._kind == kinds.CALIBRATE:
                arrays["temperatures"] = TEMPERATURES
            content = records.pack({"split": self._request.split}, arrays)
            messages.append(Message(content, self._manager.ids[node], self._kind))
        return messages

    def send_and_wait(self) -> list[Message]:
        self._manager.push(self.messages())
        return self._manager.pull()

    def units_of(self, node: str) -> Ints:
        """Return the rows of the request's logits that go to this node."""
        return self._request.units_at(self._for_loss.get(node, _NOTHING).places)

    def join(self, replies: Iterable[Message]) -> BatchReply:
        """Put the replies to an `INPUTS` or a `TRAIN` request into the request's order."""
        no_loss = Loss(np.empty(0), np.empty((0, len(self._task.classes))))

        def read(node: str, content: RecordDict) -> BatchReply:
            answer = records.unpack(content).arrays
            for_loss = self._for_loss.get(node, _NOTHING).places
            for_inputs = self._for_inputs.get(node, _NOTHING).places
            inputs = checked_inputs(answer, len(for_inputs), self._limits, self._task)
            if self._kind == kinds.INPUTS:
                return BatchReply(for_loss, no_loss, for_inputs, inputs)
            if self._request.logits is None:
                logits = np.zeros((inputs.units, len(self._task.classes)))
            else:
                logits = self._request.logits[self.units_of(node)]
            return BatchReply(for_loss, checked_loss(answer, logits), for_inputs, inputs)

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
            examples, datasets = self._for_loss[node].rows, self._federation.nodes[node].datasets
            answer = records.unpack(content).arrays
            return checked_statistics(answer, self._task, len(examples), len(datasets))

        return self._manager.read_replies(replies, read)

    def paired(self, baseline: BatchRequest, thresholds: Floats) -> dict[str, list[Paired]]:
        """Send a `COMPARE` request, and return each node's outcomes by data set."""

        def of_baseline(places: Ints) -> Arrays:
            output = baseline.output_at(places).items()
            return {kinds.BASELINE + name: one for name, one in output} | {"thresholds": thresholds}

        def read(node: str, content: RecordDict) -> list[Paired]:
            examples, datasets = self._for_loss[node].rows, self._federation.nodes[node].datasets
            answer = records.unpack(content).arrays
            return checked_paired(answer, self._task, len(examples), len(datasets))

        self._manager.push(self.messages(of_baseline))
        return self._manager.read_replies(self._manager.pull(), read)

    def calibration_losses(self) -> dict[str, Floats]:
        """Send a `CALIBRATE` request, and return each node's summed loss at every temperature."""

        def read(node: str, content: RecordDict) -> Floats:
            logits = np.asarray(self._request.logits)[self.units_of(node)]
            return checked_calibration_losses(records.unpack(content).arrays, logits)

        return self._manager.read_replies(self.send_and_wait(), read)
