"""Data sets: which files they have, their splits, and each simulated node's part of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import sha256_of
from absa_fl.data import span_benchmarks
from absa_fl.data.categories import Categories, list_file_in, read_categories
from absa_fl.data.conventions import with_conventions
from absa_fl.data.document import (
    HELD_OUT_SHARE,
    SPLITS,
    Document,
    Example,
    Split,
    polarity_examples,
)
from absa_fl.data.labelled import LabelledFile, read_labelled
from absa_fl.data.options import ReadOptions, dataset_name
from absa_fl.data.pinned import BENCHMARKS, SAMPLE, SPAN_BENCHMARKS, is_present
from absa_fl.data.provenance import TrainingFile
from absa_fl.data.rows import MAX_FILE_BYTES
from absa_fl.data.sentences import document_windows
from absa_fl.data.splits import (
    HoldOut,
    Partition,
    Shares,
    Texts,
    flattened,
    group_by_person,
    group_by_text,
    hold_out,
    split_files,
)

Origin = Literal["own", "benchmarks", "sample", "base"]
Splits = dict[Split, list[Document]]
# Redaction or label noise, on all files of a data set at once. Its results are cached by its hash.
Protect = Callable[[Splits], Splits]

_SAMPLES = ("films", "laptops", "restaurants")
_CACHED_DATASETS = 16


class Fold(NamedTuple):
    """One of the `folds` of a cross-validation, counted from 1."""

    number: int
    folds: int


@dataclass(frozen=True)
class DataSet:
    """The files of one data set, and how they are read and divided. It holds no text."""

    name: str
    files: dict[Split, Path]
    options: ReadOptions = field(default_factory=ReadOptions)
    dev_share: float = HELD_OUT_SHARE
    hold_out: HoldOut = "by-text"
    whole_texts: bool = False  # Whether a document is a whole text, and not one mention.
    opinion_files: dict[Split, Path] = field(default_factory=dict)  # Only benchmarks have these.
    fold: Fold | None = None  # If given, this part of all its files is the test split.
    categories: Categories = ()  # As its folder describes them. Its files may name more.
    category_file: Path | None = None  # It is only read for whole texts.
    private: bool = False  # Whether a node with an epsilon reads it.
    # Only the base model's data has the rest.
    lists: dict[str, Categories] = field(default_factory=dict)  # By `person`, here a whole trade.
    most_texts: int | None = None  # Of its training texts.
    repeats: int = 1  # How often an epoch has each of those.
    left_out: frozenset[str] = frozenset()  # The `short_digest` of sentences that no node gets.

    def __hash__(self) -> int:
        return hash(tuple(self.files.values()))

    def digests(self) -> tuple[str, ...]:
        """Digest the files. One that is missing or too large is left for its reader to refuse."""
        files = filter(Path.is_file, (*self.files.values(), *self.opinion_files.values()))
        return tuple(sha256_of(file) for file in files if file.stat().st_size <= MAX_FILE_BYTES)


class FoundDataSets(NamedTuple):
    source: Origin
    datasets: list[DataSet]


def find_datasets(
    paths: Sequence[Path],
    folder: Path,
    options_for: Callable[[str], ReadOptions] = lambda name: ReadOptions(),
    whole_texts: bool = False,
) -> FoundDataSets:
    """Find the user's `paths`, or else the benchmarks in `folder`, or else the bundled sample."""
    if paths:
        datasets = [
            dataset_at(path, options_for(dataset_name(path)), whole_texts=whole_texts)
            for path in paths
        ]
        names = [dataset.name for dataset in datasets]
        if twice := [name for name in names if names.count(name) > 1]:
            raise AbsaError(
                f"Two data sets are called {twice[0]}, after their file or folder. Rename one."
            )
        return FoundDataSets("own", datasets)
    if is_present("benchmarks", folder):
        return FoundDataSets("benchmarks", _benchmarks(folder, whole_texts))
    root = SAMPLE / "spans" if whole_texts else SAMPLE
    sample = [dataset_at(root / name, ReadOptions(), "by-count", whole_texts) for name in _SAMPLES]
    return FoundDataSets("sample", sample)


