"""The public data: the benchmarks, and the base model's texts."""

import pytest

from absa_fl.data.base_data import base_datasets
from absa_fl.data.datasets import find_datasets, node_part, read_files, read_splits, split_examples
from absa_fl.data.document import SPLITS
from absa_fl.data.sentences import document_windows
from absa_fl.data.splits import sentence_key


def label_counts(examples):
    return [sum(example.label == label for example in examples) for label in range(3)]


def test_the_benchmarks_have_the_published_counts(real_data):
    source, datasets = find_datasets([], real_data)
    counts = {}
    for dataset in datasets:
        splits = split_examples(dataset)
        train, dev, test = (splits[split] for split in SPLITS)
        counts[dataset.name] = label_counts(train + dev), label_counts(test)
        assert 0.1 <= len(dev) / len(train + dev) < 0.105
        assert not {example.text for example in train} & {example.text for example in dev}
        for example in train + dev + test:
            assert example.text[example.start :].startswith(example.aspect)
            assert not any(mark in example.text for mark in ("$T$", "-LRB-", " n't "))
    assert source == "benchmarks"
    assert counts == {
        "LAP14": ([870, 464, 994], [128, 169, 341]),
        "REST14": ([807, 637, 2164], [196, 196, 728]),
        "TWITTER": ([1560, 3127, 1561], [173, 346, 173]),
    }


def test_the_span_benchmarks_have_the_published_counts_and_share_no_sentence(real_data):
    counts = {}
    for dataset in find_datasets([], real_data, whole_texts=True).datasets:
        splits = read_splits(dataset)
        train, dev, test = ({sentence_key(one.text) for one in held} for held in splits.values())
        assert len(train | dev | test) == len(train) + len(dev) + len(test)
        counts[dataset.name] = [
            len(splits["test"]),
            sum(len(one.aspects) for one in splits["test"]),
            *(sum(len(one.triplets) for one in splits[name]) for name in ("dev", "test")),
        ]
    assert counts == {"LAP14": [800, 654, 345, 541], "REST14": [800, 1134, 577, 994]}


@pytest.mark.slow
def test_the_base_learns_no_sentence_of_a_benchmark(real_data):
    texts = [
        document
        for whole_texts in (False, True)
        for dataset in find_datasets([], real_data, whole_texts=whole_texts).datasets
        for file in read_files(dataset).values()
        for text in file.documents
        for document in (document_windows(text) if whole_texts else [text])
    ]
    parts = node_part(base_datasets(real_data), 0, 1).values()
    kept = [row for splits in parts for row in splits["train"]]
    taken = {sentence_key(text.text) for text in texts}
    assert taken.isdisjoint(sentence_key(window.text) for window in kept)
