"""Reads a Parquet file's rows as records, a few at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from absa_fl.core.errors import AbsaError, first_line
from absa_fl.data.formats.table import NO_ROWS
from absa_fl.data.rows import Record

_ROWS_AT_ONCE = 1024
_BUFFER_BYTES = 2**20  # Without a buffer, each column of a row group is read whole.


def parquet_records(file: Path) -> Iterator[Record]:
    """Yield a record for each row. Its place, from 1, stands in for its line."""
    with _opened(file) as table:
        names, line = tuple(table.schema_arrow.names), 0
        for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            for values in zip(*map(_plain_values, batch.columns), strict=True):
                yield Record(line := line + 1, names, values)
    if not line:
        yield Record(0, names, fault=NO_ROWS)


def column_types(file: Path) -> dict[str, Any]:
    """Return the type of each column that holds numbers, truth values or times."""
    with _opened(file) as table:
        fields = [*table.schema_arrow]
    return {field.name.strip(): field.type for field in fields if _keeps_its_type(field.type)}


def _keeps_its_type(kind: Any) -> bool:
    tests = "integer", "float32", "float64", "boolean", "timestamp", "date", "decimal"
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests)


def _plain_values(column: Any) -> list[object]:
    """Return a column as Python's values. Times are written out, as Python has no nanoseconds."""
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    values: list[object] = column.to_pylist()
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        # Some databases store their text so.
        return [
            value.decode(errors="backslashreplace") if isinstance(value, bytes) else None
            for value in values
        ]
    return values


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    with file.open("rb") as stream:
        try:
            yield ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise AbsaError(
                f"{file} is damaged Parquet, or still being written ({first_line(error)}). "
                "Copy it again."
            ) from None
