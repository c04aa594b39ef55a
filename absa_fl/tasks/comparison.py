"""Tests whether one model is really better than another on the same test texts.

    comparison = compare(Paired.of(alone, federated), POLARITIES)
    comparison.gain, comparison.margin, comparison.verdict  # 0.071, 0.032, "better"

A model's outcome on a text is one row of K counts: the confusion matrix of the text's labels, and
then the right, predicted and gold number of each of the `MATCHES`. Those are 0 unless the model
finds aspects. Outcomes add up, and every score follows from their sum.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Literal, Self

import numpy as np

from absa_fl.config.manifest import Extraction
from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.validation import JsonModel
from absa_fl.data.document import Document
from absa_fl.data.splits import sentence_key
from absa_fl.privacy.label_noise import unbiased_counts, whole_counts
from absa_fl.tasks.metrics import (
    CATEGORIES,
    COMPLAINTS,
    COUNTS_SHAPE,
    GOLD,
    MAIN_MATCHES,
    PAIRS,
    PREDICTED,
    QUADS,
    RIGHT,
    TRIPLETS,
    ExtractionScores,
    Scores,
)

_MATCHES_SHAPE = COUNTS_SHAPE[1:]
_MATCHES = math.prod(_MATCHES_SHAPE)

Verdict = Literal["better", "worse", "about the same", "too few rows to tell"]
Measure = Literal["macro-F1", "pair F1", "category F1", "complaint F1", "quad F1"]

_MEASURES: dict[int, Measure] = {
    PAIRS: "pair F1",
    CATEGORIES: "category F1",
    COMPLAINTS: "complaint F1",
    QUADS: "quad F1",
}
_KINDS = {measure: kind for kind, measure in _MEASURES.items()}
_FEWEST_TEXTS = 30  # With fewer, one odd text can move a score by many points.
_SMALL_GAIN = 0.02  # A gain within a margin of at most this makes two models about the same.
_LARGE_GAIN = 0.05  # A larger gain on few rows is mostly luck, so no plan relies on it.
_SWAPS = 2000
_ROUNDING = 1e-9


class Comparison(JsonModel):
    """A model against a baseline. Scores run from 0 to 1."""

    measure: Measure
    rows: int  # The labelled aspects that both were scored on, or without any, the texts.
    baseline: float
    score: float
    gain: float
    margin: float  # The gain's 95% interval reaches this far to each side.
    verdict: Verdict
    rows_needed: int | None  # If there are too few rows, so many would show a gain
    gain_sought: float | None  # of this size four times in five.
    missing_classes: list[str]  # The test rows have none of these, so macro-F1 leaves them out.


@dataclass(frozen=True)
class Paired:
    """A baseline's and a model's outcomes on the same texts, without the texts' order.

    It is all that a paired test needs, and it adds up over nodes.
    """

    totals: Floats  # [2, K] the baseline's and the model's
    differences: Floats  # [J, K] each distinct value of the model's outcome less the baseline's
    texts: Ints  # [J] how many texts have it
    measure: Measure | None = None  # With None, it follows from what the texts mark.

    @classmethod
    def of(cls, baseline: Floats, model: Floats, *, measure: Measure | None = None) -> Self:
        """Pair the outcomes [texts, K]. A `measure` must be one that `can_measure` allows.

        A match that cannot decide the verdict has only its totals, which keeps a message small.
        """
        totals, differences = np.stack([baseline.sum(axis=0), model.sum(axis=0)]), model - baseline
        kind = _deciding_match(totals, measure)
        decisive = [kind] if kind in (PAIRS, QUADS) else MAIN_MATCHES
        matches_in(differences)[:, np.setdiff1d(range(_MATCHES_SHAPE[0]), decisive)] = 0
        distinct, texts = np.unique(differences, axis=0, return_counts=True)
        return cls(totals, distinct, texts, measure)

    @classmethod
    def join(cls, parts: Sequence["Paired"]) -> Self:
        """Put the results for different texts together."""
        return cls(
            np.sum([part.totals for part in parts], axis=0),
            np.concatenate([part.differences for part in parts]),
            np.concatenate([part.texts for part in parts]),
            parts[0].measure,
        )

    def reversed(self) -> "Paired":
        """Make the model the baseline, and the baseline the model."""
        return replace(self, totals=self.totals[::-1], differences=-self.differences)

    def without(self, kinds: Sequence[int]) -> "Paired":
        """Leave out these kinds of match, so that they are neither scored nor compared."""
        totals = self.totals.copy()
        matches_in(totals)[:, [*kinds]] = 0
        return replace(self, totals=totals)

    def corrected(self, noise_rate: float) -> "Paired":
        """Estimate the outcomes on the true labels, from those on randomised ones."""
        totals, differences = self.totals.copy(), self.differences.copy()
        for outcomes in (totals, differences):
            confusions_in(outcomes)[:] = unbiased_counts(confusions_in(outcomes), noise_rate)
        return replace(self, totals=totals, differences=differences)


def compare(paired: Paired, classes: Sequence[str]) -> Comparison:
    """Compare by the named measure, or the first of the `MAIN_MATCHES` that both are scored on.

    Without either, the measure is macro-F1.

    If two models are equally good, it is chance which of them gave which answer to a text. So the
    answers are swapped at random, text by text, and the margin is the gain that 95% of these swaps
    stay within. This paired randomisation test needs no large sample. It knows only the two models
    at hand, and not how much another seed would change them.
    """
    baseline, score = f1s_of(paired)
    margin = margin_of_mean([paired])
    by_class = _rows_by_class(paired)
    missing = [name for name, rows in zip(classes, by_class, strict=True) if not rows]
    rows, texts = round(confusions_in(paired.totals[0]).sum()), int(paired.texts.sum())
    if (kind := _deciding_match(paired.totals, paired.measure)) is None:
        return judge("macro-F1", baseline, score, margin, rows, texts, missing)
    if kind != PAIRS:
        return judge(_MEASURES[kind], baseline, score, margin, texts, texts, [])
    # Pair F1 leaves out no class, but says little about a single one.
    single_class = len(missing) == len(classes) - 1
    return judge(_MEASURES[kind], baseline, score, margin, rows, texts, missing * single_class)


def f1s_of(paired: Paired) -> tuple[float, float]:
    """Return the baseline's and the model's score."""
    baseline, score = _f1s(paired.totals, paired).tolist()
    return baseline, score


def can_measure(outcomes: Floats, measure: Measure) -> bool:
    """Return whether the texts of these outcomes [texts, K] mark what the `measure` counts."""
    if measure == "macro-F1":
        return bool(confusions_in(outcomes).any())
    return bool(matches_in(outcomes)[:, _KINDS[measure], GOLD].any())


def margin_of_mean(sites: Iterable[Paired]) -> float:
    """Return the margin of the mean gain over test sets that share no text, or of that on one."""
    generator = np.random.default_rng(0)
    gains = np.mean([_chance_gains(paired, generator) for paired in sites], axis=0)
    return float(np.quantile(np.abs(gains), 0.95, method="higher"))


def judge(
    measure: Measure,
    baseline: float,
    score: float,
    margin: float,
    rows: int,
    texts: int,
    missing_classes: list[str],
) -> Comparison:
    """Give the verdict on a gain whose margin is known."""
    # Models that agree on every one of n texts may still differ on 3 in n.
    gain, margin = score - baseline, min(max(margin, 3 / max(texts, 1)), 1)
    verdict: Verdict = "too few rows to tell"
    rows_needed = sought = None
    if len(missing_classes) > 1 or not (baseline or score):
        pass  # A model with one answer to everything would win, or neither has anything right.
    elif texts >= _FEWEST_TEXTS and abs(gain) > margin + _ROUNDING:
        verdict = "better" if gain > 0 else "worse"
    elif margin <= _SMALL_GAIN:
        verdict = "about the same"
    else:
        sought = min(max(round(abs(gain), 2), _SMALL_GAIN), _LARGE_GAIN)
        # The margin falls with the root of the rows. Twice those at which it would equal the gain
        # give the test a power of 80%.
        rows_needed = _rounded_up(2 * max(rows, 1) * (margin / sought) ** 2)
    return Comparison(
        measure=measure,
        rows=rows,
        baseline=baseline,
        score=score,
        gain=gain,
        margin=margin,
        verdict=verdict,
        rows_needed=rows_needed,
        gain_sought=sought,
        missing_classes=missing_classes,
    )


@dataclass(frozen=True)
class Scored:
    """One model's outcomes [texts, K] by data set. It has a `threshold` if it finds aspects."""

    outcomes: dict[str, Floats]
    threshold: float | None

    @classmethod
    def join(cls, folds: Sequence["Scored"]) -> Self:
        """Put the folds of a cross-validation together. The threshold is their median."""
        thresholds = [fold.threshold for fold in folds if fold.threshold]
        outcomes = {
            name: np.concatenate([fold.outcomes[name] for fold in folds])
            for name in folds[0].outcomes
        }
        return cls(outcomes, median_low(thresholds) if thresholds else None)

    def only(self) -> Floats:
        """Return the outcomes of a model that was scored on one data set."""
        (outcomes,) = self.outcomes.values()
        return outcomes

    def scores(self, dataset: str | None = None) -> Scores:
        """Return the scores on one data set, which need not be named if it is the only one."""
        outcomes = self.only() if dataset is None else self.outcomes[dataset]
        return scores_of(outcomes.sum(axis=0), self.threshold)


