"""Pooled data over the nodes, and the folds of a cross-validation."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import Fold, find_datasets, node_part, read_splits
from absa_fl.data.document import SPLITS
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import Partition, sentence_key

FOUND = find_datasets([], SAMPLE)


def parts(name, nodes, seed=0, marked=False):
    datasets = find_datasets([], SAMPLE, whole_texts=marked).datasets
    return [node_part(datasets, node, nodes, dict, Partition(name, seed)) for node in range(nodes)]


def rows_of(part, split):
    return [(name, row) for name, splits in part.items() for row in splits[split]]


@pytest.mark.parametrize("marked", [False, True])
@pytest.mark.parametrize("name", ["iid", "dirichlet:0.001", "dirichlet:0.5", "dirichlet:100"])
def test_every_row_keeps_its_split_and_has_one_node(name, marked):
    (pooled,) = parts("iid", 1, marked=marked)
    for seed, nodes in enumerate([2, 7, 40]):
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
        spreads = (parts(f"dirichlet:{alpha}", 3, seed) for seed in range(8))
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


def test_the_folds_test_every_row_of_every_file_once():
    dataset = FOUND.datasets[0]
    every = Counter(row for held in read_splits(dataset).values() for row in held)
    folds = [read_splits(replace(dataset, fold=Fold(number, 4))) for number in (1, 2, 3, 4)]
    assert Counter(row for fold in folds for row in fold["test"]) == every
    for fold in folds:
        train, dev, test = ({sentence_key(row.text) for row in fold[split]} for split in SPLITS)
        assert dev
        assert len(train | dev | test) == len(train) + len(dev) + len(test)
        assert Counter(row for held in fold.values() for row in held) == every
