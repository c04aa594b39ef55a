"""A node's examples as they were read from its files, with its protections applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from absa_fl.data.datasets import DataSet, read_files
from absa_fl.data.example import SPLITS, Example, Split
from absa_fl.data.labelled import count_lines
from absa_fl.data.marked_datasets import read_marked_files
from absa_fl.data.marked_text import Labelled, MarkedText


@dataclass(frozen=True)
class Protected(Example):
    """An example as the node uses it, with the one that its file holds."""

    original: Example


@dataclass(frozen=True, kw_only=True)
class ProtectedText(MarkedText):
    original: MarkedText


def original(row: Labelled) -> Labelled:
    return row.original if isinstance(row, Protected | ProtectedText) else row


Part = Mapping[str, Mapping[Split, Sequence[Labelled]]]  # By data set.


@dataclass(frozen=True)
class Shard:
    name: str  # The node's.
    federation_size: int | None  # Only a simulated node knows it.
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: Part

    def examples(self, split: Split) -> list[Labelled]:
        """Return a split's examples in the order of the node's rows, data set after data set."""
        return [example for splits in self.part.values() for example in splits[split]]

    def counts(self) -> dict[Split, int]:
        return {split: sum(len(one[split]) for one in self.part.values()) for split in SPLITS}


def skipped_rows(dataset: DataSet, marked: bool = False) -> dict[str, int]:
    """Count the rows of a data set's files that were left out, by reason."""
    files = read_marked_files(dataset) if marked else read_files(dataset)
    return count_lines([read.skipped for read in files.values()])
