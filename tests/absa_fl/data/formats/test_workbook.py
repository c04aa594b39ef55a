"""Rows that a workbook hides or filters out."""

import pytest

from tests.support.files import as_workbook
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.tiny import sample_examples

HIDDEN = [3, 4, 9]


@pytest.fixture
def book(tmp_path):
    rows = [(one.text, one.aspect, one.label - 1) for one in sample_examples()[:60]]
    file = tmp_path / "site.xlsx"
    file.write_bytes(as_workbook(HIDDEN, reviews=[("text", "aspect", "label"), *rows]))
    return file


def test_they_are_skipped_and_named_unless_asked_for(book):
    report = json_of("data", "check", book)
    assert (report["examples"], report["files"][0]["skipped"]) == (57, {"hidden row": HIDDEN})
    assert "--hidden-rows" in report["warnings"][0]
    assert json_of("data", "check", book, "--hidden-rows")["examples"] == 60


def test_training_and_prediction_follow_the_flag(book, exact, model, tmp_path):
    run = simulate(exact, data=[book], hidden_rows=True, max_steps=1, out=tmp_path / "run")
    assert sum(metrics(run)["datasets"]["site"]["examples"].values()) == 60
    for asked, examples in ((False, 57), (True, 60)):
        results = model.predict(book, hidden_rows=asked)
        assert (len(results), sum(bool(result["text"]) for result in results)) == (60, examples)


def test_the_topic_model_says_what_it_left_out(book, tmp_path):
    done = command("topics", "train", book, "--epochs", 1, "--topics", 2, "--out", tmp_path / "t")
    assert "skipped 3 (hidden row)" in done.stdout
