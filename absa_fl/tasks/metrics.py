"""Scores from confusion matrices, whose rows are true classes and whose columns predicted ones."""

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.storage.json_model import JsonModel


class Scores(JsonModel):
    """A model's scores on some data, from 0 to 1."""

    accuracy: float
    macro_f1: float
    confusion: list[list[int]]

    @staticmethod
    def of(confusion: Ints) -> "Scores":
        return Scores(
            accuracy=float(confusion.trace() / confusion.sum()),
            macro_f1=float(macro_f1s(confusion)),
            confusion=confusion.tolist(),
        )


def macro_f1s(confusions: Ints) -> Floats:
    """Return the macro-F1 of each matrix: [..., C, C] -> [...].

    As in scikit-learn, a class that is neither present nor predicted is left out of the mean.
    """
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    f1 = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, 1)
    macro: Floats = f1.sum(axis=-1) / np.count_nonzero(seen, axis=-1)
    return macro


def difference_margin(first: Scores, second: Scores) -> float:
    """Return how far two models' macro-F1 may differ by chance on test sets of this size, at 95%.

    Counts cannot pair the two models' examples, so each matrix is resampled apart. That errs on
    the wide side.
    """
    generator = np.random.default_rng(0)
    variance = 0.0
    for confusion in (np.array(first.confusion), np.array(second.confusion)):
        total = confusion.sum()
        draws = generator.multinomial(total, confusion.ravel() / total, 2000)
        variance += float(np.var(macro_f1s(draws.reshape(-1, *confusion.shape))))
    return float(1.96 * np.sqrt(variance))
