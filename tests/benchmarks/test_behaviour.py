from collections import Counter
from pathlib import Path

import pytest

import absa_fl
from absa_fl.data.base_data import base_datasets
from absa_fl.data.datasets import node_part
from absa_fl.data.splits import sentence_key
from benchmarks.behaviour import SUITE, suite
from benchmarks.behaviour.__main__ import main
from benchmarks.behaviour.yelp import yelp_sentences


def test_no_kind_can_be_passed_by_always_giving_one_answer():
    kinds = suite()
    assert [len(examples) for examples in kinds.values()] == [40] * 5
    for examples in kinds.values():
        assert max(Counter(one.label for one in examples).values()) == 20


@pytest.mark.slow
def test_the_base_learns_none_of_its_sentences(real_data):
    parts = node_part(base_datasets(real_data), 0, 1).values()
    public = {sentence_key(row.text) for splits in parts for row in splits["train"]}
    assert not public & {sentence_key(one.text) for own in suite().values() for one in own}


def test_its_total_is_the_accuracy_that_evaluate_gives(reference, capsys, monkeypatch):
    monkeypatch.chdir(reference)
    main([Path("model")])
    printed = capsys.readouterr().out.split()
    assert (
        f"{100 * absa_fl.load(reference, precision='fp32').evaluate(SUITE)['accuracy']:.2f}"
        in printed[-3:]
    )


def test_a_yelp_sentence_needs_a_construction_and_exactly_one_aspect(tmp_path):
    assert yelp_sentences(tmp_path) == []
    (folder := tmp_path / "topic_corpus/yelp").mkdir(parents=True)
    lines = ["the food is n't good anymore .", "bad food .", "average food and service ."]
    (folder / "sentiment.test.0").write_text("\n".join(lines * 2))
    (folder / "sentiment.test.1").write_text("thank the staff !\nabove average staff .")
    found = [[(one.text, one.aspect, one.label) for one in own] for own in yelp_sentences(tmp_path)]
    assert found == [
        [("the food isn't good anymore.", "food", 0)],
        [("above average staff.", "staff", 2)],
    ]
