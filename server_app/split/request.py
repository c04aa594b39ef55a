"""Divides one question about pooled examples among their nodes, and joins the answers."""

from collections.abc import Iterable

import numpy as np
from flwr.app import Message

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import POLARITIES, Split
from absa_fl.features.inputs import NO_INPUTS, Inputs
from absa_fl.protocol import kinds, records
from absa_fl.protocol.records import Arrays
from absa_fl.tasks.loss import Loss
from server_app.federation import Federation
from server_app.nodes.validation import InvalidReply, check_answer, reading

NO_EXAMPLES: Ints = np.empty(0, dtype=np.int64)
NO_LOGITS: Floats = np.empty((0, len(POLARITIES)))
_NOTHING = NO_EXAMPLES, NO_EXAMPLES

Answers = dict[str, Arrays]  # By node.


class Request:
    """Has the nodes grade `logits` for the examples `graded`, and send the inputs of `wanted`.

    Nodes may be away, so what comes back is given with its places in `graded` or `wanted`.
    """

    def __init__(
        self,
        federation: Federation,
        split: Split,
        graded: Ints = NO_EXAMPLES,
        logits: Floats = NO_LOGITS,
        wanted: Ints = NO_EXAMPLES,
    ) -> None:
        self._federation, self._split, self._logits = federation, split, logits
        self._graded = federation.locate(split, graded)
        self._wanted = federation.locate(split, wanted)
        self._kind = ""

    def messages(self, kind: str, **shared: Floats) -> list[Message]:
        """Only nodes that have a part in the request get a message."""
        self._kind, attendance, messages = kind, self._federation.attendance, []
        for node in sorted(attendance.present & (self._graded | self._wanted).keys()):
            places, graded = self._graded.get(node, _NOTHING)
            _, wanted = self._wanted.get(node, _NOTHING)
            arrays = {"graded": graded, "logits": self._logits[places], "wanted": wanted}
            content = records.pack({"split": self._split}, arrays | shared)
            messages.append(Message(content, attendance.ids[node], kind))
        return messages

    def answers(self, replies: Iterable[Message]) -> Answers:
        """Those that pass the checks, in order of name."""
        federation, answers = self._federation, {}
        assert federation.limits
        for reply in replies:
            node = federation.attendance.transport.names[reply.metadata.src_node_id]
            logits = self._logits[self._graded.get(node, _NOTHING)[0]]
            wanted = len(self._wanted.get(node, _NOTHING)[0])
            datasets = len(federation.nodes[node].datasets)
            try:
                with reading(reply):
                    _, answer = records.unpack(reply.content)
                    check_answer(self._kind, answer, logits, wanted, datasets, federation.limits)
            except InvalidReply as error:
                federation.attendance.reject(node, str(error))
            else:
                answers[node] = answer
        return dict(sorted(answers.items()))

    def exchange(self, kind: str, **shared: Floats) -> Answers:
        self._federation.attendance.push(self.messages(kind, **shared))
        return self.answers(self._federation.attendance.pull())

    def fetch(self) -> tuple[Ints, Inputs]:
        return self.inputs(self.exchange(kinds.INPUTS))

    def inputs(self, answers: Answers) -> tuple[Ints, Inputs]:
        places, order = _in_order(self._wanted, answers)
        joined = Inputs.join([NO_INPUTS, *map(Inputs.from_arrays, answers.values())])
        return places, joined.take(order)

    def loss(self, answers: Answers) -> tuple[Ints, Loss]:
        places, order = _in_order(self._graded, answers)
        values = np.concatenate([np.empty(0), *(one["loss"] for one in answers.values())])
        gradient = np.concatenate([NO_LOGITS, *(one["gradient"] for one in answers.values())])
        return places, Loss(values, gradient).take(order)


def _in_order(located: dict[str, tuple[Ints, Ints]], answers: Answers) -> tuple[Ints, Ints]:
    """The places that `answers` cover, ascending, and the order that puts their rows so."""
    places = np.concatenate([NO_EXAMPLES, *(located.get(node, _NOTHING)[0] for node in answers)])
    order = np.argsort(places)
    return places[order], order
