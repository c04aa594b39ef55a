"""Which data sets a simulation uses, their splits, and each node's part of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from absa_fl.data.example import HELD_OUT_SHARE, SPLITS, Example, Split
from absa_fl.data.hold_out import HoldOut, Shares, Texts, examples_of, group_by_text, hold_out
from absa_fl.data.labelled import LabelledFile, read_labelled
from absa_fl.data.options import ReadOptions, dataset_name
from absa_fl.data.pinned import BENCHMARKS, SAMPLE, is_present
from absa_fl.data.rows import MAX_FILE_BYTES
from absa_fl.data.split_files import split_files
from absa_fl.errors import AbsaError
from absa_fl.storage.files import sha256_of

Source = Literal["own", "benchmarks", "sample"]
Splits = dict[Split, list[Example]]
# Takes all files of a data set at once. It must be hashable, as its results are kept.
Protect = Callable[[Splits], Splits]

_KEPT_DATASETS = 8
_Grouped = dict[Split, Texts]


@dataclass(frozen=True)
class DataSet:
    name: str
    files: dict[Split, Path]
    options: ReadOptions = field(default_factory=ReadOptions)
    dev_share: float = HELD_OUT_SHARE
    hold_out: HoldOut = "by-text"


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
    return dict(zip(dataset.files, _read_once(files, options, _digests(dataset)), strict=True))


def _digests(dataset: DataSet) -> tuple[str, ...]:
    """Digest the files. One that is missing or too large is left for its reader to refuse."""
    files = dataset.files.values()
    return tuple(sha256_of(f) for f in files if f.is_file() and f.stat().st_size <= MAX_FILE_BYTES)


@lru_cache(maxsize=_KEPT_DATASETS)  # Simulated nodes share files and a process.
def _read_once(files: tuple[Path, ...], options: str, _: tuple[str, ...]) -> list[LabelledFile]:
    return read_labelled(files, ReadOptions.model_validate_json(options))


def read_splits(dataset: DataSet, protect: Protect = dict) -> Splits:
    """Read a data set, and divide it into train, dev and test.

    A split without a file takes its share of the training examples, in whole texts. With a dev
    share of 0, a dev file is trained on too.

    `protect` comes first. A text's place follows its hash, and would betray a redacted word.
    """
    splits = protect({split: list(read.examples) for split, read in read_files(dataset).items()})
    shares: Shares = {"dev": dataset.dev_share, "test": HELD_OUT_SHARE}
    without_file = {split: share for split, share in shares.items() if split not in splits}
    divided = hold_out(splits["train"], without_file, dataset.hold_out)
    if "dev" in splits and not dataset.dev_share:
        divided["train"] += group_by_text(splits["dev"])
        divided["dev"] = []
    if not divided["train"]:
        raise AbsaError(
            f"{dataset.files['train']} has too few sentences to divide into train, dev and test. "
            "Add examples."
        )
    splits |= {split: examples_of(texts) for split, texts in divided.items()}
    return {split: splits[split] for split in SPLITS}


def node_part(
    datasets: Sequence[DataSet], node: int, nodes: int, protect: Protect = dict
) -> dict[str, Splits]:
    """Return the examples of one simulated `node`, of so many `nodes`, by data set.

    Data sets and nodes are paired off in turn until both have all been used. Nodes with the same
    data set are dealt its sentences like cards.
    """
    pairs = [(turn % nodes, turn % len(datasets)) for turn in range(max(nodes, len(datasets)))]
    part = {}
    for index, dataset in enumerate(datasets):
        holders = [holder for holder, held in pairs if held == index]
        if node not in holders:
            continue
        hand = slice(holders.index(node), None, len(holders))
        grouped = _sentences_by_split(dataset, protect)
        splits = {split: examples_of(sentences[hand]) for split, sentences in grouped.items()}
        if not splits["train"]:
            raise AbsaError(
                f"{dataset.name} has too few sentences for {len(holders)} nodes. Use fewer nodes."
            )
        part[dataset.name] = splits
    return part


def _sentences_by_split(dataset: DataSet, protect: Protect) -> _Grouped:
    files, options = tuple(dataset.files.items()), dataset.options.model_dump_json()
    share, rule = dataset.dev_share, dataset.hold_out
    return _grouped_once(files, options, share, rule, protect, _digests(dataset))


@lru_cache(maxsize=_KEPT_DATASETS)  # Simulated nodes share data sets too.
def _grouped_once(
    files: tuple[tuple[Split, Path], ...],
    options: str,
    dev_share: float,
    rule: HoldOut,
    protect: Protect,
    _: tuple[str, ...],
) -> _Grouped:
    dataset = DataSet("", dict(files), ReadOptions.model_validate_json(options), dev_share, rule)
    return {split: group_by_text(held) for split, held in read_splits(dataset, protect).items()}
