import random

import pytest

from absa_fl.data.datasets import dataset_at, read_splits
from absa_fl.data.document import Document
from absa_fl.data.options import ReadOptions
from absa_fl.data.splits import flattened, hold_out
from tests.support.files import as_csv

BOTH = {"dev": 0.1, "test": 0.1}


def reviews(count, site=0):
    return [Document(f"Visit {i} to {site}: soup") for i in range(count)]


def places(examples, shares=BOTH, rule="by-text"):
    divided = hold_out(examples, shares, rule)
    return {one.text: split for split, texts in divided.items() for one in flattened(texts)}


def test_added_and_shuffled_rows_move_no_text(tmp_path):
    def read(examples, rule):
        rows = [[one.text, "soup", "positive"] for one in examples]
        (file := tmp_path / "f.csv").write_text(as_csv([["text", "aspect", "label"], *rows]))
        splits = read_splits(dataset_at(file, ReadOptions(), rule))
        return {one.text: split for split, held in splits.items() for one in held}

    before, after = reviews(400), random.Random(0).sample(reviews(500), 500)
    assert read(before, "by-text").items() <= read(after, "by-text").items()
    assert not read(before, "by-count").items() <= read(after, "by-count").items()


@pytest.mark.parametrize("site", range(40))
def test_a_small_file_has_every_split_and_holds_out_no_trained_on_text_as_it_grows(site):
    trained_on = set()
    for count in range(3, 50):
        now = places(reviews(count, site))
        assert len(now) == count
        assert set(now.values()) == {"train", "dev", "test"}
        assert all(now[text] == "train" for text in trained_on)
        if count >= 8:  # Below that, the training split itself may have to borrow.
            trained_on |= {text for text in now if now[text] == "train"}


@pytest.mark.parametrize("share", [0, 0.05, 0.1, 0.3])
def test_each_split_has_its_share_and_no_dev_share_moves_the_test(share):
    found, usual = places(reviews(5000), BOTH | {"dev": share}), places(reviews(5000))
    splits = list(found.values())
    assert splits.count("dev") / 5000 == pytest.approx(share, abs=0.015)
    assert splits.count("test") / 5000 == pytest.approx(0.1, abs=0.015)
    assert all((found[text] == "test") == (usual[text] == "test") for text in found)


def test_neither_rule_changes():
    def held_out(rule):
        found = places(reviews(30), rule=rule)
        return {s: sorted(int(t.split()[1]) for t in found if found[t] == s) for s in BOTH}

    assert held_out("by-text") == {"dev": [1], "test": [13, 15, 26]}
    assert held_out("by-count") == {"dev": [1, 15, 26], "test": [13, 19, 28]}
