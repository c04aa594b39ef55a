"""Types and index arithmetic for ragged data, whose rows lie end to end in one flat array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]


def starts(lengths: Ints) -> Ints:
    """Return where each row begins. Rows of the lengths [2, 3, 1] begin at [0, 2, 5]."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def ranges(first: Ints, lengths: Ints) -> Ints:
    """Join several ranges. From [7, 0] and the lengths [2, 3], that gives [7, 8, 0, 1, 2]."""
    return np.repeat(first - starts(lengths), lengths) + np.arange(lengths.sum())


def softmax(logits: Floats) -> Floats:
    """Return the probabilities along the last axis. SciPy's takes longer to import than to run."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Floats = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities
