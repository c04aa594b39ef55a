"""A node's answer to a comparison of two models: its `Paired` outcomes for each data set."""

from collections.abc import Sequence

import numpy as np

from absa_fl.protocol.records import Arrays, ProtocolError, checked
from absa_fl.tasks.base import Task
from absa_fl.tasks.outcomes import Paired, confusions_in, outcome_size


def paired_arrays(by_dataset: Sequence[Paired]) -> Arrays:
    joined, sizes = Paired.join(by_dataset), [len(one.texts) for one in by_dataset]
    return {
        "totals": np.array([one.totals for one in by_dataset], dtype=np.int64),
        "differences": joined.differences.astype(np.int64),
        "texts": joined.texts.astype(np.int64),
        "datasets": np.repeat(np.arange(len(sizes)), sizes),
    }


def checked_paired(answer: Arrays, task: Task, examples: int, datasets: int) -> list[Paired]:
    """Return the outcomes in a node's answer, if so many `examples` could have given them."""
    size, most = outcome_size(len(task.classes)), examples * task.max_units
    totals = checked(answer, "totals", np.int64, (datasets, 2, size), 0, most)
    texts = checked(answer, "texts", np.int64, low=1, high=examples)
    owners = checked(answer, "datasets", np.int64, texts.shape, 0, datasets - 1)
    differences = checked(answer, "differences", np.int64, (len(texts), size), -most, most)
    parts = [
        Paired(total.astype(float), differences[owners == at].astype(float), texts[owners == at])
        for at, total in enumerate(totals)
    ]
    if texts.sum() > examples or not all(map(_adds_up, parts)):
        raise ProtocolError("`differences` that do not fit its `totals`")
    return parts


def _adds_up(paired: Paired) -> bool:
    """Return whether the differences lead from one total to the other, on the same labels."""
    whole = Paired.of(paired.totals[:1], paired.totals[1:]).differences[0]
    same_labels = not confusions_in(paired.differences).sum(axis=-1).any()
    return same_labels and np.array_equal(paired.texts @ paired.differences, whole)
