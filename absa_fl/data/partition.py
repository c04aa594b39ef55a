"""Spreads the pooled texts of all data sets over a simulation's nodes.

    iid              every node gets an equal share of each data set
    dirichlet:0.5    each polarity's texts go to the nodes in shares drawn from Dirichlet(0.5)

The second is the usual label skew (Hsu, Qi and Brown 2019): the lower alpha, the fewer polarities
a node has. A text stays whole and in its split, and counts under its commonest polarity.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.data.document import POLARITIES, SPLITS, Document, Split, polarity_examples
from absa_fl.data.hold_out import Texts, flattened
from absa_fl.errors import AbsaError

_LOWEST_ALPHA, _HIGHEST_ALPHA = 0.001, 1e6
_NO_POLARITY = len(POLARITIES)  # The class of a text without an aspect.


def checked_partition(name: str) -> str:
    """Return the name in its one spelling."""
    kind, colon, alpha = (part.strip() for part in name.lower().partition(":"))
    if kind == "iid" and not colon:
        return kind
    with suppress(ValueError):
        if kind == "dirichlet" and _LOWEST_ALPHA <= float(alpha) <= _HIGHEST_ALPHA:
            return f"{kind}:{float(alpha):g}"
    raise ValueError(
        f"Input should be iid or dirichlet:ALPHA, with an alpha from {_LOWEST_ALPHA} to "
        f"{_HIGHEST_ALPHA:,.0f} as in dirichlet:0.5"
    )


@dataclass(frozen=True)
class Partition:
    name: str  # As `checked_partition` returns it.
    seed: int

    def part(
        self, datasets: Mapping[str, Mapping[Split, Texts]], node: int, nodes: int
    ) -> dict[str, dict[Split, list[Document]]]:
        """Return one node's rows by data set. Every node works out the same partition."""
        generator = np.random.default_rng(self.seed)
        shares = self._shares(generator, nodes)
        part: dict[str, dict[Split, Texts]] = {}
        for split in SPLITS:
            pooled = [(name, text) for name, splits in datasets.items() for text in splits[split]]
            holders: Ints = np.arange(len(pooled)) % nodes
            if shares is not None:
                holders = _by_class(np.array([_class_of(t) for _, t in pooled]), shares, generator)
            if split == "train":
                _give_each_one(holders, nodes)
            for index in np.flatnonzero(holders == node):
                name, text = pooled[index]
                part.setdefault(name, {one: [] for one in SPLITS})[split].append(text)
        return {
            name: {split: flattened(texts) for split, texts in part[name].items()}
            for name in datasets
            if name in part
        }

    def _shares(self, generator: np.random.Generator, nodes: int) -> Floats | None:
        """Return the nodes' shares of each class, [classes, nodes], or None for equal ones."""
        if not (alpha := self.name.partition(":")[2]):
            return None
        return generator.dirichlet(np.full(nodes, float(alpha)), _NO_POLARITY + 1)


def _class_of(text: list[Document]) -> int:
    labels = Counter(example.label for example in polarity_examples(text))
    return max(sorted(labels), key=labels.__getitem__, default=_NO_POLARITY)


def _by_class(classes: Ints, shares: Floats, generator: np.random.Generator) -> Ints:
    """Return each text's node."""
    holders = np.zeros(len(classes), dtype=np.int64)
    for label, own_shares in enumerate(shares):
        texts = generator.permutation(np.flatnonzero(classes == label))
        places = (np.arange(len(texts)) + 0.5) / max(len(texts), 1)
        holders[texts] = np.searchsorted(np.cumsum(own_shares)[:-1], places)
    return holders


def _give_each_one(holders: Ints, nodes: int) -> None:
    """Move a training text from the largest node to each that has none."""
    if len(holders) < nodes:
        raise AbsaError(
            f"There are {len(holders):,} training texts for {nodes:,} nodes. Use fewer nodes."
        )
    for empty in np.setdiff1d(np.arange(nodes), holders):
        holders[np.argmax(holders == np.bincount(holders).argmax())] = empty
