"""The report's verdict on runs of every kind, made by changing the figures of a real one."""

import numpy as np
import pytest

from absa_fl.runs.metrics import (
    CrossValidation,
    DataSetResult,
    EarlierModel,
    Epoch,
    LocalBaseline,
    Metrics,
)
from absa_fl.runs.report import render
from absa_fl.runs.report_scores import main_scores, score_sections
from absa_fl.runs.report_verdict import verdict_on
from absa_fl.tasks.comparison import judge
from absa_fl.tasks.metrics import MATCHES, ExtractionScores, Scores
from tests.support.runs import ROOT

GOOD = [[80, 10, 10], [10, 70, 20], [10, 10, 180]]
ALWAYS_POSITIVE = [[0, 0, 100], [0, 0, 100], [0, 0, 200]]
NO_ASPECTS = [[0, 0, 0]] * 3


def scores(confusion, **matches):
    """Each of the `matches` has its right, predicted and gold number."""
    if not matches:
        return Scores.of(np.array(confusion))
    counts = np.array([matches.get(kind, (0, 0, 0)) for kind in MATCHES])
    return ExtractionScores.of_counts(np.array(confusion), counts, 0.5)


def run(*tests, dev=(0.6, 0.7, 0.7), losses=(0.9, 0.5, 0.3), steps=900, dev_data=GOOD):
    """Return a run with a data set for each of the `tests`, and with these figures by epoch."""
    result = Metrics.read(ROOT / "tests/release/v1/finished/metrics.json")
    examples = {"train": 4000, "dev": 400, "test": 400}
    result.datasets = {
        f"site-{number}": DataSetResult(examples=examples, skipped={}, dev=None, test=test)
        for number, test in enumerate(tests, start=1)
    }
    result.history = [
        Epoch(
            epoch=epoch,
            step=epoch,
            loss=loss,
            mean_dev_f1=f1,
            dev={"site-1": Scores(accuracy=f1, macro_f1=f1, confusion=dev_data)} if f1 else {},
        )
        for epoch, (f1, loss) in enumerate(zip(dev, losses, strict=False), start=1)
    ]
    result.best_epoch = dev.index(max(dev)) + 1 if all(dev) else len(dev)
    result.training.steps = steps
    return result


def told(result):
    """Return the verdict's level and its words, which the report must have."""
    level, headline, sentences = verdict_on(result)
    assert f"<b>{headline}</b>" in render(result, "run")
    return level, " ".join(sentences)


SMALL = [[4, 0, 1], [0, 4, 1], [0, 0, 5]]
BY_TEST = {
    "good": ([scores(GOOD)], "good", "80.50 on site-1, where always giving the commonest"),
    "one answer": ([scores(ALWAYS_POSITIVE)], "bad", "always answering “positive” gets 22.22"),
    # Its macro-F1 is higher than that of one answer.
    "random": ([scores([[35, 33, 32], [33, 34, 33], [66, 67, 67]])], "bad", "not clearly better"),
    "a little": ([scores([[45, 25, 30], [25, 40, 35], [30, 40, 130]])], "weak", "only a little"),
    "rare classes": ([scores([[5, 0, 0], [0, 0, 0], [0, 0, 95]])], "good", "of 100.00"),
    "one bad site": ([scores(GOOD), scores(ALWAYS_POSITIVE)], "bad", "On site-2,"),
    "one untested site": ([scores(GOOD), None], "good", "no test score for site-2."),
    "small": ([scores(SMALL)], "unknown", "and it has 15."),
    "small, together": ([scores(SMALL)] * 2, "good", "site-1 and site-2 together"),
    "one class": ([scores([[0, 0, 0], [0, 0, 0], [0, 0, 99]])], "unknown", "different classes"),
    "a finder": ([scores(GOOD, pairs=(240, 400, 400))], "good", "test pair F1 of 60.00"),
    "few found": ([scores(GOOD, pairs=(40, 100, 400))], "weak", "gets 40 of 400 right"),
    "none found": ([scores(GOOD, pairs=(0, 0, 400))], "bad", "poor at finding aspects"),
    "found, not judged": ([scores(ALWAYS_POSITIVE, pairs=(200, 400, 400))], "bad", "at judging"),
    "poor categories": (
        [scores(GOOD, pairs=(300, 400, 400), categories=(50, 250, 250))],
        "weak",
        "category F1 is 20.00",
    ),
    "complaints": ([scores(NO_ASPECTS, complaints=(180, 200, 200))], "good", "finds 180 of 200"),
    "all complaints": ([scores(NO_ASPECTS, complaints=(300, 400, 300))], "bad", "100 false alarms"),
}


