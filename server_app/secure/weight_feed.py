"""Sends each node as little of the shared weights as it needs. See protocol/weights.py."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from flwr.app import Message, RecordDict
from pydantic import BaseModel

from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays, Parsed
from server_app.nodes.manager import NodeManager


class Offer(NamedTuple):
    """The present weights, in each form that a node may need."""

    digest: bytes
    whole: Arrays
    shorter: Mapping[bytes, Arrays]  # By the digest of the weights that a node must hold.


class WeightFeed:
    """Remembers which weights each node held when it last answered, unless it has restarted."""

    def __init__(self, manager: NodeManager, offer: Callable[[], Offer]) -> None:
        self.manager, self._offer = manager, offer
        self._held: dict[tuple[str, int], bytes] = {}

    def ask(
        self,
        kind: str,
        requests: Mapping[str, BaseModel],
        read: Callable[[str, RecordDict], Parsed],
    ) -> dict[str, Parsed]:
        """Do as `ask_all`, with the weights. A node that fails gets all of them the next time."""
        offer, contents = self._offer(), {}
        for name, request in requests.items():
            arrays = offer.shorter.get(self._held.pop(self._key(name), b""), offer.whole)
            contents[name] = records.pack(request.model_dump(mode="json"), arrays)
        answers = ask_all(self.manager, kind, contents, read)
        self._held |= dict.fromkeys(map(self._key, answers), offer.digest)
        return answers

    def _key(self, name: str) -> tuple[str, int]:
        return name, self.manager.encodings[name]


def ask_all(
    manager: NodeManager,
    kind: str,
    contents: Mapping[str, RecordDict],
    read: Callable[[str, RecordDict], Parsed],
) -> dict[str, Parsed]:
    """Send each present node its content, and return what `read` makes of the valid replies."""
    present = [name for name in contents if name in manager.present]
    manager.push(Message(contents[name], manager.ids[name], kind) for name in present)
    return manager.read_replies(manager.pull(), read)