def unlearnt_matches(extraction: Extraction | None) -> list[int]:
    """Return the kinds of match that would rest on a head which this model has never trained."""
    if extraction is None:
        return []
    learnt = {
        TRIPLETS: extraction.opinions,
        COMPLAINTS: extraction.implicit,
        CATEGORIES: extraction.reads_categories,
        QUADS: extraction.opinions and extraction.reads_categories,
    }
    return [kind for kind in learnt if not learnt[kind]]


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
    return outcomes[..., -_MATCHES:].reshape(*outcomes.shape[:-1], *_MATCHES_SHAPE)


def scores_of(total: Floats, threshold: float | None) -> Scores:
    """Return the scores of summed outcomes. Only a model that finds aspects has a `threshold`."""
    confusion = whole_counts(confusions_in(total))
    if threshold is None:
        return Scores.of(confusion)
    return ExtractionScores.of_counts(confusion, matches_in(total).round().astype(int), threshold)


def _chance_gains(paired: Paired, generator: np.random.Generator) -> Floats:
    """Return the gains that remain when the two models' answers are swapped at random."""
    swapped = generator.binomial(paired.texts, 0.5, (_SWAPS, len(paired.texts)))
    moved = swapped @ paired.differences
    return _f1s(paired.totals[1] - moved, paired) - _f1s(paired.totals[0] + moved, paired)


