"""What a model gets right and wrong in each test text, and two models' outcomes side by side.

An outcome is one row of K counts: the confusion matrix of the text's labels, and then its right,
predicted and gold terms, pairs and triplets. Those nine are 0 unless the model finds aspects.
Outcomes add up, and every score follows from their sum.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Self

import numpy as np

from absa_fl.arrays import Floats, Ints
from absa_fl.data.document import Document
from absa_fl.data.hold_out import sentence_key
from absa_fl.privacy.label_noise import unbiased_counts, whole_counts
from absa_fl.tasks.metrics import ExtractionScores, Scores
from absa_fl.tasks.span_metrics import COUNTS_SHAPE, PAIRS

MATCHES_SHAPE = COUNTS_SHAPE[1:]
_MATCHES = math.prod(MATCHES_SHAPE)


def outcome_size(classes: int) -> int:
    return classes**2 + _MATCHES


def text_numbers(rows: Iterable[Document]) -> Ints:
    """Number each row's text from 0. A text's aspects are often right or wrong together."""
    numbers: dict[str, int] = {}
    texts: list[int] = []
    for row in rows:
        texts.append(
            texts[-1] if row.continues else numbers.setdefault(sentence_key(row.text), len(numbers))
        )
    return np.array(texts, dtype=np.int64)


def count_outcomes(count: int, texts: Ints, labels: Ints, logits: Floats) -> Floats:
    """Return the outcomes [count, K] of units, each with its text's number, label and logits."""
    classes = logits.shape[1]
    outcomes = np.zeros((count, outcome_size(classes)))
    np.add.at(outcomes, (texts, classes * labels + logits.argmax(axis=1)), 1)
    return outcomes


def confusions_in(outcomes: Floats) -> Floats:
    """Return a view of the confusion matrices: [..., K] -> [..., C, C]."""
    classes = math.isqrt(outcomes.shape[-1] - _MATCHES)
    return outcomes[..., :-_MATCHES].reshape(*outcomes.shape[:-1], classes, classes)


def matches_in(outcomes: Floats) -> Floats:
    """Return a view of the counts of matches: [..., K] -> [..., kind of match, kind of count]."""
    return outcomes[..., -_MATCHES:].reshape(*outcomes.shape[:-1], *MATCHES_SHAPE)


def scores_of(total: Floats, threshold: float | None) -> Scores:
    """Return the scores of summed outcomes. Only a model that finds aspects has a `threshold`."""
    confusion = whole_counts(confusions_in(total))
    if threshold is None:
        return Scores.of(confusion)
    return ExtractionScores.of_counts(confusion, matches_in(total).round().astype(int), threshold)


@dataclass(frozen=True)
class Scored:
    """One model's outcomes [texts, K] by data set. It has a `threshold` if it finds aspects."""

    outcomes: dict[str, Floats]
    threshold: float | None

    @classmethod
    def join(cls, folds: Sequence["Scored"]) -> Self:
        """Put the folds of a cross-validation together. The threshold is their median."""
        names, thresholds = folds[0].outcomes, [one.threshold for one in folds if one.threshold]
        outcomes = {name: np.concatenate([one.outcomes[name] for one in folds]) for name in names}
        return cls(outcomes, median_low(thresholds) if thresholds else None)

    def only(self) -> Floats:
        """Return the outcomes of a model that was scored on one data set."""
        (outcomes,) = self.outcomes.values()
        return outcomes

    def scores(self, dataset: str | None = None) -> Scores:
        """Return the scores on one data set, which need not be named if it is the only one."""
        outcomes = self.only() if dataset is None else self.outcomes[dataset]
        return scores_of(outcomes.sum(axis=0), self.threshold)


@dataclass(frozen=True)
class Paired:
    """A baseline's and a model's outcomes on the same texts, without the texts' order.

    It is all that a paired test needs, and it adds up over nodes.
    """

    totals: Floats  # [2, K] the baseline's and the model's
    differences: Floats  # [J, K] each distinct value of the model's outcome less the baseline's
    texts: Ints  # [J] how many texts have it

    @classmethod
    def of(cls, baseline: Floats, model: Floats) -> Self:
        """Pair the outcomes [texts, K]. Terms and triplets are compared by their totals alone."""
        differences = model - baseline
        matches_in(differences)[:, np.arange(MATCHES_SHAPE[0]) != PAIRS] = 0
        totals = np.stack([baseline.sum(axis=0), model.sum(axis=0)])
        return cls(totals, *np.unique(differences, axis=0, return_counts=True))

    @classmethod
    def join(cls, parts: Sequence["Paired"]) -> Self:
        """Put the results for different texts together."""
        return cls(
            np.sum([part.totals for part in parts], axis=0),
            np.concatenate([part.differences for part in parts]),
            np.concatenate([part.texts for part in parts]),
        )

    def reversed(self) -> "Paired":
        """Make the model the baseline, and the baseline the model."""
        return Paired(self.totals[::-1], -self.differences, self.texts)

    def corrected(self, noise_rate: float) -> "Paired":
        """Estimate the outcomes on the true labels, from those on randomised ones."""
        totals, differences = self.totals.copy(), self.differences.copy()
        for outcomes in (totals, differences):
            confusions_in(outcomes)[:] = unbiased_counts(confusions_in(outcomes), noise_rate)
        return Paired(totals, differences, self.texts)
