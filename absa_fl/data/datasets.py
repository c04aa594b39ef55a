"""Which data sets a simulation uses, their splits, and each node's part of them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from absa_fl.data.example import SPLITS, Example, Split
from absa_fl.data.pinned import SAMPLE, is_present
from absa_fl.data.three_line import read_three_line
from absa_fl.errors import AbsaError

HELD_OUT_SHARE = 0.1

_BENCHMARKS = {
    "LAP14": ("semeval14/Laptops_Train.xml.seg", "semeval14/Laptops_Test_Gold.xml.seg"),
    "REST14": ("semeval14/Restaurants_Train.xml.seg", "semeval14/Restaurants_Test_Gold.xml.seg"),
    "TWITTER": ("acl-14-short-data/train.raw", "acl-14-short-data/test.raw"),
}

Splits = dict[Split, list[Example]]


@dataclass(frozen=True)
class DataSet:
    name: str
    files: dict[Split, Path]


def find_datasets(
    paths: Sequence[Path], folder: Path
) -> tuple[Literal["own", "benchmarks", "sample"], list[DataSet]]:
    """The user's `paths`, else the benchmarks in the data `folder`, else the bundled sample."""
    if paths:
        datasets = [_dataset(path) for path in paths]
        names = [dataset.name for dataset in datasets]
        if twice := [name for name in names if names.count(name) > 1]:
            raise AbsaError(
                f"Two data sets are called {twice[0]}, after their file or folder. Rename one."
            )
        return "own", datasets
    if is_present("benchmarks", folder):
        root = folder / "benchmarks"
        return "benchmarks", [
            DataSet(name, {"train": root / train, "test": root / test})
            for name, (train, test) in _BENCHMARKS.items()
        ]
    return "sample", [_dataset(SAMPLE / name) for name in ("films", "laptops", "restaurants")]


def _dataset(path: Path) -> DataSet:
    if path.is_file():
        return DataSet(path.stem, {"train": path})
    if not path.is_dir():
        raise AbsaError(f"{path} does not exist. Give --data a file or a folder.")
    files: dict[Split, Path] = {}
    for split in SPLITS:
        found = [file for file in path.iterdir() if file.stem.lower() == split and file.is_file()]
        if len(found) > 1 or (split == "train" and not found):
            raise AbsaError(
                f"{path} has {len(found)} files called {split}. A data folder needs one train "
                "file, such as train.txt, and may have one dev and one test file."
            )
        if found:
            files[split] = found[0]
    return DataSet(path.name, files)


def read_splits(dataset: DataSet) -> Splits:
    """A split without a file takes a tenth of the training examples, in whole sentences."""
    splits = {split: read_three_line(file) for split, file in dataset.files.items()}
    sentences = _sentences(splits["train"])
    wanted = HELD_OUT_SHARE * len(splits["train"])
    for split in SPLITS:
        if split not in splits:
            splits[split] = []
            while sentences and len(splits[split]) < wanted:
                splits[split] += sentences.pop()
    if not sentences:
        raise AbsaError(
            f"{dataset.files['train']} has too few sentences to divide into train, dev and test. "
            "Add examples."
        )
    splits["train"] = [example for sentence in sentences for example in sentence]
    return splits


def node_part(datasets: Sequence[DataSet], node: int, nodes: int) -> dict[str, Splits]:
    """Data sets and nodes are paired off in turn until both have all been used. Nodes with the
    same data set are dealt its sentences like cards."""
    pairs = [(turn % nodes, turn % len(datasets)) for turn in range(max(nodes, len(datasets)))]
    part = {}
    for index, dataset in enumerate(datasets):
        holders = [holder for holder, held in pairs if held == index]
        if node not in holders:
            continue
        hand = slice(holders.index(node), None, len(holders))
        splits = {
            split: [example for sentence in _sentences(examples)[hand] for example in sentence]
            for split, examples in read_splits(dataset).items()
        }
        if not splits["train"]:
            raise AbsaError(
                f"{dataset.name} has too few sentences for {len(holders)} nodes. Use fewer nodes."
            )
        part[dataset.name] = splits
    return part


def _sentences(examples: Sequence[Example]) -> list[list[Example]]:
    """Examples grouped by sentence, in the order of a hash: shuffled, yet the same for every seed
    and number of nodes. Case and punctuation are ignored, as they vary between a sentence's copies.
    """
    groups: dict[bytes, list[Example]] = {}
    for example in examples:
        letters = "".join(filter(str.isalnum, example.text.casefold())) or example.text
        groups.setdefault(hashlib.sha256(letters.encode()).digest(), []).append(example)
    return [groups[key] for key in sorted(groups)]