def dataset_at(
    path: Path, options: ReadOptions, rule: HoldOut = "by-text", whole_texts: bool = False
) -> DataSet:
    """Return the data set in a file, or in a folder with a file for each split."""
    files = split_files(path)
    dataset = DataSet(dataset_name(path), files, options, hold_out=rule, whole_texts=whole_texts)
    file = list_file_in(path)
    categories = read_categories(file) if whole_texts and file else ()
    return replace(dataset, categories=categories, category_file=file)


def read_files(dataset: DataSet) -> dict[Split, LabelledFile]:
    """Read each of a data set's files. The result is cached until one of them changes."""
    files, options = tuple(dataset.files.values()), dataset.options.model_dump_json()
    private_list = dataset.categories if dataset.private else None
    labelled = _read_once(files, options, dataset.whole_texts, private_list, dataset.digests())
    return dict(zip(dataset.files, labelled, strict=True))


def read_examples(dataset: DataSet) -> dict[Split, list[Example]]:
    """Return the polarity examples of each file, row by row, before any is held out.

    Whole texts may have none, as when they have categories and no polarities.
    """
    try:
        files = read_files(replace(dataset, whole_texts=False))
    except AbsaError:
        if not dataset.whole_texts:
            raise
        return {split: [] for split in read_files(dataset)}
    return {split: file.examples for split, file in files.items()}


def read_splits(dataset: DataSet, protect: Protect = dict) -> Splits:
    """Read a data set, and divide it into train, dev and test.

    `protect` redacts before the division, since a text's split follows its hash and could reveal a
    redacted word.
    """
    splits = {split: list(file.documents) for split, file in read_files(dataset).items()}
    if files := dataset.opinion_files:
        aste = read_labelled([*files.values()], dataset.options, whole_texts=True)
        opinions = {split: file.documents for split, file in zip(files, aste, strict=True)}
        splits = span_benchmarks.join_aste(splits, opinions, dataset.dev_share)
    return divided(dataset, protect(splits))


def split_examples(dataset: DataSet) -> dict[Split, list[Example]]:
    """Return the polarity examples of train, dev and test."""
    return {split: polarity_examples(rows) for split, rows in read_splits(dataset).items()}


def divided(dataset: DataSet, splits: Splits) -> Splits:
    """Return all three splits, from the `splits` that have a file.

    A split without a file takes its share of the training examples, in whole texts. With a dev
    share of 0, a dev file is trained on too.
    """
    if dataset.fold:
        splits = _fold_splits(dataset.fold, splits, dataset.files["train"])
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
    parts["train"] = parts["train"][: dataset.most_texts]
    splits = splits | {split: flattened(texts) for split, texts in parts.items()}
    return {split: splits[split] for split in SPLITS}


def node_part(
    datasets: Sequence[DataSet],
    node: int,
    nodes: int,
    protect: Protect = dict,
    partition: Partition | None = None,
    private: bool = False,
) -> dict[str, Splits]:
    """Return the rows of one `node`, counted from 0, by data set and split.

    A row is a document with one mention, or for a data set of whole texts, a window of a text.
    A `private` node has an epsilon.
    """
    datasets = [replace(dataset, private=private and dataset.whole_texts) for dataset in datasets]
    part = _node_texts(datasets, node, nodes, protect, partition)
    for dataset in datasets:
        if dataset.whole_texts and dataset.name in part:
            part[dataset.name] = _as_windows(dataset, part[dataset.name], private)
    return part


def training_files(dataset: DataSet, redacted: bool) -> list[TrainingFile]:
    """Describe the files that a run learns from, each with the split that it holds out."""
    held_out: Split | None = "test"
    if "test" in dataset.files:
        has_usual_dev = "dev" not in dataset.files and dataset.dev_share == HELD_OUT_SHARE
        held_out = "dev" if has_usual_dev and not dataset.opinion_files else None
    if dataset.fold or redacted:  # Redaction moves texts between the splits.
        held_out = None
    trained = SPLITS if dataset.fold else ("train",) if dataset.dev_share else ("train", "dev")
    return [
        TrainingFile.of(
            examples or read_files(dataset)[split].documents,
            dataset.hold_out,
            held_out if split == "train" else None,
        )
        for split, examples in read_examples(dataset).items()
        if split in trained
    ]


