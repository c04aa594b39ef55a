"""The nodes' examples as one pool, numbered node after node."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from itertools import takewhile

import numpy as np
from flwr.app import RecordDict
from flwr.serverapp import Grid

from absa_fl.arrays import Floats, Ints
from absa_fl.config.settings import Settings
from absa_fl.data.example import SPLITS, Split
from absa_fl.features.inputs import InputLimits
from absa_fl.model.bundle import ModelBundle
from absa_fl.privacy.label_noise import noise_rate_for
from absa_fl.protocol import kinds, records
from absa_fl.protocol.messages import NodeInfo, ShardSummary
from server_app.nodes.handshake import register_nodes
from server_app.nodes.manager import NodeManager
from server_app.nodes.members import Member

FEWER_WORDS = "Make topics with a lower --vocab-size, and name them with --topics."


def featurizer_message(bundle: ModelBundle) -> RecordDict:
    content = records.pack(asdict(bundle.featurizer()))
    records.check_fits(records.size(content), "The tokenizer and the topic vocabulary", FEWER_WORDS)
    return content


class Federation:
    def __init__(
        self, grid: Grid, settings: Settings, invited: Sequence[str] = (), command: str = ""
    ) -> None:
        self.grid = grid
        self.command = command or settings.command  # As the user would type it to resume.
        self.attendance = NodeManager(grid, settings)
        self.traffic = self.attendance.transport.traffic
        self.nodes: dict[str, NodeInfo] = {}  # In order of name.
        self.limits: InputLimits | None = None  # Once the nodes have encoded.
        self._settings, self._invited = settings, invited
        # For each split, where each node's examples begin in the pooled order and in its own.
        self._bounds: dict[Split, Ints] = {}
        self._first_rows: dict[Split, list[int]] = {}

    def meet(self, known: dict[str, Member] | None = None) -> None:
        """Waits for the nodes to introduce themselves, unless they are `known` from the start."""
        if known:
            self.attendance.members = known
        else:
            register_nodes(self.attendance, self._settings, self._invited)
        self._follow_members()

    def _follow_members(self) -> None:
        self.nodes = {name: one.introduction for name, one in self.attendance.members.items()}
        self._pool(self.datasets)

    def encode(self, bundle: ModelBundle) -> list[ShardSummary]:
        self.limits = bundle.limits()
        return self.prepare(kinds.ENCODE, featurizer_message(bundle))

    def prepare(self, kind: str, content: RecordDict) -> list[ShardSummary]:
        """The nodes encode their shards once, however many models are trained. A node that fails
        to is dropped, so the numbers of examples are final only after this."""
        if not self.attendance.present:
            self.attendance.gather(kind, content)
            self._follow_members()
        return [one.summary for one in self.attendance.members.values() if one.summary]

    def holders(self, dataset: str) -> set[str]:
        return {name for name, node in self.nodes.items() if dataset in node.datasets}

    @contextmanager
    def only(self, dataset: str) -> Iterator[None]:
        """Inside, the pooled examples are those of one data set."""
        self._pool([dataset])
        try:
            with self.attendance.needing(self.holders(dataset)):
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

    @property
    def source(self) -> str:
        return next(iter(self.nodes.values())).source

    @property
    def datasets(self) -> list[str]:
        return sorted({name for node in self.nodes.values() for name in node.datasets})

    @property
    def skipped(self) -> dict[str, dict[str, int]]:
        """By data set. Only simulated nodes share one, and they have read the same files."""
        return {name: why for node in self.nodes.values() for name, why in node.skipped.items()}

    def count(self, split: Split) -> int:
        return int(self._bounds[split][-1])

    def locate(self, split: Split, examples: Ints) -> dict[str, tuple[Ints, Ints]]:
        """For each node that holds some of `examples`: their places there, and its own rows."""
        bounds, names = self._bounds[split], list(self.nodes)
        holders = np.searchsorted(bounds, examples, side="right") - 1
        located: dict[str, tuple[Ints, Ints]] = {}
        for index in np.unique(holders):
            places = np.flatnonzero(holders == index)
            rows = examples[places] - bounds[index] + self._first_rows[split][index]
            located[names[index]] = places, rows
        return located

    def noise_rate(self, examples: Ints) -> Floats:
        """The rate of noise in each of these training examples' labels."""
        rates = np.array(
            [noise_rate_for(node.label_epsilon) for node in self.nodes.values()], float
        )
        return rates[np.searchsorted(self._bounds["train"], examples, side="right") - 1]

    def count_by_node(self, split: Split, examples: Ints) -> Counter[str]:
        return Counter({node: len(at) for node, (at, _) in self.locate(split, examples).items()})
