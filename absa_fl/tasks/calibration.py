"""Temperature scaling: probabilities are softmax(o / T), with one T for the whole federation.

A node sums its dev loss at each of a fixed list of temperatures, so one exchange finds T.
"""

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.tasks.loss import cross_entropy

TEMPERATURES: Floats = 2 ** (np.arange(-64, 129) / 32)  # 1/4 to 16, 2% apart.

_BINS = 10


def losses_by_temperature(
    logits: Floats, labels: Ints, temperatures: Floats, noise_rate: float = 0
) -> Floats:
    return np.array(
        [cross_entropy(logits / t, labels, noise_rate).values.sum() for t in temperatures]
    )


def fit(losses: Floats, examples: int) -> dict[str, float]:
    """`losses` are summed over all nodes. A unit Gaussian prior on log T keeps a few dev examples
    that are all right from making the model sure of everything."""
    best = np.argmin(losses + np.log(TEMPERATURES) ** 2 / 2)
    return {
        "temperature": float(TEMPERATURES[best]),
        "dev_loss_before": float(losses[TEMPERATURES == 1][0] / examples),
        "dev_loss_after": float(losses[best] / examples),
    }


def calibration_error(probabilities: Floats, labels: Ints) -> float:
    """The gap between confidence and accuracy, averaged over ten equal bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(labels))
