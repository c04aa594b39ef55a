"""Divides one question about pooled examples among their nodes, and joins the answers."""

from collections.abc import Iterable

import numpy as np
from flwr.app import Message

from absa_fl import protocol
from absa_fl.data.example import POLARITIES, Split
from absa_fl.inputs import Floats, Inputs, Ints
from server_app.federation import Federation

NO_EXAMPLES: Ints = np.empty(0, dtype=np.int64)
NO_LOGITS: Floats = np.empty((0, len(POLARITIES)))


class Request:
    """Has the nodes grade `logits` for the examples `graded`, and send the inputs of `wanted`."""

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

    def messages(self, kind: str, **shared: Floats) -> list[Message]:
        """Only nodes that have a part in the request get a message."""
        messages = []
        for node in self._federation.nodes:
            (places, graded), (_, wanted) = self._graded[node], self._wanted[node]
            if len(graded) or len(wanted):
                arrays = {"graded": graded, "logits": self._logits[places], "wanted": wanted}
                content = protocol.pack({"split": self._split}, arrays | shared)
                messages.append(Message(content, node, kind))
        return messages

    def fetch(self) -> Inputs:
        self._federation.push(self.messages(protocol.INPUTS))
        return self.inputs(by_node(self._federation.pull()))

    def inputs(self, answers: dict[int, protocol.Arrays]) -> Inputs:
        parts = []
        for node, answer in answers.items():
            self._checked(node, answer, "lengths", len(self._wanted[node][0]))
            parts.append(Inputs.from_arrays(answer))
        places = np.concatenate([self._wanted[node][0] for node in answers])
        return Inputs.join(parts).take(np.argsort(places))

    def loss(self, answers: dict[int, protocol.Arrays]) -> protocol.Arrays:
        loss, gradient = np.empty(len(self._logits)), np.empty_like(self._logits)
        for node, answer in answers.items():
            places, _ = self._graded[node]
            loss[places] = self._checked(node, answer, "loss", len(places))
            gradient[places] = self._checked(node, answer, "gradient", len(places), len(POLARITIES))
        return {"loss": loss, "gradient": gradient}

    def confusion(self, answers: dict[int, protocol.Arrays]) -> dict[str, Floats]:
        """[data sets, 3, 3], by the node's name."""
        nodes, classes = self._federation.nodes, len(POLARITIES)
        return {
            nodes[node].name: self._checked(
                node, answer, "confusion", len(nodes[node].datasets), classes, classes
            )
            for node, answer in answers.items()
        }

    def total(self, answers: dict[int, protocol.Arrays], name: str, *shape: int) -> Floats:
        nodes = (node for node in self._federation.nodes if node in answers)
        total: Floats = np.sum([self._checked(n, answers[n], name, *shape) for n in nodes], axis=0)
        return total

    def _checked(self, node: int, answer: protocol.Arrays, name: str, *shape: int) -> Floats:
        array = answer.get(name)
        if array is None or array.shape != shape or not np.isfinite(array).all():
            raise self._federation.failure(
                node, f"sent `{name}` in the wrong shape, or not finite. Reinstall absa-fl there."
            )
        return array


def by_node(replies: Iterable[Message]) -> dict[int, protocol.Arrays]:
    return {reply.metadata.src_node_id: protocol.unpack(reply.content)[1] for reply in replies}
