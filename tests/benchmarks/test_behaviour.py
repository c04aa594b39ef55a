from collections import Counter
from pathlib import Path

import absa_fl
from absa_fl.data.hold_out import sentence_key
from absa_fl.data.public import all_sentences, public_start_files
from benchmarks.behaviour import SUITE, suite
from benchmarks.behaviour.__main__ import main


def test_no_kind_can_be_passed_by_always_giving_one_answer():
    kinds = suite()
    assert [len(examples) for examples in kinds.values()] == [40] * 5
    for examples in kinds.values():
        assert max(Counter(one.label for one in examples).values()) == 20


def test_the_public_start_holds_none_of_its_sentences(real_data):
    public = {sentence_key(one.text) for one in all_sentences(public_start_files(real_data))}
    assert not public & {sentence_key(one.text) for own in suite().values() for one in own}


def test_its_total_is_the_accuracy_that_evaluate_gives(reference, capsys, monkeypatch):
    monkeypatch.chdir(reference)
    main([Path("model")])
    printed = capsys.readouterr().out.split()
    assert f"{100 * absa_fl.load(reference).evaluate(SUITE)['accuracy']:.2f}" in printed[-2:]
