"""A program's records are read as the objects of a JSON file are."""

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Example, Opinion
from absa_fl.data.labelled import label_texts, read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, PAIRS, record_rows, record_texts


def test_records_become_rows_and_examples():
    records = [
        {"text": "Hot soup", "aspect": "soup", "label": "good"},
        {"text": "Flat beer", "aspects": [{"term": "beer", "polarity": "neg"}, {"term": "foam"}]},
    ]
    options = ReadOptions(labels="good=positive")
    found = label_texts(record_texts(iter(records), options, LABELLED), options)
    assert found.examples == [Example("Hot soup", "soup", 4, 2), Example("Flat beer", "beer", 5, 0)]
    assert (found.lines, found.skipped) == ([1, 2], {"no label": [2]})


@pytest.mark.parametrize("whole_texts", [False, True])
def test_a_document_keeps_its_categories_and_opinion_words(whole_texts):
    quad = {"term": "soup", "polarity": "positive", "category": "FOOD", "opinion": "Hot"}
    texts = record_texts([{"text": "Hot soup", "aspects": [quad]}], ReadOptions(), LABELLED)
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
    assert list(record_rows([], ReadOptions(), PAIRS)) == []
    with pytest.raises(AbsaError, match="The input has no aspect"):
        list(record_rows([{"text": "Hot soup"}], ReadOptions(), PAIRS))
