"""A node's confusion counts: of the reported labels for the server, and of the true for itself."""

from typing import Any

import numpy as np
from flwr.app import Context

from absa_fl.arrays import Floats, Ints
from absa_fl.data.example import POLARITIES, Split
from absa_fl.protocol import records
from absa_fl.protocol.records import Arrays
from absa_fl.report.tables import points
from absa_fl.tasks.metrics import scores
from absa_fl.terminal import console
from client_app.config import is_audited, is_simulated
from client_app.data.shard import EncodedSplit


def count(
    context: Context, split: Split, shard: EncodedSplit, rows: Ints, logits: Floats
) -> Arrays:
    """A simulation has no other machine to show true scores on, so it passes on the test's."""
    predicted = logits.argmax(axis=1)
    counts: Arrays = {"confusion": _confusion(shard, shard.labels, rows, predicted)}
    if shard.noise_rate and not is_simulated(context.node_config):
        _show_true_scores(context, split, shard, rows, predicted)
    elif shard.noise_rate and split == "test" and not is_audited(context.node_config):
        counts["true_confusion"] = _confusion(shard, shard.true_labels, rows, predicted)
    return counts


def _confusion(shard: EncodedSplit, labels: Ints, rows: Ints, predicted: Ints) -> Ints:
    confusion = np.zeros((shard.datasets, len(POLARITIES), len(POLARITIES)), dtype=np.int64)
    np.add.at(confusion, (shard.owners[rows], labels[rows], predicted), 1)
    return confusion


def _show_true_scores(
    context: Context, split: Split, shard: EncodedSplit, rows: Ints, predicted: Ints
) -> None:
    """Once every row has a prediction. A large split takes several messages."""
    key, every = f"{split} predictions", np.arange(len(shard.labels))
    known: Any = np.full(len(every), -1, dtype=np.int8)
    if key in context.state and 0 not in rows:
        known = records.from_record(context.state.pop(key))[1]["known"].copy()
    known[rows] = predicted
    if (known < 0).any():
        context.state[key] = records.to_record({}, {"known": known})
        return
    true = scores(_confusion(shard, shard.true_labels, every, known).sum(axis=0))
    console.log(
        f"On the true {split} labels, macro-F1 is {points(true['macro_f1'])} and accuracy "
        f"{points(true['accuracy'])}. These figures stay here."
    )
