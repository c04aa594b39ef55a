"""Registers a run's nodes, and numbers their examples as one pool, node after node."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from flwr.app import RecordDict

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import SPLITS, Split
from absa_fl.federation.messages import NodeInfo, ShardSummary
from absa_fl.tasks.base import Task
from server_app.nodes.joining import wait_for_ready_nodes
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member


class Located(NamedTuple):
    """One node's share of a list of pooled examples."""

    places: Ints  # Where they stand in that list.
    rows: Ints  # What the node calls them.


class Federation:
    """Translates between the pool's numbers, which the schedule uses, and each node's own rows."""

    def __init__(self, manager: NodeManager, task: Task) -> None:
        self.manager, self.task, self.traffic = manager, task, manager.transport.traffic
        self.nodes: dict[str, NodeInfo] = {}  # In order of name.
        # For each split, where each node's examples begin in the pooled order and in its own.
        self._bounds: dict[Split, Ints] = {}
        self._first_rows: dict[Split, list[int]] = {}
        self._noise_rates: Floats = np.zeros(0)  # Of each node's labels.

    def register(
        self, known: dict[str, Member] | None = None, languages: Callable[[], list[str]] = list
    ) -> None:
        """Wait for the nodes that are ready, unless they are `known` from before.

        `languages` gives the encoder's, and is not called before a node has connected.
        """
        finds = self.task.finds_aspects
        self.manager.members = known or wait_for_ready_nodes(self.manager, finds, languages)
        self._follow_members()

    def encode(self, kind: str, content: RecordDict) -> None:
        """Have the nodes encode their data, once for however many models.

        A node that fails to is dropped, so the numbers of examples are final only after this.
        """
        if not self.manager.present:
            self.manager.encode_all(kind, content)
            self._follow_members()

    @contextmanager
    def only(self, dataset: str) -> Iterator[None]:
        """Pool only the examples of one data set, while the block runs."""
        self._pool([dataset])
        try:
            with self.manager.needing(self.holders(dataset)):
                yield
        finally:
            self._pool(self.datasets)

    @property
    def shards(self) -> dict[str, ShardSummary]:
        """What each node said about its data when it first encoded it."""
        return {
            name: member.summary for name, member in self.manager.members.items() if member.summary
        }

    @property
    def fingerprints(self) -> list[str]:
        return [shard.fingerprint for shard in self.shards.values()]

    @property
    def source(self) -> str:
        return next(iter(self.nodes.values())).source

    @property
    def datasets(self) -> list[str]:
        return sorted({name for node in self.nodes.values() for name in node.datasets})

    @property
    def skipped(self) -> dict[str, dict[str, int]]:
        """The skipped rows by data set. Nodes that share one have read the same files."""
        return {
            name: reasons for node in self.nodes.values() for name, reasons in node.skipped.items()
        }

    def holders(self, dataset: str) -> set[str]:
        return {name for name, node in self.nodes.items() if dataset in node.datasets}

    def count(self, split: Split) -> int:
        return int(self._bounds[split][-1])

    def locate(self, split: Split, examples: Ints) -> dict[str, Located]:
        """Divide pooled `examples` among the nodes that hold them."""
        names, holders, located = list(self.nodes), self._holder_of(split, examples), {}
        for index in np.unique(holders):
            places = np.flatnonzero(holders == index)
            rows = examples[places] - self._bounds[split][index] + self._first_rows[split][index]
            located[names[index]] = Located(places, rows)
        return located

    def count_by_node(self, split: Split, examples: Ints) -> Counter[str]:
        located = self.locate(split, examples)
        return Counter({name: len(part.rows) for name, part in located.items()})

    def noise_rate(self, node: str) -> float:
        return self.task.noise_rate(self.nodes[node].label_epsilon)

    def noise_rates(self, examples: Ints) -> Floats:
        """Return the rate of noise in the labels of each of these training examples."""
        return self._noise_rates[self._holder_of("train", examples)]

    def _holder_of(self, split: Split, examples: Ints) -> Ints:
        return np.searchsorted(self._bounds[split], examples, side="right") - 1

    def _follow_members(self) -> None:
        self.nodes = {name: member.introduction for name, member in self.manager.members.items()}
        self._noise_rates = np.array([*map(self.noise_rate, self.nodes)], float)
        self._pool(self.datasets)

    def _pool(self, datasets: list[str]) -> None:
        """Number the examples of these `datasets`, which stand together on each node."""
        for split in SPLITS:
            sizes, self._first_rows[split] = [0], []
            for node in self.nodes.values():
                counts = {name: by_split[split] for name, by_split in node.datasets.items()}
                sizes.append(sum(count for name, count in counts.items() if name in datasets))
                before = takewhile(lambda name: name not in datasets, counts)
                self._first_rows[split].append(sum(counts[name] for name in before))
            self._bounds[split] = np.cumsum(sizes)


def pools_scores(nodes: Mapping[str, NodeInfo]) -> bool:
    """Return whether the nodes' dev and test counts are sent only in a secure sum.

    A private run sends none. Otherwise, if one node keeps its counts, all are summed, as the
    others' would single it out of the sum.
    """
    private = any(node.privacy for node in nodes.values())
    return not private and not all(node.tells_scores("test") for node in nodes.values())
