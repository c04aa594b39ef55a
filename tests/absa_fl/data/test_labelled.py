"""Files and a program's records as documents, with who wrote each text."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import dataset_at, node_part
from absa_fl.data.document import Example, Opinion
from absa_fl.data.labelled import label_texts, read_labelled
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.source import LABELLED, PAIRS
from tests.absa_fl.data.samples import list_source

BY_USER = read_options(columns="person=user id")
ROWS = [
    ("Good soup, bad bread", "soup", "positive", "Reader 7"),
    ("Good soup, bad bread", "bread", "negative", " reader7"),
    ("Good soup, bad bread", "soup", "negative", "12"),
    ("Cold tea", "tea", "negative", ""),
]


def test_records_become_rows_and_examples():
    records = [
        {"text": "Hot soup", "aspect": "soup", "label": "good"},
        {"text": "Flat beer", "aspects": [{"term": "beer", "polarity": "neg"}, {"term": "foam"}]},
    ]
    options = ReadOptions(labels="good=positive")
    found = label_texts(list_source(records, LABELLED, options).texts(), options)
    assert found.examples == [Example("Hot soup", "soup", 4, 2), Example("Flat beer", "beer", 5, 0)]
    assert (found.lines, found.skipped) == ([1, 2], {"no label": [2]})


@pytest.mark.parametrize("whole_texts", [False, True])
def test_a_document_keeps_its_categories_and_opinion_words(whole_texts):
    quad = {"term": "soup", "polarity": "positive", "category": "FOOD", "opinion": "Hot"}
    texts = list_source([{"text": "Hot soup", "aspects": [quad]}], LABELLED).texts()
    (document,) = label_texts(texts, ReadOptions(), whole_texts).documents
    assert document.opinions == (Opinion(2, aspect=(4, 8), words=(0, 3), category="FOOD"),)


def test_a_whole_text_keeps_its_implicit_opinions(tmp_path):
    (file := tmp_path / "acos.tsv").write_text(
        "Hot soup , but too dear\t1,2 FOOD#QUALITY 2 0,1\t-1,-1 FOOD#PRICES 0 4,6\n"
    )
    (document,) = read_labelled([file], ReadOptions(), whole_texts=True)[0].documents
    named, implicit = document.opinions
    assert (named.category, document.text[slice(*named.aspect)]) == ("FOOD#QUALITY", "soup")
    assert (implicit.aspect, implicit.polarity, implicit.category) == (None, 0, "FOOD#PRICES")
    assert document.text[slice(*implicit.words)] == "too dear"


def test_no_records_give_no_rows_and_a_missing_key_is_named():
    assert list(list_source([], PAIRS)) == []
    with pytest.raises(AbsaError, match="The input has no aspect"):
        list(list_source([{"text": "Hot soup"}], PAIRS))


@pytest.mark.parametrize(
    ("explicit", "implicit", "labels", "polarity"),
    [(8.5, 2.25, {"1..5": "neg", "5..9": "pos"}, 0), (-1, 0, {}, 1), (1, -1, {}, 0)],
)
def test_an_implicit_opinions_number_is_read_as_an_aspects(explicit, implicit, labels, polarity):
    quads = [{"term": "soup", "label": explicit}, {"category": "FOOD#PRICE", "label": implicit}]
    options = ReadOptions(labels=labels)
    texts = list_source([{"text": "Hot soup", "aspects": quads}], LABELLED, options).texts()
    (document,) = label_texts(texts, options, whole_texts=True).documents
    assert document.opinions[1] == Opinion(polarity, category="FOOD#PRICE")


def write(file, rows, names=("text", "aspect", "polarity", "User_ID")):
    if file.suffix == ".csv":
        file.write_text("".join(";".join(row) + "\n" for row in [names, *rows]))
    else:
        file.write_text(json.dumps([dict(zip(names, row, strict=True)) for row in rows]))
    return file


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_both_tasks_keep_two_persons_copies_of_a_text_apart(name, tmp_path):
    file = write(tmp_path / name, ROWS)
    mentions = read_labelled([file], BY_USER)[0].documents
    assert [one.person for one in mentions] == ["reader7", "reader7", "12", ""]
    texts = read_labelled([file], BY_USER, whole_texts=True)[0].documents
    assert [(one.person, len(one.aspects)) for one in texts] == [("reader7", 2), ("12", 1), ("", 1)]
    assert not any(one.person for one in read_labelled([file], ReadOptions())[0].documents)


@pytest.mark.parametrize(
    ("rows", "names", "fault"),
    [
        (ROWS, ("text", "aspect", "polarity", "shop"), "no text with a user id"),
        (ROWS[3:], ("text", "aspect", "polarity", "user id"), "no text with a user id"),
        ([(*ROWS[0][:3], ["a"])], ("text", "aspect", "polarity", "user id"), "a list or an object"),
        ([(*ROWS[0], "b")], ("text", "aspect", "polarity", "user id", "UserID"), "2 columns"),
    ],
)
def test_a_column_that_names_nobody_is_refused(rows, names, fault, tmp_path):
    with pytest.raises(AbsaError, match=fault):
        read_labelled([write(tmp_path / "a.json", rows, names)], BY_USER)


def test_simulated_nodes_are_dealt_whole_persons(tmp_path):
    rows = [(f"Soup number {n}", "Soup", "positive", f"p{n % 9}") for n in range(90)]
    dataset = dataset_at(write(tmp_path / "a.csv", rows), BY_USER)
    held = [{one.person for one in node_part([dataset], n, 3)["a"]["train"]} for n in range(3)]
    assert [*map(len, held)] == [3, 3, 3]
    assert len(set().union(*held)) == 9
