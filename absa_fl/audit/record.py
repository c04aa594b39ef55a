"""The messages of a run, as its server has them, and what an attack makes of them."""

from dataclasses import dataclass, field
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from absa_fl.features.encoding import Featurizer
from absa_fl.protocol import records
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
        self._app = app

    def __call__(self, message: Message, context: Context) -> Message:
        reply = self._app(message, context)
        self.contexts[context.node_id] = context
        if reply.has_content():
            asked, answer = (
                {**fields, **arrays}
                for fields, arrays in map(records.unpack, (message.content, reply.content))
            )
            asked.pop("weights", None)  # The server's own, and large.
            kind = message.metadata.message_type
            self.exchanges.append(Exchange(context.node_id, kind, asked, answer))
        return reply

    def featurizer(self) -> Featurizer:
        """Return the featurizer that the server sent."""
        asked = (one.asked.get("featurizer", one.asked) for one in self.exchanges)
        return Encode(**next(one for one in asked if "tokenizer_json" in one))


@dataclass(frozen=True)
class Source:
    """The examples that a finding is about: one `row`, those of a `round`, or all of `nodes`."""

    nodes: tuple[int, ...]
    row: int | None = None
    round: Round | None = None


@dataclass
class Findings:
    """Each list holds one attack's claims."""

    tokens: dict[str, list[tuple[Source, list[int]]]] = field(default_factory=dict)
    # A claim has the label of each aspect of its row, or one label for all aspects.
    labels: dict[str, list[tuple[Source, list[int]]]] = field(default_factory=dict)