@pytest.mark.parametrize(("tests", "level", "words"), BY_TEST.values(), ids=BY_TEST)
def test_the_worst_test_score_decides(tests, level, words):
    given, said = told(run(*tests))
    assert given == level
    assert words in said


BY_COURSE = {
    "levelled off": (GOOD, {"dev": (0.6, 0.7, 0.704)}, "had levelled off"),
    "still rising": (GOOD, {"dev": (0.6, 0.7, 0.73)}, "still rising"),
    "back to its peak": (GOOD, {"dev": (0.7, 0.6, 0.701)}, "had levelled off"),
    "overfitting": (GOOD, {"dev": (0.6, 0.7, 0.65)}, "After epoch 2 the dev score fell"),
    "one epoch": (GOOD, {"dev": (0.7,)}, "One epoch cannot show"),
    "no dev data": (GOOD, {"dev": (None, None)}, "Without dev data"),
    "little dev data": (GOOD, {"dev": (0.5, 0.9), "dev_data": SMALL}, "dev data is too small"),
    "few steps were enough": (GOOD, {"steps": 9}, "had levelled off"),
    "barely trained": (ALWAYS_POSITIVE, {"steps": 9}, "barely trained, with 9 steps"),
    "diverging": (ALWAYS_POSITIVE, {"losses": (0.9, 0.8, 1.4)}, "lower --learning-rate"),
    "stuck": (ALWAYS_POSITIVE, {}, "had stopped rising"),
}


@pytest.mark.parametrize(("test", "course", "words"), BY_COURSE.values(), ids=BY_COURSE)
def test_the_course_of_training_is_told(test, course, words):
    assert words in told(run(scores(test), **course))[1]


@pytest.mark.parametrize(
    ("rival", "baseline", "margin", "level", "words"),
    [
        ("earlier", 0.9, 0.02, "bad", "worse than the one that it started from"),
        ("earlier", 0.8, 0.02, "weak", "about the same as the one that it started from"),
        ("earlier", 0.78, 0.1, "good", "too small to show a gain"),
        ("earlier", 0.7, 0.02, "good", "unlikely to help."),
        ("alone", 0.9, 0.02, "weak", "worse than one trained on that data alone"),
    ],
)
def test_a_better_rival_counts_against_a_good_score(rival, baseline, margin, level, words):
    result = run(test := scores(GOOD))
    site, comparison = (
        result.datasets["site-1"],
        judge("macro-F1", baseline, 0.8, margin, 400, 400, []),
    )
    if rival == "earlier":
        site.earlier = EarlierModel(test=test, comparison=comparison)
    else:
        site.alone = LocalBaseline(
            dev=None, test=test, best_epoch=1, margin=0, comparison=comparison
        )
    given, said = told(result)
    assert (given, words in said) == (level, True)


@pytest.mark.parametrize(
    ("test_examples", "away", "words"),
    [(None, False, "shared no scores"), (0, False, "no test data"), (9, True, "were away")],
)
def test_a_run_without_scores_says_why(test_examples, away, words):
    result = run(None)
    for name, node in result.nodes.items():
        node.examples, node.test = {name: {"train": 9, "dev": 9, "test": test_examples}}, None
        node.missed.test = away
    level, said = told(result)
    assert (level, words in said) == ("unknown", True)


def test_cross_validation_gives_a_verdict_where_the_test_data_is_too_small():
    result = run(scores(SMALL))
    folds = CrossValidation(folds=5, test=scores(GOOD), alone=None, comparison=None)
    result.datasets["site-1"].folds = folds
    level, said = told(result)
    assert (level, "80.50" in said, "cross-validated" in said) == ("good", True, True)
    (row,) = score_sections(result)["folds"].table.rows
    assert row == ["site-1", "80.50", "macro-F1", "5", "400 aspects"]


def test_privacy_is_named_as_a_cause_and_not_blamed_on_few_steps():
    result = run(scores(ALWAYS_POSITIVE), steps=9)
    result.privacy = Metrics.read(ROOT / "tests/release/v2/private/metrics.json").privacy
    next(iter(result.nodes.values())).label_epsilon = 2
    said = told(result)[1]
    assert ["noise" in said, "estimates" in said, "barely" in said] == [True, True, False]


def test_only_like_scores_are_averaged_among_many_data_sets():
    groups = main_scores(run(*[scores(GOOD, pairs=(1, 2, 2))] * 7, scores(GOOD)))
    assert {title: [*group] for title, group in groups.items()} == {
        "pair F1": ["mean of 7"],
        "macro-F1": ["site-8"],
    }
    assert groups["pair F1"]["mean of 7"].counted == "14 aspects"
