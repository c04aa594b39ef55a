"""Which model `adapt` keeps and what it says, from constructed outcomes."""

import numpy as np
import pytest

from absa_fl.adaptation.result import decide, show
from absa_fl.tasks.comparison import Scored, count_outcomes, matches_in, outcome_size
from absa_fl.tasks.metrics import CATEGORIES, COMPLAINTS, RIGHT

LABELS = np.arange(300) % 3


def wrong_in(count, labels=LABELS):
    """Return the outcomes of a model that gets the first `count` texts wrong."""
    rows = np.arange(len(labels))
    logits = np.eye(3)[(labels + (rows < count)) % 3]
    return Scored({"site": count_outcomes(len(labels), rows, labels, logits)}, None)


@pytest.mark.parametrize(
    ("errors", "folds", "kept", "verdict"),
    [
        ({"shared": 60, "alone": 120, "adapted": 59}, None, "shared", "better"),
        ({"shared": 120, "alone": 30, "adapted": 60}, None, "alone", "worse"),
        ({"shared": 120, "alone": 60, "adapted": 30}, None, "adapted", "worse"),
        ({"shared": 120, "alone": 60, "adapted": 30}, 2, "adapted", "better"),
        ({"shared": 60, "alone": 60, "adapted": 60}, None, "shared", "about the same"),
        ({"shared": 120, "adapted": 30}, None, "adapted", "not compared"),
    ],
)
def test_the_shared_model_gives_way_only_beyond_chance(errors, folds, kept, verdict, capsys):
    scored = {name: wrong_in(count) for name, count in errors.items()}
    result = decide(scored, folds, "out/model", [])
    assert (result.kept, result.verdict) == (kept, verdict)
    show(result)
    assert ("Joining pays" in capsys.readouterr().out) == (verdict == "better")


def test_rows_of_one_class_keep_the_shared_model(capsys):
    errors, positive = {"shared": 150, "alone": 0, "adapted": 0}, np.full(300, 2)
    scored = {name: wrong_in(count, positive) for name, count in errors.items()}
    result = decide(scored, None, "out/model", [])
    assert result.scores["adapted"] == 1 > result.scores["shared"]
    assert (result.kept, result.verdict) == ("shared", "too few rows to tell")
    show(result)
    assert "one answer to everything" in " ".join(capsys.readouterr().out.split())


def test_a_better_model_that_finds_no_complaint_is_not_kept():
    labels = 1 + np.arange(300) % 2
    scored = {"shared": wrong_in(150, labels), "adapted": wrong_in(0, labels)}
    result = decide(scored, None, "out/model", [])
    assert result.comparisons["adapted against shared"].verdict == "better"
    assert result.kept == "shared"


@pytest.mark.parametrize(("errors", "kept"), [(60, "adapted"), (120, "shared")])
def test_a_shared_model_that_lacks_something_gives_way_to_one_that_is_not_worse(errors, kept):
    scored = {"shared": wrong_in(60), "adapted": wrong_in(errors)}
    assert decide(scored, None, "out/model", [], lacking=["shared"]).kept == kept


@pytest.mark.parametrize(("complaints", "kept"), [(1, "adapted"), (0, "shared")])
def test_a_site_without_spans_is_judged_by_its_categories(complaints, kept):
    def filing(right):
        outcomes = np.zeros((100, outcome_size(3)))
        matches_in(outcomes)[:, COMPLAINTS] = complaints, complaints, 1
        matches_in(outcomes)[:, CATEGORIES] = 1
        matches_in(outcomes)[right:, CATEGORIES, RIGHT] = 0
        return Scored({"site": outcomes}, 0.5)

    result = decide({"shared": filing(50), "adapted": filing(90)}, None, "out/model", [])
    assert (result.measure, result.examples, result.kept) == ("category F1", 100, kept)
