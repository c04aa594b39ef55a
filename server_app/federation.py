"""The nodes as the server sees them: who they are, and one exchange with them at a time."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import takewhile
from typing import Any

import numpy as np
from flwr.app import Message, RecordDict
from flwr.serverapp import Grid
from pydantic import BaseModel

from absa_fl import interrupt, protocol
from absa_fl.data.example import SPLITS, Split
from absa_fl.encoding import Codec
from absa_fl.errors import AbsaError
from absa_fl.inputs import Ints

TIMEOUT_SECONDS = 600.0
_POLL_SECONDS = 0.005


class NodeFailure(AbsaError):
    """A node gave an error, a wrong answer or no answer."""


class Traffic(BaseModel):
    """Bytes of message content, by the node's name. Flower's own framing is not counted."""

    to_node: Counter[str] = Counter()
    from_node: Counter[str] = Counter()


class Federation:
    def __init__(self, grid: Grid, timeout: float = TIMEOUT_SECONDS) -> None:
        self.grid = grid
        self.nodes: dict[int, protocol.Introduction] = {}  # By Flower's id, in order of name.
        self.traffic = Traffic()
        self.round_trip = 0.0
        self._timeout = timeout
        self._waiting: dict[str, int] = {}
        self._pushed_at = 0.0
        # For each split, where each node's examples begin in the pooled order and in its own.
        self._bounds: dict[Split, Ints] = {}
        self._first_rows: dict[Split, list[int]] = {}

    def meet(self) -> None:
        """Wait until every node has joined and introduced itself."""
        deadline = time.monotonic() + self._timeout
        met: dict[int, protocol.Introduction] = {}
        while not met or len(met) < max(node.federation_size for node in met.values()):
            if new := [node for node in self.grid.get_node_ids() if node not in met]:
                answers = self.ask(protocol.HELLO, dict.fromkeys(new, protocol.pack()))
                met |= {node: protocol.Introduction(**answers[node][0]) for node in new}
            elif time.monotonic() > deadline:
                raise NodeFailure(
                    f"Only {len(met)} nodes joined in {self._timeout:g} s. Start the others."
                )
            else:
                _wait()
        self.nodes = dict(sorted(met.items(), key=lambda item: item[1].name))
        for counts in (self.traffic.to_node, self.traffic.from_node):
            counts.update({met[node].name: counts.pop(str(node)) for node in met})
        self._pool(self.datasets)

    @contextmanager
    def only(self, dataset: str) -> Iterator[None]:
        """Inside, the pooled examples are those of one data set."""
        self._pool([dataset])
        try:
            yield
        finally:
            self._pool(self.datasets)

    def _pool(self, datasets: list[str]) -> None:
        for split in SPLITS:
            sizes, self._first_rows[split] = [0], []
            for node in self.nodes.values():
                held = [(name in datasets, counts[split]) for name, counts in node.datasets.items()]
                sizes.append(sum(count for pooled, count in held if pooled))
                before = takewhile(lambda one: not one[0], held)
                self._first_rows[split].append(sum(count for _, count in before))
            self._bounds[split] = np.cumsum(sizes)

    def encode(self, codec: Codec) -> list[protocol.ShardSummary]:
        answers = self.ask(protocol.ENCODE, dict.fromkeys(self.nodes, protocol.pack(asdict(codec))))
        return [protocol.ShardSummary(**answers[node][0]) for node in self.nodes]

    @property
    def source(self) -> str:
        return next(iter(self.nodes.values())).source

    @property
    def datasets(self) -> list[str]:
        return sorted({name for node in self.nodes.values() for name in node.datasets})

    @property
    def skipped(self) -> dict[str, dict[str, int]]:
        """By data set. Nodes that share one have read the same files."""
        return {name: why for node in self.nodes.values() for name, why in node.skipped.items()}

    def count(self, split: Split) -> int:
        return int(self._bounds[split][-1])

    def locate(self, split: Split, examples: Ints) -> dict[int, tuple[Ints, Ints]]:
        """For each node: the places in `examples` that it holds, and its own rows for them."""
        bounds = self._bounds[split]
        holders = np.searchsorted(bounds, examples, side="right") - 1
        located: dict[int, tuple[Ints, Ints]] = {}
        for index, node in enumerate(self.nodes):
            places = np.flatnonzero(holders == index)
            located[node] = (
                places,
                examples[places] - bounds[index] + self._first_rows[split][index],
            )
        return located

    def ask(
        self, kind: str, contents: Mapping[int, RecordDict]
    ) -> dict[int, tuple[dict[str, Any], protocol.Arrays]]:
        self.push(Message(content, node, kind) for node, content in contents.items())
        return {reply.metadata.src_node_id: protocol.unpack(reply.content) for reply in self.pull()}

    def push(self, messages: Iterable[Message]) -> None:
        outgoing = list(messages)
        for message in outgoing:
            name = self._name(message.metadata.dst_node_id)
            self.traffic.to_node[name] += protocol.size(message.content)
        self._pushed_at = time.monotonic()
        ids = list(self.grid.push_messages(outgoing))
        if len(ids) != len(outgoing):
            raise NodeFailure("Flower refused a message for a node. Check that all nodes are up.")
        self._waiting = {
            id_: message.metadata.dst_node_id for id_, message in zip(ids, outgoing, strict=True)
        }

    def pull(self) -> list[Message]:
        """The replies to the last `push`."""
        deadline = time.monotonic() + self._timeout
        replies, waited = [], False
        while self._waiting:
            for reply in self.grid.pull_messages(list(self._waiting)):
                # An error that Flower makes for a dead node does not carry that node's id.
                node = self._waiting.pop(reply.metadata.reply_to_message_id)
                if reply.has_error():
                    raise self.failure(node, f"failed: {reply.error.reason}")
                self.traffic.from_node[self._name(node)] += protocol.size(reply.content)
                replies.append(reply)
            if self._waiting:
                if time.monotonic() > deadline:
                    silent = next(iter(self._waiting.values()))
                    raise self.failure(
                        silent, f"gave no answer in {self._timeout:g} s. Check that it is running."
                    )
                waited = True
                _wait()
        # Replies that were already there tell only that the trip took no longer than this.
        elapsed = time.monotonic() - self._pushed_at
        self.round_trip = elapsed if waited else min(self.round_trip, elapsed)
        return replies

    def failure(self, node: int, what: str) -> NodeFailure:
        return NodeFailure(f"{self.nodes[node].name if node in self.nodes else 'A node'} {what}")

    def _name(self, node: int) -> str:
        return self.nodes[node].name if node in self.nodes else str(node)


def _wait() -> None:
    interrupt.check()
    time.sleep(_POLL_SECONDS)
