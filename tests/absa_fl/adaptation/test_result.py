"""Which model `adapt` keeps and what it says, from constructed outcomes."""

import numpy as np
import pytest

from absa_fl.adaptation.result import decide, show
from absa_fl.tasks.comparison import Scored, count_outcomes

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
