"""Temperature scaling: probabilities are softmax(o / T), with one T for the whole federation.

A node sums its dev loss at each of a fixed list of temperatures, so one exchange finds T.
"""

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.validation import JsonModel
from absa_fl.tasks.base import Task

TEMPERATURES: Floats = 2 ** (np.arange(-64, 129) / 32)  # 1/4 to 16, 2% apart.
_BINS = 10


class Calibration(JsonModel):
    """The chosen temperature, and the mean dev loss without it and with it."""

    temperature: float
    dev_loss_before: float
    dev_loss_after: float


def losses_by_temperature(
    task: Task, logits: Floats, labels: Ints, temperatures: Floats, noise_rate: float = 0
) -> Floats:
    """Return the loss of all units together, at each of the `temperatures`."""
    return np.array([task.loss(logits / t, labels, noise_rate).values.sum() for t in temperatures])


def fit(losses: Floats, units: int) -> Calibration:
    """Choose a temperature from the `losses` at `TEMPERATURES`, summed over so many `units`.

    A standard Gaussian prior on log T keeps a few dev examples that are all right from making the
    model sure of everything.
    """
    best = np.argmin(losses + np.log(TEMPERATURES) ** 2 / 2)
    return Calibration(
        temperature=float(TEMPERATURES[best]),
        dev_loss_before=float(losses[TEMPERATURES == 1][0] / units),
        dev_loss_after=float(losses[best] / units),
    )


def calibration_error(probabilities: Floats, labels: Ints) -> float:
    """Return the gap between confidence and accuracy, averaged over ten bins of confidence."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / max(len(labels), 1))
