"""The data sets of a run with `--find-aspects`, their splits, and each node's part of them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from absa_fl.data import span_benchmarks
from absa_fl.data.datasets import (
    KEPT_DATASETS,
    DataSet,
    FoundDataSets,
    Protect,
    dataset_at,
    dealt,
    divided,
    read_splits,
)
from absa_fl.data.example import Split
from absa_fl.data.hold_out import group_by_person
from absa_fl.data.marked_files import MarkedFile, read_marked
from absa_fl.data.marked_text import Labelled, MarkedText
from absa_fl.data.options import ReadOptions
from absa_fl.data.partition import Partition
from absa_fl.data.pinned import SAMPLE, SPAN_BENCHMARKS, is_present
from absa_fl.data.windows import marked_windows
from absa_fl.errors import AbsaError

MarkedSplits = dict[Split, list[MarkedText]]


def with_spans(found: FoundDataSets, folder: Path) -> FoundDataSets:
    """Return the counterparts of the benchmarks or of the sample that have whole texts' marks."""
    source, datasets = found
    if source == "sample":
        datasets = [
            dataset_at(SAMPLE / "spans" / one.name, ReadOptions(), "by-count") for one in datasets
        ]
    elif source == "benchmarks":
        if not is_present("spans", folder):
            raise AbsaError(
                f"{folder} has the benchmarks, but not the files that --find-aspects needs. Add "
                "--download to fetch them."
            )
        # TWITTER marks one target in each tweet. It would double the time, and add no spans.
        datasets = [
            _benchmark(one, folder / "spans") for one in datasets if one.name in SPAN_BENCHMARKS
        ]
    return FoundDataSets(source, datasets)


def _benchmark(dataset: DataSet, root: Path) -> DataSet:
    train, test, aste = (root / name for name in SPAN_BENCHMARKS[dataset.name])
    splits: tuple[Split, ...] = ("train", "dev", "test")
    opinions = {split: aste / f"{split}_triplets.txt" for split in splits}
    files: dict[Split, Path] = {"train": train, "test": test}
    return DataSet(dataset.name, files, hold_out=dataset.hold_out, opinion_files=opinions)


def read_marked_files(dataset: DataSet) -> dict[Split, MarkedFile]:
    return _read_once(dataset, dataset.digests())


@lru_cache(maxsize=KEPT_DATASETS)
def _read_once(dataset: DataSet, _: tuple[str, ...]) -> dict[Split, MarkedFile]:
    read = read_marked([*dataset.files.values()], dataset.options)
    return dict(zip(dataset.files, read, strict=True))


def read_marked_splits(dataset: DataSet, protect: Protect = dict) -> MarkedSplits:
    """Do as `read_splits`, with whole texts in the place of examples."""
    splits = {split: list(read.texts) for split, read in read_marked_files(dataset).items()}
    if files := dataset.opinion_files:
        read = read_marked([*files.values()], dataset.options)
        opinions = {split: one.texts for split, one in zip(files, read, strict=True)}
        splits = span_benchmarks.joined(splits, opinions, dataset.dev_share)
    return divided(dataset, protect(splits))


def read_for_task(
    dataset: DataSet, find_aspects: bool, protect: Protect = dict
) -> Mapping[Split, Sequence[Labelled]]:
    """Return whole texts for a model that finds aspects, and otherwise examples."""
    return (read_marked_splits if find_aspects else read_splits)(dataset, protect)


def marked_part(
    datasets: Sequence[DataSet],
    node: int,
    nodes: int,
    protect: Protect = dict,
    partition: Partition | None = None,
) -> dict[str, MarkedSplits]:
    """Do as `node_part`. A node's rows are the windows of its texts."""
    part = dealt(
        datasets, node, nodes, lambda one: _grouped_once(one, protect, one.digests()), partition
    )
    return {
        name: {
            split: [window for text in texts for window in marked_windows(text)]
            for split, texts in splits.items()
        }
        for name, splits in part.items()
    }


@lru_cache(maxsize=KEPT_DATASETS)
def _grouped_once(
    dataset: DataSet, protect: Protect, _: tuple[str, ...]
) -> dict[Split, list[list[MarkedText]]]:
    splits = read_marked_splits(dataset, protect)
    return {split: group_by_person(held) for split, held in splits.items()}
