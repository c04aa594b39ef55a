"""A node's examples as arrays, which it keeps in Flower's `Context.state` between messages."""

import hashlib
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import SPLITS, Split
from absa_fl.features.encoding import Featurizer
from absa_fl.features.inputs import Inputs
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays
from absa_fl.tasks.base import Task
from client_app.data.shard import Shard, original

_SAMPLED_TEXTS = 1000


class NotEncoded(Exception):
    """The node has no encoded examples. Flower keeps its state in memory, so a restart loses it."""


@dataclass(frozen=True)
class EncodedSplit:
    """One split of a node, with B examples and U units."""

    inputs: Inputs
    labels: Ints  # [U] as the server may learn them
    true_labels: Ints  # [U]
    owners: Ints  # [B] each example's data set, as an index into the node's own
    datasets: int
    noise_rate: float  # The rate of the noise in `labels`.

    def labels_of(self, rows: Ints) -> Ints:
        return self.labels[self.inputs.units_of(rows)]

    def statistics(self, task: Task, rows: Ints, logits: Floats, labels: Ints) -> Ints:
        """Return the task's statistics of `rows` for each data set. `labels` are the split's."""
        counts, owners = self.inputs.unit_counts[rows], self.owners[rows]
        labels, unit_owners = labels[self.inputs.units_of(rows)], np.repeat(owners, counts)
        return np.stack(
            [
                task.statistics(
                    logits[unit_owners == i], labels[unit_owners == i], counts[owners == i]
                )
                for i in range(self.datasets)
            ]
        )


def encode_shard(
    state: RecordDict, shard: Shard, featurizer: Featurizer, task: Task, noise_rate: float
) -> None:
    """Encode every split, unless nothing has changed since the last time, as after `--resume`."""
    key = hashlib.sha256(repr((featurizer, shard.part, noise_rate)).encode()).hexdigest()
    if state.config_records.get("encoded") == ConfigRecord({"key": key}):
        return
    state.pop("encoded", None)
    for split in SPLITS:
        examples, sizes = shard.examples(split), [len(one[split]) for one in shard.part.values()]
        inputs = task.encode(featurizer, examples)
        arrays: Arrays = {
            **inputs.arrays(),
            "labels": task.labels(examples, inputs).astype(np.int16),
            "true_labels": task.labels([*map(original, examples)], inputs).astype(np.int16),
            "owners": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
        }
        state[split] = records.to_record({"datasets": len(sizes), "noise_rate": noise_rate}, arrays)
    state["encoded"] = ConfigRecord({"key": key})


def encoded_split(state: RecordDict, split: Split) -> EncodedSplit:
    if split not in state:
        raise NotEncoded
    record: dict[str, Any] = dict(state.config_records[split])
    return _parsed(tuple(record.items()))


def unknown_share(state: RecordDict, shard: Shard, featurizer: Featurizer) -> float:
    """Return the share of the node's training data that the tokenizer cannot read.

    That is of its tokens or of its texts, whichever is more, as some have no unknown token.
    """
    examples = shard.examples("train")
    sample = examples[:: math.ceil(len(examples) / _SAMPLED_TEXTS)]
    of_texts = np.mean([not featurizer.can_read(example.text) for example in sample])
    of_tokens = np.mean(encoded_split(state, "train").inputs.tokens == featurizer.unknown_token)
    return float(max(of_texts, of_tokens))


@lru_cache(maxsize=8)  # Otherwise each step's message would cost as much as the whole split.
def _parsed(record: tuple[tuple[str, Any], ...]) -> EncodedSplit:
    fields, arrays = records.from_record(dict(record))
    inputs = Inputs.from_arrays(arrays)
    return EncodedSplit(inputs, arrays["labels"], arrays["true_labels"], arrays["owners"], **fields)
