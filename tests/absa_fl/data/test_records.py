"""A program's records are read as the objects of a JSON file are."""

import pytest

from absa_fl.data.example import Example
from absa_fl.data.labelled import label_rows
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, PAIRS, record_rows
from absa_fl.errors import AbsaError


def test_records_become_rows_and_examples():
    records = [
        {"text": "Hot soup", "aspect": "soup", "label": "good"},
        {"text": "Flat beer", "aspects": [{"term": "beer", "polarity": "neg"}, {"term": "foam"}]},
    ]
    options = ReadOptions(labels="good=positive")
    found = label_rows(record_rows(iter(records), options, LABELLED), options)
    assert found.examples == [Example("Hot soup", "soup", 4, 2), Example("Flat beer", "beer", 5, 0)]
    assert (found.lines, found.skipped) == ([1, 2], {"no label": [2]})


def test_no_records_give_no_rows_and_a_missing_key_is_named():
    assert list(record_rows([], ReadOptions(), PAIRS)) == []
    with pytest.raises(AbsaError, match="The input has no aspect"):
        list(record_rows([{"text": "Hot soup"}], ReadOptions(), PAIRS))
