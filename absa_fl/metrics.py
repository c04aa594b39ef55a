"""Scores from confusion counts, which is all that nodes report."""

from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, f1_score

from absa_fl.inputs import Ints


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
