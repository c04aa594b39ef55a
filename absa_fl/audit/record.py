"""The messages of a run, as its server has them, and what an attack makes of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from absa_fl.arrays import Floats
from absa_fl.features.encoding import Featurizer
from absa_fl.model.subspace import PrivateStart
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import Encode
from absa_fl.protocol.secure import Round

Place = tuple[int, int]  # A node, and one of its training rows.


@dataclass(frozen=True)
class Exchange:
    node: int
    kind: str
    asked: dict[str, Any]  # Fields and arrays together.
    answer: dict[str, Any]


class Recorder:
    """Stands between the server and the nodes' app."""

    def __init__(self, app: ClientAppCallable) -> None:
        self.exchanges: list[Exchange] = []
        self.contexts: dict[int, Context] = {}  # The nodes' own, and so for scoring alone.
        self.last_weights: Floats = np.zeros(0)
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        self.contexts[context.node_id] = context
        if reply.has_content():
            asked, answer = (
                {**fields, **arrays}
                for fields, arrays in map(records.unpack, (message.content, reply.content))
            )
            self.last_weights = asked.pop("weights", self.last_weights)  # Too large to keep all.
            kind = message.metadata.message_type
            self.exchanges.append(Exchange(context.node_id, kind, asked, answer))
        return reply

    def featurizer(self) -> Featurizer:
        """Return the featurizer that the server sent."""
        asked = (one.asked.get("featurizer", one.asked) for one in self.exchanges)
        return Encode(**next(one for one in asked if "tokenizer_json" in one))

    def private_start(self) -> PrivateStart:
        asked = next(one.asked for one in self.exchanges if one.kind == kinds.PREPARE)
        return PrivateStart.from_arrays({name: asked[name] for name in asked if "/" in name})


@dataclass(frozen=True)
class Source:
    """The examples that a finding is about: one `row`, those of a `round`, or all of `nodes`."""

    nodes: tuple[int, ...]
    row: int | None = None
    round: Round | None = None


Claim = tuple[Source, list[int]]  # Token ids or labels, and the examples that they are said of.


@dataclass
class Findings:
    """Each list holds one attack's claims."""

    tokens: dict[str, list[Claim]] = field(default_factory=dict)
    # A claim has the label of each aspect of its row, or one label for all aspects.
    labels: dict[str, list[Claim]] = field(default_factory=dict)