def _as_windows(dataset: DataSet, splits: Splits, private: bool) -> Splits:
    """Tell each text what its site marks, and divide it into windows."""
    windows: Splits = {split: [] for split in splits}
    for site, categories in (dataset.lists or {"": dataset.categories}).items():
        own = {
            split: [text for text in texts if not site or text.person == site]
            for split, texts in splits.items()
        }
        for split, texts in with_conventions(own, categories, private).items():
            windows[split] += chain(*(document_windows(text, dataset.left_out) for text in texts))
    windows["train"] *= dataset.repeats
    return windows


def _benchmarks(folder: Path, whole_texts: bool) -> list[DataSet]:
    if whole_texts and not is_present("spans", folder):
        raise AbsaError(
            f"{folder} has the benchmarks, but not the files that --find-aspects needs. Add "
            "--download to fetch them."
        )
    root = folder / ("spans" if whole_texts else "benchmarks")
    return [
        DataSet(
            name,
            {"train": root / train, "test": root / test},
            hold_out="by-count",
            whole_texts=whole_texts,
            opinion_files={
                split: root / path / f"{split}_triplets.txt" for path in aste for split in SPLITS
            },
        )
        for name, (train, test, *aste) in (SPAN_BENCHMARKS if whole_texts else BENCHMARKS).items()
    ]


# Simulated nodes share files and a process. Here and below, `digests` only serves as a cache key.
@lru_cache(maxsize=_CACHED_DATASETS)
def _read_once(
    files: tuple[Path, ...],
    options: str,
    whole_texts: bool,
    private_list: Categories | None,
    digests: tuple[str, ...],
) -> list[LabelledFile]:
    return read_labelled(files, ReadOptions.model_validate_json(options), whole_texts, private_list)


def _fold_splits(fold: Fold, splits: Splits, file: Path) -> Splits:
    """Deal the texts of all `splits` into folds, and make one of these the test split."""
    texts = group_by_text(chain(*splits.values()))
    if len(texts) < 2 * fold.folds:
        raise AbsaError(
            f"{file} has {len(texts):,} texts, which is too few for {fold.folds} folds. Lower "
            "--folds, or add examples."
        )
    test = texts[fold.number - 1 :: fold.folds]
    del texts[fold.number - 1 :: fold.folds]
    return {"train": flattened(texts), "test": flattened(test)}


def _node_texts(
    datasets: Sequence[DataSet],
    node: int,
    nodes: int,
    protect: Protect,
    partition: Partition | None,
) -> dict[str, Splits]:
    """Return a node's share of each data set's texts.

    Without a `partition`, data sets and nodes are paired off in turn until both have all been
    used. Nodes with the same data set take its texts in turn.
    """

    def texts_of(dataset: DataSet) -> dict[Split, Texts]:
        return _grouped_once(dataset, protect, dataset.digests())

    if partition:
        pooled = {dataset.name: texts_of(dataset) for dataset in datasets}
        return partition.part(pooled, node, nodes)
    pairs = [(turn % nodes, turn % len(datasets)) for turn in range(max(nodes, len(datasets)))]
    part = {}
    for index, dataset in enumerate(datasets):
        holders = [holder for holder, paired in pairs if paired == index]
        if node not in holders:
            continue
        share = slice(holders.index(node), None, len(holders))
        splits = {split: flattened(texts[share]) for split, texts in texts_of(dataset).items()}
        if not splits["train"]:
            raise AbsaError(
                f"{dataset.name} has too few sentences for {len(holders)} nodes. Use fewer nodes."
            )
        part[dataset.name] = splits
    return part


@lru_cache(maxsize=_CACHED_DATASETS)
def _grouped_once(
    dataset: DataSet, protect: Protect, digests: tuple[str, ...]
) -> dict[Split, Texts]:
    return {split: group_by_person(rows) for split, rows in read_splits(dataset, protect).items()}
