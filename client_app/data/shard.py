"""A node's examples as they were read from its files, with its protections applied."""

from dataclasses import dataclass

from absa_fl.data.datasets import DataSet, Splits, read_files
from absa_fl.data.example import SPLITS, Example, Split
from absa_fl.data.labelled import count_lines


@dataclass(frozen=True)
class Protected(Example):
    """An example as the node uses it, with the one that its file holds."""

    original: Example


def original(example: Example) -> Example:
    return example.original if isinstance(example, Protected) else example


@dataclass(frozen=True)
class Shard:
    name: str  # The node's.
    federation_size: int | None  # Only a simulated node knows it.
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: dict[str, Splits]  # By data set.

    def examples(self, split: Split) -> list[Example]:
        """Return a split's examples in the order of the node's rows, data set after data set."""
        return [example for splits in self.part.values() for example in splits[split]]

    def counts(self) -> dict[Split, int]:
        return {split: sum(len(one[split]) for one in self.part.values()) for split in SPLITS}


def skipped_rows(dataset: DataSet) -> dict[str, int]:
    """Count the rows of a data set's files that were left out, by reason."""
    return count_lines([read.skipped for read in read_files(dataset).values()])
