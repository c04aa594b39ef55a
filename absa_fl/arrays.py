"""Arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]


def starts(lengths: Ints) -> Ints:
    """Where each run begins when runs of these lengths lie end to end."""
    return np.cumsum(lengths, dtype=np.int64) - lengths


def runs(first: Ints, lengths: Ints) -> Ints:
    """The ranges `first[i] .. first[i] + lengths[i]`, joined."""
    return np.repeat(first - starts(lengths), lengths) + np.arange(lengths.sum())
