"""Which data sets a simulation uses, their splits, and each node's part of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from absa_fl.data.example import HELD_OUT_SHARE, SPLITS, Example, Split
from absa_fl.data.hold_out import (
    HoldOut,
    Item,
    Shares,
    Texts,
    examples_of,
    group_by_person,
    group_by_text,
    hold_out,
)
from absa_fl.data.labelled import LabelledFile, read_labelled
from absa_fl.data.options import ReadOptions, dataset_name
from absa_fl.data.partition import Partition
from absa_fl.data.pinned import BENCHMARKS, SAMPLE, is_present
from absa_fl.data.rows import MAX_FILE_BYTES
from absa_fl.data.split_files import split_files
from absa_fl.data.training_files import TrainingFile
from absa_fl.errors import AbsaError
from absa_fl.storage.files import sha256_of

Source = Literal["own", "benchmarks", "sample"]
Splits = dict[Split, list[Example]]
# Takes all files of a data set at once, as examples or as marked texts, and returns the same kind.
# It must be hashable, as its results are kept.
Protect = Callable[[dict[Split, list[Any]]], dict[Split, list[Any]]]

KEPT_DATASETS = 8


class Fold(NamedTuple):
    """One of the `folds` of a cross-validation, counted from 1."""

    number: int
    folds: int


@dataclass(frozen=True)
class DataSet:
    name: str
    files: dict[Split, Path]
    options: ReadOptions = field(default_factory=ReadOptions)
    dev_share: float = HELD_OUT_SHARE
    hold_out: HoldOut = "by-text"
    opinion_files: dict[Split, Path] = field(default_factory=dict)  # Only benchmarks have these.
    fold: Fold | None = None  # If given, this part of all its files is the test split.

    def __hash__(self) -> int:
        return hash(tuple(self.files.values()))

    def digests(self) -> tuple[str, ...]:
        """Digest the files. One that is missing or too large is left for its reader to refuse."""
        files = (f for f in (*self.files.values(), *self.opinion_files.values()) if f.is_file())
        return tuple(sha256_of(f) for f in files if f.stat().st_size <= MAX_FILE_BYTES)


class FoundDataSets(NamedTuple):
    source: Source
    datasets: list[DataSet]


def find_datasets(
    paths: Sequence[Path],
    folder: Path,
    options_for: Callable[[str], ReadOptions] = lambda name: ReadOptions(),
) -> FoundDataSets:
    """Find the user's `paths`, or else the benchmarks in `folder`, or else the bundled sample."""
    if paths:
        datasets = [dataset_at(path, options_for(dataset_name(path))) for path in paths]
        names = [dataset.name for dataset in datasets]
        if twice := [name for name in names if names.count(name) > 1]:
            raise AbsaError(
                f"Two data sets are called {twice[0]}, after their file or folder. Rename one."
            )
        return FoundDataSets("own", datasets)
    if is_present("benchmarks", folder):
        root = folder / "benchmarks"
        datasets = [
            DataSet(name, {"train": root / train, "test": root / test}, hold_out="by-count")
            for name, (train, test) in BENCHMARKS.items()
        ]
        return FoundDataSets("benchmarks", datasets)
    domains = ("films", "laptops", "restaurants")
    datasets = [dataset_at(SAMPLE / name, ReadOptions(), "by-count") for name in domains]
    return FoundDataSets("sample", datasets)


def dataset_at(path: Path, options: ReadOptions, rule: HoldOut = "by-text") -> DataSet:
    return DataSet(dataset_name(path), split_files(path), options, hold_out=rule)


def read_files(dataset: DataSet) -> dict[Split, LabelledFile]:
    files, options = tuple(dataset.files.values()), dataset.options.model_dump_json()
    return dict(zip(dataset.files, _read_once(files, options, dataset.digests()), strict=True))


@lru_cache(maxsize=KEPT_DATASETS)  # Simulated nodes share files and a process.
def _read_once(files: tuple[Path, ...], options: str, _: tuple[str, ...]) -> list[LabelledFile]:
    return read_labelled(files, ReadOptions.model_validate_json(options))


def read_splits(dataset: DataSet, protect: Protect = dict) -> Splits:
    """Read a data set, and divide it into train, dev and test.

    `protect` comes first. A text's place follows its hash, and would betray a redacted word.
    """
    files = read_files(dataset)
    splits: Splits = protect({split: list(read.examples) for split, read in files.items()})
    return divided(dataset, splits)


