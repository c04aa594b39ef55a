"""Results as Parquet, with the columns of the CSV output. Only this format needs pyarrow."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow.parquet import ParquetFile, ParquetWriter

from absa_fl.data.rows import cell
from absa_fl.inference import tables
from absa_fl.inference.formats import Format, TableColumns
from absa_fl.inference.results import Result

_GROUP_ROWS = 16_384


class Parquet(Format):
    """Each piece of the body is a packed Arrow stream, since Parquet cannot be appended to."""

    def __init__(self, table: TableColumns) -> None:
        own = (tables.NUMBER_TYPES.get(name, "string").lower() for name in table.own)
        types = [*map(pa.type_for_alias, own)]
        types += [table.types.get(name, pa.string()) for name in table.others]
        self._table, self._schema = table, pa.schema(zip(table.names(), types, strict=True))
        self.columns = [f"{field.name}: {field.type}" for field in self._schema]

    def piece(self, results: Sequence[Result]) -> bytes:
        rows = [
            cells + others
            for result in results
            for others in [self._table.other_cells(result)]
            for cells in tables.rows_of(result, self._table.own)
        ]
        arrays = [*map(_array, zip(*rows, strict=True), self._schema.types)]
        return self._packed(pa.record_batch(arrays, schema=self._schema)) if rows else b""

    def write(self, body: Path, file: Path) -> None:
        with (
            file.open("wb") as stream,
            ParquetWriter(stream, self._schema, compression="zstd") as writer,
        ):
            for group in self._row_groups(_batches_in(body)):
                writer.write_table(group.combine_chunks())

    def restore(self, file: Path, body: BinaryIO) -> None:
        with file.open("rb") as stream:
            for batch in ParquetFile(stream).iter_batches(_GROUP_ROWS):
                body.write(self._packed(batch.cast(self._schema)))

    def _packed(self, batch: Any) -> bytes:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with pa.ipc.new_stream(
            sink := pa.BufferOutputStream(), self._schema, options=options
        ) as out:
            out.write_batch(batch)
        return bytes(sink.getvalue())

    def _row_groups(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Yield tables of one size, so that the file is the same wherever a run was stopped."""
        waiting = self._schema.empty_table()
        for batch in batches:
            waiting = pa.concat_tables([waiting, pa.Table.from_batches([batch])])
            while len(waiting) >= _GROUP_ROWS:
                yield waiting[:_GROUP_ROWS]
                waiting = waiting[_GROUP_ROWS:]
        if len(waiting):
            yield waiting


def _batches_in(body: Path) -> Iterator[Any]:
    with body.open("rb") as stream:
        while stream.peek(1):
            yield from pa.ipc.open_stream(stream)


def _array(values: Sequence[object], kind: Any) -> Any:
    if kind == pa.string():
        return pa.array([v if v is None or type(v) is str else _as_text(v) for v in values], kind)
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):  # Reading has written them out.
        return pa.array(values, pa.string()).cast(kind)
    return pa.array(values, kind)


def _as_text(value: object) -> str:
    return cell(tables.flat_cell(value))
