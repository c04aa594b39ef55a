"""The public benchmarks."""

from absa_fl.data.datasets import find_datasets, read_splits, split_examples
from absa_fl.data.document import SPLITS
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