def training_files(dataset: DataSet, redacted: bool) -> list[TrainingFile]:
    """Describe the files that a run learns from, each with the split that it holds out."""
    held_out: Split | None = "test"
    if "test" in dataset.files:
        has_usual_dev = "dev" not in dataset.files and dataset.dev_share == HELD_OUT_SHARE
        held_out = "dev" if has_usual_dev and not dataset.opinion_files else None
    if dataset.fold or redacted:  # Redaction moves texts between the splits.
        held_out = None
    trained = ["train", *["dev"] * (not dataset.dev_share), *SPLITS * bool(dataset.fold)]
    return [
        TrainingFile.of(read.examples, dataset.hold_out, held_out if split == "train" else None)
        for split, read in read_files(dataset).items()
        if split in trained
    ]


def divided(dataset: DataSet, splits: dict[Split, list[Item]]) -> dict[Split, list[Item]]:
    """Return all three splits, from the `splits` that have a file.

    A split without a file takes its share of the training examples, in whole texts. With a dev
    share of 0, a dev file is trained on too.
    """
    if dataset.fold:
        splits = _around(dataset.fold, splits, dataset.files["train"])
    shares: Shares = {"dev": dataset.dev_share, "test": HELD_OUT_SHARE}
    without_file = {split: share for split, share in shares.items() if split not in splits}
    parts = hold_out(splits["train"], without_file, dataset.hold_out)
    if "dev" in splits and not dataset.dev_share:
        parts["train"] += group_by_text(splits["dev"])
        parts["dev"] = []
    if not parts["train"]:
        raise AbsaError(
            f"{dataset.files['train']} has too few sentences to divide into train, dev and test. "
            "Add examples."
        )
    splits = splits | {split: examples_of(texts) for split, texts in parts.items()}
    return {split: splits[split] for split in SPLITS}


def _around(fold: Fold, splits: dict[Split, list[Item]], file: Path) -> dict[Split, list[Item]]:
    """Deal the texts of all `splits` into folds, and make one of these the test split."""
    texts = group_by_text(example for held in splits.values() for example in held)
    if len(texts) < 2 * fold.folds:
        raise AbsaError(
            f"{file} has {len(texts):,} texts, which is too few for {fold.folds} folds. Lower "
            "--folds, or add examples."
        )
    test = texts[fold.number - 1 :: fold.folds]
    del texts[fold.number - 1 :: fold.folds]
    return {"train": examples_of(texts), "test": examples_of(test)}


def node_part(
    datasets: Sequence[DataSet],
    node: int,
    nodes: int,
    protect: Protect = dict,
    partition: Partition | None = None,
) -> dict[str, Splits]:
    """Return the examples of one simulated `node`, of so many `nodes`, by data set."""
    return dealt(
        datasets, node, nodes, lambda one: _grouped_once(one, protect, one.digests()), partition
    )


def dealt(
    datasets: Sequence[DataSet],
    node: int,
    nodes: int,
    texts_of: Callable[[DataSet], dict[Split, Texts[Item]]],
    partition: Partition | None,
) -> dict[str, dict[Split, list[Item]]]:
    """Return a node's share of each data set's texts.

    Without a `partition`, data sets and nodes are paired off in turn until both have all been
    used. Nodes with the same data set are dealt its sentences like cards.
    """
    if partition:
        return partition.part({one.name: texts_of(one) for one in datasets}, node, nodes)
    pairs = [(turn % nodes, turn % len(datasets)) for turn in range(max(nodes, len(datasets)))]
    part = {}
    for index, dataset in enumerate(datasets):
        holders = [holder for holder, held in pairs if held == index]
        if node not in holders:
            continue
        hand = slice(holders.index(node), None, len(holders))
        splits = {split: examples_of(texts[hand]) for split, texts in texts_of(dataset).items()}
        if not splits["train"]:
            raise AbsaError(
                f"{dataset.name} has too few sentences for {len(holders)} nodes. Use fewer nodes."
            )
        part[dataset.name] = splits
    return part


@lru_cache(maxsize=KEPT_DATASETS)  # Simulated nodes share data sets too.
def _grouped_once(
    dataset: DataSet, protect: Protect, _: tuple[str, ...]
) -> dict[Split, Texts[Example]]:
    return {split: group_by_person(held) for split, held in read_splits(dataset, protect).items()}
