"""Layouts that the usual names do not show: other keys, lists and wide tables."""

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import PAIRS, REVIEWS, Source
from tests.absa_fl.data.samples import SOUP, json_lines, refusal
from tests.support.files import as_csv, mentions, read

WIDE = ["text", "soup", "beer"]


def test_half_an_emoji_in_a_key_is_replaced(tmp_path):
    found = read(tmp_path / "f", json_lines({"text": "Hot soup", "a\ud83d": [["soup", "pos"]]}))
    assert found.source.columns.used["aspect"] == "a\ufffd"


def test_further_names_never_replace_a_usual_one(tmp_path):
    row = {"text": "Hot soup", "category": "food", "entity": "cafe", "label": "pos"}
    others = {"mentions": [{"term": "Hot", "label": "neg"}], "a": "neg", "b": "neg"}
    found = read(tmp_path / "f", json_lines(*[row] * 1001, row | {"target": "soup"} | others))
    assert (mentions(found), len(found.skipped["no aspect"])) == (SOUP, 1001)
    assert mentions(read(tmp_path / "f", json_lines(row))) == [("cafe", None, "positive")]
    (tmp_path / "f.csv").write_text("text,category\nFine,a\nFine,b\n")
    assert len(list(Source(tmp_path / "f.csv", ReadOptions(), REVIEWS))) == 2


def test_two_lists_of_mentions_need_a_choice(tmp_path):
    content = json_lines({"text": "Hot soup", "a": [["soup", "pos"]], "b": [["soup", "neg"]]})
    assert "2 lists that could hold the aspects: a and b" in refusal(tmp_path / "f", content)
    assert mentions(read(tmp_path / "f", columns="aspect=a")) == SOUP


@pytest.mark.parametrize(
    ("rows", "options", "expected"),
    [
        ([["Hot soup", "Positive", "-"], ["Fine", "n/a", "Neg"]], {}, ["positive", "negative"]),
        ([["Hot soup", "+", "-"]], {}, ["positive", "negative"]),
        (
            [["Hot soup", 1, ""], ["Fine", "", -1], ["So", 0, ""]],
            {},
            ["positive", "negative", "neutral"],
        ),
        (
            [["Hot soup", 1, -2], ["Fine", -2, 0]],
            {"labels": "-2=skip,1=pos,0=neu"},
            ["positive", "neutral"],
        ),
        ([["Hot soup", "good", "bad"]], {"labels": "good=pos,bad=neg"}, ["positive", "negative"]),
        ([["Hot soup", "pos", "neg"]], {"columns": "aspect=beer"}, ["negative"]),
        ([["Hot soup", "pos", "neg"]], {"columns": "aspect=beer|Soup"}, ["positive", "negative"]),
        (
            [["Hot soup", "pos", ""]] * 1001 + [["Flat", "", "neg"]],
            {},
            ["positive"] * 1001 + ["negative"],
        ),
    ],
)
def test_a_wide_tables_labels(rows, options, expected, tmp_path):
    found = read(tmp_path / "f", as_csv([WIDE, *rows]), **options)
    assert ([label for _, _, label in mentions(found)], found.skipped) == (expected, {})


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([WIDE, ["Hot soup", 1, 0], ["Flat beer", 0, -1]], "ambiguous.*--labels"),
        ([WIDE, ["Hot soup", 1, ""], ["Flat beer", "", 1]], "ambiguous.*--labels"),
        ([["text", "true label", "predicted"], ["Hot soup", "pos", "neg"]], "no aspect or label"),
        (
            [["text", "a1", "label1", "a2", "label2"], ["Hot", "x", "pos", "y", "neg"], ["A"]],
            "no aspect or",
        ),
        ([["text", "verdict"], ["Hot soup", "pos"]], "no aspect or label column"),
        ([["text", "word", "first", "second"], ["Hot soup", "soup", "pos", "neg"]], "no aspect or"),
    ],
)
def test_what_only_looks_like_a_wide_table_is_refused(rows, message, tmp_path):
    with pytest.raises(AbsaError, match=message):
        read(tmp_path / "f", as_csv(rows))


def test_no_column_of_a_wide_table_is_lost_to_its_name_or_its_marks(tmp_path):
    header = ["text", "soup sentiment", "beer sentiment", "wine sentiment"]
    rows = [["A", "pos", "neg", "x"], ["B", "pos", "", "x"], ["C", "pos", "neg", "neu"]]
    found = read(tmp_path / "f", as_csv([header, *rows]))
    assert {example.aspect for example in found.examples} == set(header[1:])
    assert found.skipped == {"unknown label": [2, 3]}


def test_a_wide_tables_totals_are_no_examples(tmp_path):
    rows = [WIDE, ["Hot soup", 1, 0], ["Total", 1, 0]]
    found = read(tmp_path / "f", as_csv(rows), labels="0=skip,1=pos")
    assert (mentions(found), found.skipped) == (SOUP, {"row of totals": [3]})


def test_counts_beside_reviews_are_no_aspects_to_predict(tmp_path):
    (tmp_path / "f.csv").write_text("text,likes,replies\nHot soup,1,0\nFlat beer,2,1\n")
    with pytest.raises(AbsaError, match="predict --aspects"):
        list(Source(tmp_path / "f.csv", ReadOptions(), PAIRS))
