"""The report's verdict, which says in words whether training went well.

It rests on the test scores, each held against what guessing would get, and on the course of the dev
scores. The limits below are rules of thumb, and docs/training.md states the main ones.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.runs.metrics import Epoch, Metrics
from absa_fl.runs.report_scores import MATCH_TITLES, counted, main_score, one_answer
from absa_fl.runs.tables import points
from absa_fl.tasks.metrics import GOLD, Scores, SpanScores

Level = Literal["bad", "weak", "good", "unknown"]

_FEWEST_TO_JUDGE = 30  # With fewer aspects or opinions, one answer moves a score by many points.
_FEWEST_OF_OTHER_CLASSES = 5  # With fewer, one answer to everything is nearly perfect.
_FEW_STEPS = 50
_LOSS_RISE = 1.1  # A loss that ends at this multiple of its lowest has risen.
_WEAK_KAPPA = 0.4  # The share of the way from chance to a perfect score (Cohen's kappa).
_WEAK_F1, _BAD_F1 = 0.3, 0.05  # Of exact matches, which guessing hardly ever gets.
_DEV_CHANGE = 0.01  # Less is no trend, and neither is what two dev answers would change.
_ROUNDING = 1e-9
_NAMED = 3  # More data sets than this are counted, and not named.

_HEADLINES: dict[Level, str] = {  # A run gets the first of these for which there is a finding.
    "bad": "Training did not go well.",
    "weak": "Training went only partly well.",
    "good": "Training went well.",
    "unknown": "This run cannot show whether training went well.",
}
_THAN_GUESSING = {
    "bad": "not clearly better than guessing",
    "weak": "only a little better than guessing",
    "good": "far better than guessing",
}


class Verdict(NamedTuple):
    """A short answer, the test score behind it, and what the course of training shows."""

    level: Level
    headline: str
    sentences: list[str]


class _Finding(NamedTuple):
    level: Level
    sentence: str


def verdict_on(metrics: Metrics) -> Verdict:
    """Judge a run by its worst finding, so that a good data set cannot hide a bad one."""
    results = metrics.datasets.items()
    folds = {name: result.folds.test for name, result in results if result.folds}  # On more rows.
    tests = {name: result.test for name, result in results if result.test} | folds
    findings = [
        *_on_rivals(metrics),
        *_on_finding(tests, "pairs", "aspects with their polarity"),
        *_on_finding(tests, "categories", "categories"),
        *_on_judging(tests, metrics.polarities),
        *_on_complaints(metrics),
    ]
    level, sentence = min(
        findings,
        key=lambda finding: [*_HEADLINES].index(finding.level),
        default=_Finding("unknown", _why_unknown(metrics, tests)),
    )
    sentences = [sentence, _course(metrics, level)]
    if level == "good":
        if untested := [name for name in metrics.datasets if name not in tests]:
            sentences.append(f"There is no test score for {_listed(untested)}.")
        if (against_start := _verdicts_against_start(metrics)) and "better" not in against_start:
            sentences.append("The test data is too small to show a gain over the starting model.")
    if folds:
        sentences.append("This verdict uses the cross-validated scores.")
    if tests and any(node.label_epsilon for node in metrics.nodes.values()):
        sentences.append("Scores on randomised labels are only estimates.")
    return Verdict(level, _HEADLINES[level], sentences)


def _on_rivals(metrics: Metrics) -> Iterator[_Finding]:
    """Yield what speaks for the model that the run started from, or for training alone."""
    for name, result in metrics.datasets.items():
        for rival, words in (
            (result.earlier, "the one that it started from"),
            (result.alone, "one trained on that data alone"),
        ):
            if rival and (comparison := rival.comparison).verdict == "worse":
                yield _Finding(
                    "bad" if rival is result.earlier else "weak",
                    f"On {name}, the model is worse than {words}: its {comparison.measure} is "
                    f"{points(comparison.score)}, against {points(comparison.baseline)}.",
                )
    if _verdicts_against_start(metrics) == {"about the same"}:
        yield _Finding("weak", "The model scores about the same as the one that it started from.")


def _verdicts_against_start(metrics: Metrics) -> set[str]:
    results = metrics.datasets.values()
    return {result.earlier.comparison.verdict for result in results if result.earlier}


def _on_finding(tests: Mapping[str, Scores], kind: str, what: str) -> Iterator[_Finding]:
    """Yield the finding on one `kind` of exact match, which a sentence calls `what`."""
    counts = {
        name: np.array([match.right, match.predicted, match.gold])
        for name, test in tests.items()
        if (match := getattr(test, kind, None))
    }
    groups = _large_enough(counts, size=lambda count: count[GOLD]).items()
    matches = {place: match for place, count in groups if (match := SpanScores.of(*count.tolist()))}
    if not matches:
        return
    title, (place, worst) = MATCH_TITLES[kind], min(matches.items(), key=lambda item: item[1].f1)
    if worst.f1 >= _WEAK_F1:
        scores = _range({place: match.f1 for place, match in matches.items()})
        yield _Finding("good", f"At finding {what}, the model has a test {title} of {scores}.")
    else:
        yield _Finding(
            "bad" if worst.f1 < _BAD_F1 else "weak",
            f"On {place}, the model is poor at finding {what}: it gets {worst.right:,} of "
            f"{worst.gold:,} right, and its test {title} is {points(worst.f1)}.",
        )


def _on_judging(tests: Mapping[str, Scores], classes: Sequence[str]) -> Iterator[_Finding]:
    """Yield the findings on the polarities of named aspects."""
    good = {}
    confusions = {name: np.array(test.confusion) for name, test in tests.items()}
    for place, confusion in _large_enough(confusions, size=np.sum).items():
        commonest, guess = one_answer(test := Scores.of(confusion))
        if (level := _against_chance(confusion)) == "good":
            good[place] = test.macro_f1, guess.macro_f1
        elif level != "unknown":
            yield _Finding(
                level,
                f"On {place}, the model is {_THAN_GUESSING[level]} at judging named aspects: its "
                f"test macro-F1 is {points(test.macro_f1)}, and always answering "
                f"\u201c{classes[commonest]}\u201d gets {points(guess.macro_f1)}.",
            )
    if good:
        scores = _range({place: score for place, (score, _) in good.items()})
        guessed = points(max(guess for _, guess in good.values()))
        yield _Finding(
            "good",
            f"At judging named aspects, the model has a test macro-F1 of {scores}, where always "
            f"giving the commonest answer gets {'at most ' * (len(good) > 1)}{guessed}.",
        )


def _on_complaints(metrics: Metrics) -> Iterator[_Finding]:
    """Yield the findings on complaints, whose F1 is high even if every sentence is called one."""
    confusions = {}
    for name, result in metrics.datasets.items():
        if (match := getattr(result.test, "complaints", None)) and result.examples["test"]:
            missed, wrong = match.gold - match.right, match.predicted - match.right
            others = max(result.examples["test"] - match.gold - wrong, 0)
            confusions[name] = np.array([[match.right, missed], [wrong, others]])
    for place, confusion in _large_enough(confusions, size=np.sum).items():
        (right, missed), (wrong, _) = confusion.tolist()
        if (level := _against_chance(confusion)) != "unknown":
            yield _Finding(
                level,
                f"On {place}, the model is {_THAN_GUESSING[level]} at finding complaints: it finds "
                f"{right:,} of {right + missed:,}, with {counted(wrong, 'false alarm')}.",
            )


def _large_enough(counts: Mapping[str, Ints], size: Callable[[Ints], int]) -> dict[str, Ints]:
    """Return the counts of each data set that is large enough, and of all others together."""
    groups = {name: count for name, count in counts.items() if size(count) >= _FEWEST_TO_JUDGE}
    small = [name for name in counts if name not in groups and size(counts[name])]
    if small and size(total := np.sum([counts[name] for name in small], 0)) >= _FEWEST_TO_JUDGE:
        groups[f"{_listed(small)} together"] = total
    return groups


def _against_chance(confusion: Ints) -> Level:
    """Hold a model's accuracy against that of its own answers, dealt out at random.

    A model with one answer to everything has no lead, and neither has one that guesses. The limit
    for "bad" is two standard errors, as in the usual test of Cohen's kappa against zero.
    """
    total = confusion.sum()
    true, given = confusion.sum(axis=1) / total, confusion.sum(axis=0) / total
    if (1 - true.max()) * total < _FEWEST_OF_OTHER_CLASSES - _ROUNDING:
        return "unknown"
    chance = true @ given
    lead = confusion.trace() / total - chance
    variance = (chance + chance**2 - (true * given) @ (true + given)) / total
    if lead <= 2 * math.sqrt(max(variance, 0)) + _ROUNDING:
        return "bad"
    return "weak" if lead / (1 - chance) < _WEAK_KAPPA else "good"


def _why_unknown(metrics: Metrics, tests: Mapping[str, Scores]) -> str:
    nodes = metrics.nodes.values()
    if not tests:
        if all(node.examples_by_split["test"] == 0 for node in nodes):
            return "It has no test data, so nothing was scored."
        if any(node.missed.test for node in nodes):
            return "Nodes were away for the test, so it has no scores."
        return "The nodes have shared no scores. Each has printed its own, so ask their owners."
    if (size := sum(main_score(test).size for test in tests.values())) >= _FEWEST_TO_JUDGE:
        return "Its test data has too few examples of different classes to tell it from guessing."
    return (
        f"Its test data is too small: a verdict needs {_FEWEST_TO_JUDGE} labelled aspects or "
        f"opinions, and it has {size}."
    )


def _course(metrics: Metrics, level: Level) -> str:
    """Say what the steps, the losses and the dev scores show, and what to try next."""
    history, steps = metrics.history, metrics.training.steps
    if metrics.privacy:  # More steps would cost privacy, and dev scores have chosen nothing.
        return "It was trained with noise, for privacy, which costs accuracy."
    if level != "good" and steps < _FEW_STEPS:
        return f"It has barely trained, with {counted(steps, 'step')}: train for longer."
    last, losses = history[-1], [epoch.loss for epoch in history if epoch.loss is not None]
    if losses and losses[-1] > _LOSS_RISE * min(losses) and level != "good":
        return "The training loss rose: try a lower --learning-rate."
    if not metrics.had_dev_data:
        return "Without dev data, nothing shows whether it trained too long or not long enough."
    if len(history) == 1:
        return "One epoch cannot show whether more would help."
    best = next((epoch for epoch in history if epoch.epoch == metrics.best_epoch), last)
    if (size := sum(main_score(dev).size for dev in best.dev.values())) < _FEWEST_TO_JUDGE:
        return "The dev data is too small to show whether more epochs would help."
    least = max(_DEV_CHANGE, 2 / size)
    if best is last and min(_dev_gain(last, earlier) for earlier in history[:-1]) >= least:
        return "The dev score was still rising in the last epoch, so more --epochs may help."
    if _dev_gain(best, last) >= 2 * least:
        return (
            f"After epoch {best.epoch} the dev score fell, a sign of overfitting, so that epoch's "
            "model was kept."
        )
    if level in ("bad", "weak"):
        return "The dev score had stopped rising: add examples, or try another --learning-rate."
    return "The dev score had levelled off, so more epochs are unlikely to help."


def _dev_gain(epoch: Epoch, other: Epoch) -> float:
    """Return an epoch's lead on the data sets that both were scored on."""
    shared = epoch.dev.keys() & other.dev.keys()
    return fmean(
        [epoch.dev[name].overall_f1 - other.dev[name].overall_f1 for name in shared] or [0]
    )


def _range(scores: Mapping[str, float]) -> str:
    """Write scores as in "72.50 to 75.07 on LAP14 and REST14"."""
    ends = dict.fromkeys(points(end(scores.values())) for end in (min, max))
    return f"{' to '.join(ends)} on {_listed([*scores])}"


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED:
        return f"{len(names)} data sets"
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
