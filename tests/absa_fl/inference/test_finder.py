"""`absa-fl extract` and `Model.extract`, with a model that has learnt a small lexicon."""

import csv
import io
import json
import re

import pytest

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.model.loaded import LoadedModel
from tests.support.runs import command, json_of
from tests.support.spans import LEXICON

TEXT = "The soup was lovely but the waiter was rude."


@pytest.fixture(scope="module")
def finder(lexicon_run):
    return absa_fl.load(lexicon_run)


def test_one_text_gives_a_line_for_each_aspect(lexicon_run):
    said = command("extract", lexicon_run, "--text", TEXT).stdout
    assert said == "positive  soup    lovely\nnegative  waiter  rude\n"
    assert "No opinion" in command("extract", lexicon_run, "--text", "We went home.").stdout


def test_a_result_has_its_keys_and_predict_agrees(lexicon_run, finder):
    (result,) = json_of("extract", lexicon_run, "--text", f"We went home. {TEXT}")
    soup = result["aspects"][0]
    (predicted,) = finder.predict(result["text"], "soup")
    assert soup.pop("probabilities") == pytest.approx(predicted["probabilities"], abs=1e-5)
    assert 0.5 < soup.pop("confidence") <= 1
    assert soup == {
        "aspect": "soup",
        "start": 18,
        "end": 22,
        "polarity": "positive",
        "opinions": [{"text": "lovely", "start": 27, "end": 33}],
        "sentence": TEXT,
        "sentence_start": 14,
    }


@pytest.mark.parametrize(
    "text",
    [
        "We went home. " * 1400 + TEXT,
        "the " * 3000 + "soup",
        *("the " * count + "wine list" + " and" * 70 for count in range(47, 64)),
        "bouillabaisse " * 30,
        " \n\t 😀👍🏽 the SOUP and\r\nthe Café ,  the cafe\u0301!",
        "the soup was lovely , the waiter was rude ! the soup , the soup .",
        "我的房间很干净",
        "我的" * 100 + "房间很干净",
    ],
    ids=lambda text: f"{len(text)} characters",
)
def test_it_finds_every_aspect_whole_and_at_its_place(text, finder):
    (result,) = finder.extract([text])
    terms = re.finditer("|".join([*LEXICON, "cafe\u0301"]), text, re.IGNORECASE)
    found = [(one["aspect"], one["start"], one["end"]) for one in result["aspects"]]
    assert found == [(term[0], *term.span()) for term in terms]
    for one in result["aspects"]:
        assert text[one["sentence_start"] :].startswith(one["sentence"])
        assert one["sentence"][one["start"] - one["sentence_start"] :].startswith(one["aspect"])
        assert all(text[o["start"] : o["end"]] == o["text"] for o in one["opinions"])


def test_the_threshold_moves(lexicon_run, finder):
    assert not finder.extract(TEXT, threshold=1)[0]["aspects"]
    assert not json_of("extract", lexicon_run, "--text", TEXT, "--threshold", 1)[0]["aspects"]
    records = [{"text": TEXT, "aspect": "soup", "label": "positive"}]
    assert finder.evaluate(records)["terms"]["precision"] == 0.5
    assert finder.evaluate(records, threshold=1)["terms"]["recall"] == 0


@pytest.fixture
def reviews(tmp_path):
    rows = f"r1;{TEXT};-1;=A1;x\nr2;We went home.;5;;\nr3;;2;a;\n"
    (file := tmp_path / "reviews.csv").write_text(f"id;Review;stars;note;note\n{rows}")
    return file


def test_a_file_keeps_its_order_and_its_other_columns(reviews, lexicon_run, finder):
    results = json_of("extract", lexicon_run, reviews)
    assert results == finder.extract(reviews)
    assert [(one["id"], len(one["aspects"]), one.get("skipped")) for one in results] == [
        ("r1", 2, None),
        ("r2", 0, None),
        ("r3", 0, "no text"),
    ]
    assert results[0]["columns"] == {"stars": "-1", "note": "=A1", "note (2)": "x"}
    given = [{"text": TEXT, "shop": {"size": float("nan")}}, "soup", None]
    assert [one.get("columns") for one in finder.extract(given)] == [
        {"shop": {"size": None}},
        None,
        None,
    ]


def test_a_csv_file_has_a_row_for_each_aspect_and_no_formula(reviews, lexicon_run, tmp_path):
    done = command("extract", lexicon_run, reviews, "--csv")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [(row["aspect"], row["opinions"], row["stars"], row["note"]) for row in rows] == [
        ("soup", "lovely", "-1", ""),
        ("waiter", "rude", "-1", ""),
        ("", "", "5", ""),
        ("", "", "2", "no text"),
    ]
    assert rows[0]["note (2)"] == "'=A1"
    assert "skipped, no text: line 4" in done.stderr
    command("extract", lexicon_run, reviews, "--out", out := tmp_path / "out.jsonl")
    assert [json.loads(line)["line"] for line in out.read_text().splitlines()] == [2, 3, 4]
    assert "negative  waiter          rude" in command("extract", lexicon_run, reviews).stdout


@pytest.mark.parametrize(("cores", "chunks_ahead"), [(1, 1), (2, 3), (8, 3)])
def test_results_come_before_all_reviews_are_read(cores, chunks_ahead, lexicon_run, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    reviews = (Row(line, "soup") for line in range(5000))
    assert next(AspectFinder(LoadedModel.load(lexicon_run)).extract(reviews)).line == 0
    assert 5000 - len(list(reviews)) <= chunks_ahead * 1024


def test_faults_name_their_fix(reviews, reference, lexicon_run, finder, model):
    for arguments, message in [
        ((reference, "--text", TEXT), "Train one with --find-aspects"),
        ((lexicon_run,), "Give a FILE"),
        ((lexicon_run, "--text", "x" * 20_001), "over 20,000 characters"),
        ((lexicon_run, "--text", TEXT, "--threshold", "nan"), "from 0.01 to 1"),
        ((lexicon_run, reviews, "--out", reviews, "--overwrite"), "reviews.csv"),
    ]:
        done = command("extract", *arguments)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    with pytest.raises(AbsaError, match="cannot find any"):
        model.extract(TEXT)
    with pytest.raises(AbsaError, match="does not exist"):
        finder.extract("reviwes.csv")
