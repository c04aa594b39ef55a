"""Scores from confusion matrices, whose rows are true classes and whose columns predicted ones."""

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.storage.json_model import JsonModel


class Scores(JsonModel):
    """A model's scores on some data, from 0 to 1."""

    accuracy: float
    macro_f1: float
    confusion: list[list[int]]

    @property
    def f1(self) -> float:
        """The score by which epochs and models are compared."""
        return self.macro_f1

    @property
    def rows(self) -> int:
        """The number of labelled aspects that were scored."""
        return int(np.sum(self.confusion))

    @staticmethod
    def of(confusion: Ints) -> "Scores":
        return Scores(
            accuracy=float(confusion.trace() / max(confusion.sum(), 1)),
            macro_f1=float(macro_f1s(confusion)),
            confusion=confusion.tolist(),
        )


class SpanScores(JsonModel):
    """Exact-match scores, and the counts that they come from."""

    precision: float
    recall: float
    f1: float
    right: int
    predicted: int
    gold: int

    @staticmethod
    def of(right: int, predicted: int, gold: int) -> "SpanScores | None":
        """Return None if there was nothing to find, and nothing was found."""
        if not predicted + gold:
            return None
        return SpanScores(
            precision=right / max(predicted, 1),
            recall=right / max(gold, 1),
            f1=2 * right / (predicted + gold),
            right=right,
            predicted=predicted,
            gold=gold,
        )


class ExtractionScores(Scores):
    """The scores of a model that finds aspects. The inherited ones are for the true aspects.

    Data with incomplete marks has none of the three, and data without opinions no `triplets`.
    """

    terms: SpanScores | None
    pairs: SpanScores | None
    triplets: SpanScores | None
    threshold: float  # The least confidence of an aspect.

    @property
    def f1(self) -> float:
        return self.pairs.f1 if self.pairs else self.macro_f1

    @staticmethod
    def of_counts(confusion: Ints, counts: Ints, threshold: float) -> "ExtractionScores":
        """`counts` [3, 3] has the right, predicted and gold terms, pairs and triplets."""
        terms, pairs, triplets = (SpanScores.of(*row) for row in counts.tolist())
        return ExtractionScores(
            **vars(Scores.of(confusion)),
            terms=terms,
            pairs=pairs,
            triplets=triplets,
            threshold=threshold,
        )


AnyScores = ExtractionScores | Scores  # A stored field needs this type to keep the further keys.


def macro_f1s(confusions: Ints) -> Floats:
    """Return the macro-F1 of each matrix: [..., C, C] -> [...].

    As in scikit-learn, a class that is neither present nor predicted is left out of the mean.
    """
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    f1 = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, 1)
    macro: Floats = f1.sum(axis=-1) / np.maximum(np.count_nonzero(seen, axis=-1), 1)
    return macro
