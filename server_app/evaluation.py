"""Adds up the statistics that nodes report for one split, and turns them into scores."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import Split
from absa_fl.runs.metrics import POOL
from absa_fl.tasks.comparison import Paired
from absa_fl.tasks.metrics import Scores
from server_app.federation import Federation
from server_app.nodes.transport import NodeStatistics


class _Part(NamedTuple):
    node: str
    dataset: str


class Evaluation:
    """The statistics of the nodes that have answered for all of their examples in `split`.

    Found aspects are scored at `threshold`, or without one, at the best for these statistics.
    """

    def __init__(self, federation: Federation, split: Split, threshold: float | None) -> None:
        self._federation, self._split, self._threshold = federation, split, threshold
        self._reported: dict[_Part, Ints] = {}  # For the labels as the nodes report them.
        self._true: dict[_Part, Ints] = {}
        self._attention: dict[str, Floats] = {}
        self._examples: Counter[str] = Counter()
        self._units: Counter[str] = Counter()

    def add(self, node: str, statistics: NodeStatistics, examples: int) -> None:
        """Add what a node has reported for so many of its `examples`."""
        self._examples[node] += examples
        datasets = self._federation.nodes[node].datasets
        for totals, table in ((self._reported, statistics.reported), (self._true, statistics.true)):
            for dataset, counts in zip(datasets, () if table is None else table, strict=False):
                if counts.any():
                    part = _Part(node, dataset)
                    totals[part] = totals.get(part, 0) + counts

    def add_pooled(self, statistics: Ints) -> None:
        """Take the sum of the nodes' statistics, which they have corrected for their noise."""
        self._reported[_Part(POOL, POOL)] = statistics

    def add_attention(self, node: str, attention: Floats) -> None:
        """Add the memory's attention [units, topics] on some of a node's examples."""
        self._attention[node] = self._attention.get(node, 0) + attention.sum(axis=0)
        self._units[node] += len(attention)

    def drop_incomplete(self) -> None:
        """Forget the nodes that were away for a part of the split."""
        for node in _incomplete(self._federation, self._split, self._examples):
            self._reported = {
                part: counts for part, counts in self._reported.items() if part.node != node
            }
            self._attention.pop(node, None)

    @property
    def is_done(self) -> bool:
        """Whether some node has been scored, or there is nothing to score."""
        return bool(self._reported) or not self._federation.count(self._split)

    def by_node(self) -> dict[str, Scores]:
        return self._scores(self._reported, lambda part: part.node, noisy=True)

    def by_dataset(self) -> dict[str, Scores]:
        """Return each data set's scores, however many nodes hold it."""
        return self._scores(self._reported, lambda part: part.dataset, noisy=True)

    def true_by_dataset(self) -> dict[str, Scores]:
        """Return the scores on the true labels, which only simulated nodes with noise report."""
        return self._scores(self._true, lambda part: part.dataset, noisy=False)

    def mean_attention(self, node: str) -> list[float] | None:
        if node not in self._attention or not self._units[node]:
            return None
        return [float(total / self._units[node]) for total in self._attention[node]]

    def _scores(
        self, counts: Mapping[_Part, Ints], group: Callable[[_Part], str], noisy: bool
    ) -> dict[str, Scores]:
        task, threshold = self._federation.task, self._threshold
        if threshold is None:
            datasets = _grouped(counts, lambda part: part.dataset).values()
            threshold = task.best_threshold(
                [np.sum([counts[part] for part in parts], 0) for parts in datasets]
            )

        def noise_rate(part: _Part) -> float:
            return self._federation.noise_rate(part.node) if noisy and part.node != POOL else 0

        return {
            name: task.scores([counts[p] for p in parts], [*map(noise_rate, parts)], threshold)
            for name, parts in sorted(_grouped(counts, group).items())
        }


class Pairing:
    """Adds up the nodes' outcomes of a baseline and a model on their test data."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._parts: dict[str, list[Paired]] = {}  # By data set.
        self._examples: Counter[str] = Counter()

    def add(self, node: str, by_dataset: Sequence[Paired], examples: int) -> None:
        """Add what a node has reported for so many of its `examples`."""
        self._examples[node] += examples
        for dataset, paired in zip(self._federation.nodes[node].datasets, by_dataset, strict=True):
            if len(paired.texts):
                corrected = paired.corrected(self._federation.noise_rate(node))
                self._parts.setdefault(dataset, []).append(corrected)

    def by_dataset(self) -> dict[str, Paired]:
        """Return the outcomes of the data sets whose nodes have answered for every example."""
        away = _incomplete(self._federation, "test", self._examples)
        return {
            name: Paired.join(parts)
            for name, parts in sorted(self._parts.items())
            if self._federation.holders(name).isdisjoint(away)
        }


def _grouped(parts: Iterable[_Part], group: Callable[[_Part], str]) -> dict[str, list[_Part]]:
    groups: dict[str, list[_Part]] = {}
    for part in parts:
        groups.setdefault(group(part), []).append(part)
    return groups


def _incomplete(federation: Federation, split: Split, answered: Counter[str]) -> list[str]:
    """Return the nodes that have `answered` for fewer examples than they hold in `split`."""
    every = np.arange(federation.count(split))
    return list(federation.count_by_node(split, every) - answered)
