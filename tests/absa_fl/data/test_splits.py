"""Held-out texts, and pooled data over the nodes."""

import random
from collections import Counter

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import dataset_at, find_datasets, node_part, read_splits
from absa_fl.data.document import SPLITS, Document
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import Partition, flattened, hold_out, sentence_key
from tests.support.files import as_csv

BOTH = {"dev": 0.1, "test": 0.1}

FOUND = find_datasets([], SAMPLE)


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


@pytest.mark.parametrize("site", range(15))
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


def parts(name, nodes, seed=0, marked=False):
    datasets = find_datasets([], SAMPLE, whole_texts=marked).datasets
    return [node_part(datasets, node, nodes, dict, Partition(name, seed)) for node in range(nodes)]


def rows_of(part, split):
    return [(name, row) for name, splits in part.items() for row in splits[split]]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("name", ["iid", "dirichlet:0.001", "dirichlet:0.5"])
def test_every_row_keeps_its_split_and_has_one_node(name, marked):
    (pooled,) = parts("iid", 1, marked=marked)
    for seed, nodes in enumerate([2, 15]):
        spread = parts(name, nodes, seed, marked)
        assert all(rows_of(part, "train") for part in spread)
        for split in SPLITS:
            held = [rows_of(part, split) for part in spread]
            assert Counter(row for own in held for row in own) == Counter(rows_of(pooled, split))
            texts = [{(name, sentence_key(row.text)) for name, row in own} for own in held]
            assert sum(map(len, texts)) == len(set().union(*texts))


def test_iid_gives_each_node_an_equal_share_of_each_data_set():
    for dataset in FOUND.datasets:
        texts = [{row.text for row in part[dataset.name]["train"]} for part in parts("iid", 4)]
        assert np.ptp([*map(len, texts)]) <= 1


def test_a_lower_alpha_gives_a_node_fewer_polarities():
    def commonest_share(alpha):
        spreads = (parts(f"dirichlet:{alpha}", 3, seed) for seed in range(4))
        labels = [
            [row.opinions[0].polarity for _, row in rows_of(p, "train")]
            for one in spreads
            for p in one
        ]
        return sum(np.bincount(own).max() for own in labels) / sum(map(len, labels))

    assert commonest_share(0.05) > commonest_share(1) > commonest_share(1000)
    assert (
        parts("dirichlet:1", 3, seed=1)
        == parts("dirichlet:1", 3, seed=1)
        != parts("dirichlet:1", 3)
    )


def test_the_name_is_read_in_any_case_and_checked():
    assert resolve_settings({"partition": " Dirichlet: .50"}).datasets.partition == "dirichlet:0.5"
    for wrong in ("dirichlet", "dirichlet:0", "dirichlet:nan", "dirichlet:x", "iid:1", "even"):
        with pytest.raises(AbsaError, match="iid or dirichlet:ALPHA"):
            resolve_settings({"partition": wrong})
    with pytest.raises(AbsaError, match="partition is for simulations"):
        resolve_settings({"partition": "iid"}, invited=3)
    with pytest.raises(AbsaError, match="Use fewer nodes"):
        parts("iid", 900)
