"""A node's examples as they were read from its files, with its protections applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

from absa_fl.data.datasets import DataSet, read_files
from absa_fl.data.document import SPLITS, Document, Split
from absa_fl.data.labelled import count_lines


@dataclass(frozen=True, kw_only=True)
class Protected(Document):
    """A document as the node uses it, with the one that its file holds."""

    original: Document

    @classmethod
    def of(cls, document: Document) -> Self:
        values = {field.name: getattr(document, field.name) for field in fields(Document)}
        return cls(**values, original=document)


def original(row: Document) -> Document:
    return row.original if isinstance(row, Protected) else row


Part = Mapping[str, Mapping[Split, Sequence[Document]]]  # By data set.


@dataclass(frozen=True)
class Shard:
    name: str  # The node's.
    federation_size: int | None  # Only a simulated node knows it.
    source: str
    datasets: list[DataSet]  # Those that `part` draws on.
    part: Part

    def examples(self, split: Split) -> list[Document]:
        """Return a split's examples in the order of the node's rows, data set after data set."""
        return [example for splits in self.part.values() for example in splits[split]]

    @property
    def whole_texts(self) -> bool:
        """Whether its rows are windows of whole texts, and not single mentions."""
        return any(dataset.whole_texts for dataset in self.datasets)

    def counts(self) -> dict[Split, int]:
        return {split: sum(len(one[split]) for one in self.part.values()) for split in SPLITS}


def skipped_rows(dataset: DataSet) -> dict[str, int]:
    """Count the rows of a data set's files that were left out, by reason."""
    return count_lines([file.skipped for file in read_files(dataset).values()])
