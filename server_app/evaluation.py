"""Dev and test passes: the server computes logits, and the nodes answer with sums."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from flwr.app import MetricRecord

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import POLARITIES, Split
from absa_fl.privacy.label_noise import noise_rate_for, unbiased_counts, whole_counts
from absa_fl.protocol import kinds
from absa_fl.protocol.records import Arrays
from absa_fl.tasks import calibration
from absa_fl.tasks.metrics import scores
from absa_fl.training.trainer import Trainer
from server_app.federation import Federation
from server_app.nodes.validation import COUNTS
from server_app.split.request import Request
from server_app.state import Scores

_CHUNK = 8192  # Examples in memory at a time.

Counts = dict[tuple[str, str], Ints]  # By node and data set.
Show = Callable[[int, int], None]


@dataclass(frozen=True)
class ScoredExamples:
    examples: Ints
    logits: Floats
    attention: Floats | None  # [examples, topics]


@dataclass
class Evaluation:
    """Sums over one split."""

    federation: Federation
    confusion: Counts = field(default_factory=dict)  # Of the labels as the nodes report them.
    true_confusion: Counts = field(default_factory=dict)
    attention: dict[str, Floats] = field(default_factory=dict)  # By node.

    def add(self, split: Split, chunk: ScoredExamples, counts: MetricRecord) -> None:
        """`counts` holds each node's `COUNTS`, stacked and flattened."""
        for name, (places, _) in self.federation.locate(split, chunk.examples).items():
            if name not in counts:
                continue
            shape = -1, len(self.federation.nodes[name].datasets), len(POLARITIES), len(POLARITIES)
            self.add_counts(name, dict(zip(COUNTS, np.reshape(counts[name], shape), strict=False)))
            if chunk.attention is not None:
                self.attention[name] = self.attention.get(name, 0) + chunk.attention[places].sum(0)

    def add_counts(self, node: str, answer: Arrays) -> None:
        datasets = self.federation.nodes[node].datasets
        for name, totals in zip(COUNTS, (self.confusion, self.true_confusion), strict=True):
            for dataset, matrix in zip(datasets, answer.get(name, ()), strict=False):
                if matrix.any():
                    totals[node, dataset] = totals.get((node, dataset), 0) + matrix

    def keep_whole(self, split: Split) -> None:
        """Drops the counts of nodes that were away for a part of the split."""
        federation = self.federation
        counted: Counter[str] = Counter()
        for (node, _), matrix in self.confusion.items():
            counted[node] += int(matrix.sum())
        partial = federation.count_by_node(split, np.arange(federation.count(split))) - counted
        self.confusion = {key: m for key, m in self.confusion.items() if key[0] not in partial}
        self.attention = {node: a for node, a in self.attention.items() if node not in partial}

    def by_node(self) -> Scores:
        return _scores(self._estimates(), 0)

    def by_dataset(self) -> Scores:
        """Added up, however many nodes hold one."""
        return _scores(self._estimates(), 1)

    def true_by_dataset(self) -> Scores:
        return _scores(self.true_confusion, 1)

    def mean_attention(self, node: str) -> list[float] | None:
        if node not in self.attention:
            return None
        examples = sum(matrix.sum() for key, matrix in self.confusion.items() if key[0] == node)
        return [float(total / examples) for total in self.attention[node]]

    def _estimates(self) -> dict[tuple[str, str], Floats]:
        """Of the true labels' counts. Without label noise they are exact."""
        nodes = self.federation.nodes
        return {
            key: unbiased_counts(matrix, noise_rate_for(nodes[key[0]].label_epsilon))
            for key, matrix in self.confusion.items()
        }


def _scores(counts: Mapping[tuple[str, str], Ints | Floats], part: int) -> Scores:
    totals: dict[str, Floats] = {}
    for key, matrix in counts.items():
        totals[key[part]] = totals.get(key[part], 0) + matrix.astype(np.float64)
    return {name: scores(whole_counts(totals[name])) for name in sorted(totals)}


def chunks(
    federation: Federation, trainer: Trainer, split: Split, show: Show
) -> Iterator[ScoredExamples]:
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
        yield ScoredExamples(examples[sent], logits, attention)


def calibrate(federation: Federation, trainer: Trainer, show: Show) -> dict[str, float]:
    losses, examples = np.zeros_like(calibration.TEMPERATURES), 0
    while not examples:  # Again, if every node that sent inputs then left.
        for chunk in chunks(federation, trainer, "dev", show):
            request = Request(federation, "dev", chunk.examples, chunk.logits)
            answers = request.exchange(kinds.CALIBRATE, temperatures=calibration.TEMPERATURES)
            asked = federation.count_by_node("dev", chunk.examples)
            for node, answer in answers.items():
                losses += answer["losses"]
                examples += asked[node]
    return calibration.fit(losses, examples)
