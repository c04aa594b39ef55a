"""The exports of Label Studio and doccano."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED, Source
from tests.absa_fl.data.samples import SOUP, json_lines
from tests.support.files import CASES, mentions, read

SPANS = [{"id": 1, "start": 4, "end": 8}, {"id": 2, "start": 0, "end": 3}]
KINDS = ["Aspect", "Opinion"]
WITH_OPINIONS = {
    "doccano": {
        "text": "Hot soup",
        "entities": [span | {"label": kind} for span, kind in zip(SPANS, KINDS, strict=True)],
        "relations": [{"from_id": 1, "to_id": 2, "type": "positive"}],
    },
    "Label Studio": {
        "data": {"text": "Hot soup"},
        "annotations": [
            {
                "result": [
                    *(
                        {"id": span["id"], "value": span | {"labels": [kind]}}
                        for span, kind in zip(SPANS, KINDS, strict=True)
                    ),
                    {"from_id": 2, "to_id": 1, "labels": ["positive"]},
                ]
            }
        ],
    },
    "two lists": {
        "words": ["Hot", "soup"],
        "opinions": [{"index": 0, "from": 0, "term": ["Hot"]}],
        "aspects": [{"index": 0, "from": 1, "term": ["soup"], "polarity": "POS"}],
    },
}


@pytest.mark.parametrize(
    "content",
    [*map(json.dumps, WITH_OPINIONS.values()), "Hot soup####Hot=O soup=T-POS####Hot=S soup=O"],
)
def test_opinion_spans_are_tied_to_their_aspect(content, tmp_path):
    found = read(tmp_path / "f", content)
    assert (mentions(found), found.skipped) == (SOUP, {})
    (text,) = Source(tmp_path / "f", ReadOptions(), LABELLED).texts()
    assert text.mentions[0].opinions == (("Hot", 0),)


def test_label_studios_choices_and_tasks_without_an_annotation(tmp_path):
    choice = {"from_name": "sentiment", "value": {"choices": ["Positive"]}}
    data = {"text": "Hot soup", "aspect": "soup"}
    tasks = [{"data": data, "annotations": done} for done in ([{"result": [choice]}], [])]
    found = read(tmp_path / "f", json_lines(*tasks))
    assert (mentions(found), found.skipped) == (SOUP, {"not labelled yet": [2]})


def test_label_studios_short_export_is_refused_where_a_span_lacks_its_choice(tmp_path):
    (task,) = json.loads((CASES / "label-studio-min.json").read_text())
    task["label"].append({"start": 35, "end": 40, "text": "grand", "labels": ["Aspect"]})
    with pytest.raises(AbsaError, match="as JSON, and not as JSON-MIN"):
        read(tmp_path / "f.json", json.dumps([task]))


def test_label_studio_writes_a_spans_line_break_as_two_signs(tmp_path):
    value = {"start": 4, "end": 13, "text": "wine\\nlist", "labels": ["Positive"]}
    task = {"data": {"text": "The wine\nlist"}, "annotations": [{"result": [{"value": value}]}]}
    found = read(tmp_path / "f.json", json.dumps([task]))
    assert (mentions(found), found.notes) == ([("wine\nlist", 4, "positive")], {})


def test_doccano_counts_an_emoji_twice_in_chinese_too(tmp_path):
    record = {"id": 1, "text": "😀汤很好喝", "label": [[2, 3, "positive"]], "Comments": []}
    found = read(tmp_path / "f.jsonl", json.dumps(record))
    assert (mentions(found), found.notes) == ([("汤", 1, "positive")], {})
