"""Data sets, their splits and folds, and each node's part of them."""

from collections import Counter
from dataclasses import replace

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import Fold, find_datasets, node_part, read_splits, split_examples
from absa_fl.data.document import SPLITS
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import sentence_key

SAMPLE_SETS = find_datasets([], SAMPLE).datasets

FOUND = find_datasets([], SAMPLE)


@pytest.mark.parametrize("nodes", [1, 2, 3, 4, 7, 40])
def test_no_example_is_lost_or_doubled(nodes):
    parts = [node_part(SAMPLE_SETS, node, nodes) for node in range(nodes)]
    assert all(parts)
    if nodes >= 3:
        assert [len(part) for part in parts] == [1] * nodes
    for dataset in SAMPLE_SETS:
        for split, examples in read_splits(dataset).items():
            held = [e for part in parts if dataset.name in part for e in part[dataset.name][split]]
            assert Counter(held) == Counter(examples)


def test_one_file_is_divided_in_whole_sentences():
    _, (dataset,) = find_datasets([SAMPLE / "films/train.txt"], SAMPLE)
    texts = [{example.text for example in split} for split in read_splits(dataset).values()]
    assert all(texts)
    assert sum(map(len, texts)) == len(set.union(*texts))


def test_the_sample_has_opposed_aspects_and_words_that_change_polarity():
    labels, unpredictable = {}, {}
    for dataset in SAMPLE_SETS:
        for example in (e for split in split_examples(dataset).values() for e in split):
            labels.setdefault(example.text, set()).add(example.label)
            if "unpredictable" in example.text:
                unpredictable[dataset.name] = example.label
    assert sum({0, 2} <= found for found in labels.values()) >= 40
    assert unpredictable == {"films": 2, "laptops": 0, "restaurants": 0}


def test_faults_name_their_fix(tmp_path):
    (tmp_path / "one.txt").write_text("The $T$ is fine.\nsoup\n1\n")
    with pytest.raises(AbsaError, match="too few sentences to divide"):
        read_splits(find_datasets([tmp_path / "one.txt"], SAMPLE).datasets[0])
    with pytest.raises(AbsaError, match="Use fewer nodes"):
        node_part(SAMPLE_SETS, 899, 900)
    with pytest.raises(AbsaError, match="needs one train file"):
        find_datasets([tmp_path], SAMPLE)
    with pytest.raises(AbsaError, match="Two data sets are called train"):
        find_datasets([SAMPLE / "films/train.txt", SAMPLE / "laptops/train.txt"], SAMPLE)


def test_nodes_that_share_a_data_set_group_it_once():
    calls = []

    def protect(splits):
        calls.append(1)
        return splits

    for node in range(20):
        node_part(SAMPLE_SETS[:1], node, 20, protect)
    assert len(calls) == 1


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
