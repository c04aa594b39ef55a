"""Whether one model is really better than another on the same test texts.

    comparison = compare(Paired.of(alone, federated), POLARITIES)
    comparison.gain, comparison.margin, comparison.verdict  # 0.071, 0.032, "better"

If two models are equally good, it is chance which of them gave which answer to a text. So the
answers are swapped at random, text by text, and the margin is the gain that 95% of these swaps stay
within. This paired randomisation test needs no large sample. It knows only the two models at
hand, and not how much another seed would change them.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.storage.json_model import JsonModel
from absa_fl.tasks.outcomes import Paired, confusions_in, matches_in
from absa_fl.tasks.span_metrics import GOLD, PAIRS, PREDICTED, RIGHT

Verdict = Literal["better", "worse", "about the same", "too few rows to tell"]
Measure = Literal["macro-F1", "pair F1"]

FEWEST_TEXTS = 30  # With fewer, one odd text can move a score by many points.
SMALL_GAIN = 0.02  # A gain within a margin of at most this makes two models about the same.
_LARGE_GAIN = 0.05  # A larger gain on few rows is mostly luck, so no plan relies on it.
_SWAPS = 2000
_ROUNDING = 1e-9


class Comparison(JsonModel):
    """A model against a baseline. Scores run from 0 to 1."""

    measure: Measure
    rows: int  # The labelled aspects that both were scored on.
    baseline: float
    score: float
    gain: float
    margin: float  # The gain's 95% interval reaches this far to each side.
    verdict: Verdict
    rows_needed: int | None  # If there are too few rows, so many would show a gain
    gain_sought: float | None  # of this size four times in five.
    missing_classes: list[str]  # The test rows have none of these, so macro-F1 leaves them out.


def compare(paired: Paired, classes: Sequence[str]) -> Comparison:
    """Compare by pair F1 if the models find aspects, and otherwise by macro-F1."""
    baseline, score = _f1s(paired.totals, paired).tolist()
    margin = margin_of_mean([paired])
    by_class = _rows_by_class(paired)
    missing = [name for name, rows in zip(classes, by_class, strict=True) if not rows]
    rows, texts = round(confusions_in(paired.totals[0]).sum()), int(paired.texts.sum())
    if _has_pairs(paired):  # Pair F1 leaves out no class, but says little about a single one.
        alone = len(missing) == len(classes) - 1
        return judge("pair F1", baseline, score, margin, rows, texts, missing * alone)
    return judge("macro-F1", baseline, score, margin, rows, texts, missing)


def margin_of_mean(sites: Iterable[Paired]) -> float:
    """Return the margin of the mean gain over several test sets, or of the gain on one."""
    generator = np.random.default_rng(0)
    gains = np.mean([_chance_gains(paired, generator) for paired in sites], axis=0)
    return float(np.quantile(np.abs(gains), 0.95, method="higher"))


def _chance_gains(paired: Paired, generator: np.random.Generator) -> Floats:
    """Return the gains that remain when the two models' answers are swapped at random."""
    swapped = generator.binomial(paired.texts, 0.5, (_SWAPS, len(paired.texts)))
    moved = swapped @ paired.differences
    return _f1s(paired.totals[1] - moved, paired) - _f1s(paired.totals[0] + moved, paired)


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
    elif texts >= FEWEST_TEXTS and abs(gain) > margin + _ROUNDING:
        verdict = "better" if gain > 0 else "worse"
    elif margin <= SMALL_GAIN:
        verdict = "about the same"
    else:
        sought = min(max(round(abs(gain), 2), SMALL_GAIN), _LARGE_GAIN)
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


def _f1s(totals: Floats, paired: Paired) -> Floats:
    """Return the measure for summed outcomes, [..., K] -> [...].

    Macro-F1 is over the classes that the test rows have. The usual one counts any class that is
    predicted too, so one stray answer would cost a model a third of its score.
    """
    if _has_pairs(paired):
        pairs = matches_in(totals)[..., PAIRS, :]
        f1s: Floats = 2 * pairs[..., RIGHT] / (pairs[..., PREDICTED] + pairs[..., GOLD])
        return f1s
    confusions = confusions_in(totals).clip(min=0)  # An estimate from noisy labels can be below 0.
    seen = confusions.sum(axis=-2) + confusions.sum(axis=-1)
    by_class = 2 * confusions.diagonal(axis1=-2, axis2=-1) / np.maximum(seen, _ROUNDING)
    present = _rows_by_class(paired) > 0
    macro: Floats = by_class[..., present].sum(axis=-1) / max(present.sum(), 1)
    return macro


def _has_pairs(paired: Paired) -> bool:
    return bool(matches_in(paired.totals[0])[PAIRS, GOLD])


def _rows_by_class(paired: Paired) -> Floats:
    rows: Floats = confusions_in(paired.totals[0]).sum(axis=1).round().clip(min=0)
    return rows


def _rounded_up(count: float) -> int:
    """Round up to two digits, as 1,234 to 1,300."""
    step = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return int(math.ceil(count / step) * step)
