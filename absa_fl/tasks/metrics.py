"""Scores from confusion counts, which is all that nodes report."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

from absa_fl.arrays import Floats, Ints


def scores(confusion: Ints) -> dict[str, Any]:
    """Rows are true polarities, columns predicted ones. Macro-F1 leaves out a class that is neither
    present nor predicted."""
    truth, predicted = np.nonzero(confusion)
    counts = confusion[truth, predicted]
    return {
        "accuracy": float(accuracy_score(truth, predicted, sample_weight=counts)),
        "macro_f1": float(f1_score(truth, predicted, average="macro", sample_weight=counts)),
        "confusion": confusion.tolist(),
    }


def difference_margin(first: Ints, second: Ints) -> float:
    """How far two models' macro-F1 may differ on test sets of this size by chance, at 95%.

    Counts cannot pair the two models' examples, so each matrix is resampled apart. That errs on
    the wide side.
    """
    generator = np.random.default_rng(0)
    variance = 0.0
    for confusion in (first, second):
        total = confusion.sum()
        draws = generator.multinomial(total, confusion.ravel() / total, 2000).reshape(-1, 3, 3)
        variance += float(np.var(macro_f1s(draws)))
    return float(1.96 * np.sqrt(variance))


def macro_f1s(confusions: Ints) -> Floats:
    """[..., 3, 3] -> [...], as `scores` gives it for one."""
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    f1 = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, 1)
    macro: Floats = f1.sum(axis=-1) / np.count_nonzero(seen, axis=-1)
    return macro
