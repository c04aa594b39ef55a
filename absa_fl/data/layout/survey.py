"""What each column of a file holds. It is gathered only where the usual names fail."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from absa_fl.data.annotated import Record
from absa_fl.data.formats.literal import is_nested
from absa_fl.data.labels import is_absent
from absa_fl.data.rows import cell

_SAMPLE = 100  # Records kept for each column.
_DISTINCT, _LABEL_CHARACTERS = 200, 40


@dataclass
class ColumnSurvey:
    filled: int = 0  # The cells that hold something.
    nested: int = 0  # Those that hold a list or a mapping.
    short: Counter[str] = field(default_factory=Counter)  # The values that could be labels.
    sample: list[Record] = field(default_factory=list)  # The first records that fill it.

    def mostly(self, test: Callable[[str], bool]) -> bool:
        return 2 * sum(count for value, count in self.short.items() if test(value)) > self.filled


class Survey:
    def __init__(self) -> None:
        self.records = 0
        self.fault = ""  # The first reason why a record could not be read.
        self.columns: dict[str, ColumnSurvey] = {}

    def add(self, record: Record) -> None:
        self.records += not record.fault
        self.fault = self.fault or record.fault
        for name, value in zip(record.names, record.values, strict=False):
            if name not in self.columns:
                self.columns[name] = ColumnSurvey()
            column, nested, written = self.columns[name], is_nested(value), cell(value).strip()
            if value in ([], {}, "[]", "{}") if nested else is_absent(written):
                continue
            column.filled += 1
            column.nested += nested
            has_room = written in column.short or len(column.short) < _DISTINCT
            if not nested and len(written) <= _LABEL_CHARACTERS and has_room:
                column.short[written] += 1
            if len(column.sample) < _SAMPLE:
                column.sample.append(record)

    def nested_names(self) -> list[str]:
        return [name for name, one in self.columns.items() if 2 * one.nested > one.filled]

    def sample(self) -> list[Record]:
        """Return some records, among which the first columns are all filled."""
        columns = list(self.columns.values())[:_SAMPLE]
        return list({id(record): record for one in columns for record in one.sample}.values())

    def values(self, name: str, beside: str) -> list[tuple[str, str]]:
        """Return some values of a column, each with the value `beside` it."""
        records = (record.fields() for record in self.columns[name].sample)
        return [(cell(fields[name]).strip(), cell(fields.get(beside))) for fields in records]

    def share_in(self, name: str, text: str) -> float:
        """Return how many of a column's values are words that stand in the column `text`."""
        pairs = self.values(name, text)
        found = (
            any(map(str.isalpha, value))
            and len(value) < len(whole)
            and value.lower() in whole.lower()
            for value, whole in pairs
        )
        return sum(found) / max(len(pairs), 1)
