"""Randomised response over the three polarities, and the corrections for it.

With probability r, the redraw rate, a label is replaced by one drawn evenly from all three. At
r = 3 / (e^epsilon + 2), what is reported is e^epsilon times as likely from that label as from
another, which is epsilon label privacy.
"""

import hmac
import math
import random

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.document import POLARITIES

_CLASSES = len(POLARITIES)


def noise_rate_for(epsilon: float | None) -> float:
    """Return the redraw rate r, which is 0 without label noise."""
    return 0 if epsilon is None else _CLASSES / (math.exp(epsilon) + _CLASSES - 1)


def true_share(epsilon: float) -> float:
    """Return the share of the reported labels that are true."""
    return 1 - noise_rate_for(epsilon) * (1 - 1 / _CLASSES)


def randomise(label: int, identity: bytes, secret: bytes, epsilon: float) -> int:
    """Return the label to report, which depends on `identity` and on no other example.

    Redraws come at the times of a Poisson process, and the last before -log(1 - r) counts. So the
    label at a lower epsilon is a noisier copy of that at a higher one, and runs with several tell
    the server no more than the highest alone.
    """
    source = random.Random(hmac.digest(secret, identity, "sha256"))
    left = -math.log1p(-noise_rate_for(epsilon))
    # Of its methods, only `random` keeps its sequence from one Python to the next.
    while (left := left + math.log1p(-source.random())) > 0:
        label = int(source.random() * _CLASSES)
    return label


def unbiased_counts(confusion: Ints | Floats, rate: float) -> Floats:
    """Estimate confusion matrices [..., C, C] of the true labels, from those of reported ones."""
    estimate: Floats = (confusion - rate * confusion.mean(axis=-2, keepdims=True)) / (1 - rate)
    return estimate


def whole_counts(estimate: Floats) -> Ints:
    """Round an estimate to counts. Each column keeps its total, as predictions are exact."""
    kept = np.maximum(estimate, 0).cumsum(axis=0)
    scale = np.rint(estimate.sum(axis=0)) / np.where(kept[-1] > 0, kept[-1], 1)
    counts: Ints = np.diff(np.rint(kept * scale).astype(np.int64), axis=0, prepend=0)
    return counts
