"""Dev and test passes: the server computes logits, and the nodes answer with sums."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from flwr.app import MetricRecord

from absa_fl import calibration, protocol
from absa_fl.data.example import POLARITIES, Split
from absa_fl.inputs import Floats, Ints
from absa_fl.metrics import scores
from absa_fl.model.trainer import Trainer
from server_app.federation import Federation
from server_app.request import Request
from server_app.state import Scores

_CHUNK = 8192  # Examples in memory at a time.

Show = Callable[[int, int], None]


@dataclass(frozen=True)
class Chunk:
    examples: Ints
    logits: Floats
    attention: Floats | None  # [examples, topics]


@dataclass
class Evaluation:
    """Sums over one split."""

    confusion: dict[tuple[str, str], Ints] = field(default_factory=dict)  # By node and data set.
    attention: dict[str, Floats] = field(default_factory=dict)  # By node.

    def add(self, federation: Federation, split: Split, chunk: Chunk, counts: MetricRecord) -> None:
        """`counts` holds each node's flattened confusion matrices."""
        for name, (places, _) in federation.locate(split, chunk.examples).items():
            if name not in counts:
                continue
            datasets = federation.nodes[name].datasets
            matrices = np.reshape(counts[name], (len(datasets), len(POLARITIES), -1))
            for dataset, matrix in zip(datasets, matrices, strict=True):
                if matrix.any():
                    self.confusion[name, dataset] = self.confusion.get((name, dataset), 0) + matrix
            if chunk.attention is not None:
                self.attention[name] = self.attention.get(name, 0) + chunk.attention[places].sum(0)

    def keep_whole(self, federation: Federation, split: Split) -> None:
        """Drops the counts of nodes that were away for a part of the split."""
        counted: Counter[str] = Counter()
        for (node, _), matrix in self.confusion.items():
            counted[node] += int(matrix.sum())
        partial = federation.count_by_node(split, np.arange(federation.count(split))) - counted
        self.confusion = {key: m for key, m in self.confusion.items() if key[0] not in partial}
        self.attention = {node: a for node, a in self.attention.items() if node not in partial}

    def by_node(self) -> Scores:
        return self._scores(0)

    def by_dataset(self) -> Scores:
        """Added up, however many nodes hold one."""
        return self._scores(1)

    def mean_attention(self, node: str) -> list[float] | None:
        if node not in self.attention:
            return None
        examples = sum(matrix.sum() for key, matrix in self.confusion.items() if key[0] == node)
        return [float(total / examples) for total in self.attention[node]]

    def _scores(self, part: int) -> Scores:
        totals: dict[str, Ints] = {}
        for key, matrix in self.confusion.items():
            totals[key[part]] = totals.get(key[part], 0) + matrix
        return {name: scores(totals[name]) for name in sorted(totals)}


def chunks(federation: Federation, trainer: Trainer, split: Split, show: Show) -> Iterator[Chunk]:
    done, count = 0, federation.count(split)

    def after_batch(examples: int) -> None:
        nonlocal done
        show(done := done + examples, count)

    for first in range(0, count, _CHUNK):
        examples = np.arange(first, min(first + _CHUNK, count))
        sent, inputs = Request(federation, split, wanted=examples).fetch()
        done += len(examples) - len(sent)
        logits, attention = trainer.model.infer(inputs, after_batch)
        trainer.require_finite(logits)
        yield Chunk(examples[sent], logits, attention)


def calibrate(federation: Federation, trainer: Trainer, show: Show) -> dict[str, float]:
    losses, examples = np.zeros_like(calibration.TEMPERATURES), 0
    while not examples:  # Again, if every node that sent inputs then left.
        for chunk in chunks(federation, trainer, "dev", show):
            request = Request(federation, "dev", chunk.examples, chunk.logits)
            answers = request.exchange(protocol.CALIBRATE, temperatures=calibration.TEMPERATURES)
            asked = federation.count_by_node("dev", chunk.examples)
            for node, answer in answers.items():
                losses += answer["losses"]
                examples += asked[node]
    return calibration.fit(losses, examples)