def _f1s(totals: Floats, paired: Paired) -> Floats:
    """Return the measure for summed outcomes, [..., K] -> [...].

    Macro-F1 is over the classes that the test rows have. The usual one counts any class that is
    predicted too, so one stray answer would cost a model a third of its score.
    """
    if (kind := _deciding_match(paired.totals, paired.measure)) is not None:
        counts = matches_in(totals)[..., kind, :]
        f1s: Floats = 2 * counts[..., RIGHT] / (counts[..., PREDICTED] + counts[..., GOLD])
        return f1s
    confusions = confusions_in(totals).clip(min=0)  # An estimate from noisy labels can be below 0.
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    by_class = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, _ROUNDING)
    present = _rows_by_class(paired) > 0
    macro: Floats = by_class[..., present].sum(axis=-1) / max(present.sum(), 1)
    return macro


def _deciding_match(totals: Floats, measure: Measure | None) -> int | None:
    """Return the kind of match that decides between two models with these `totals` [2, K]."""
    if measure:
        return _KINDS.get(measure)
    baseline, model = matches_in(totals)[..., GOLD]
    return next((kind for kind in MAIN_MATCHES if baseline[kind] == model[kind] > 0), None)


def _rows_by_class(paired: Paired) -> Floats:
    rows: Floats = confusions_in(paired.totals[0]).sum(axis=1).round().clip(min=0)
    return rows


def _rounded_up(count: float) -> int:
    """Round up to two digits, as 1,234 to 1,300."""
    step = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
