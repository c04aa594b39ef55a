"""Rows of cells under a header, from CSV, TSV or a sheet."""

from collections.abc import Iterable, Iterator

from absa_fl.data.annotated import Record
from absa_fl.data.formats.cells import Cells, split_cells
from absa_fl.data.formats.header import Header
from absa_fl.data.rows import EMPTY_ROW

NO_ROWS = "table without rows"  # The fault of a record that has only the header's names.

_COMMA = "[comma]"  # What some files write in place of quoting a cell.


def text_records(lines: Iterable[str], header: Header) -> Iterator[Record]:
    return table_records(map(_with_commas, split_cells(lines, header.separator)), header)


def table_records(rows: Iterable[Cells], header: Header) -> Iterator[Record]:
    """Yield a table's rows. Empty ones between others count, so that results stay level."""
    width = max((n for n, name in enumerate(header.names, start=1) if name.strip()), default=0)
    written = list(header.names[:width])
    names = tuple(
        str(n) if n in header.numbered else name for n, name in enumerate(header.names, 1)
    )
    empty: list[int] = []
    has_rows = False
    for line, values, note in rows:
        if line <= max(header.line, header.last_line) or not values:
            continue
        if not any(map(str.strip, values)):
            empty.append(line)
            continue
        if empty:
            yield from (Record(number, fault=EMPTY_ROW) for number in empty)
            empty.clear()
        if values[:width] == written:
            yield Record(line, fault="repeated header")
        elif header.separator and any(map(str.strip, values[len(names) :])):
            yield Record(line, fault="more cells than the header")  # An unquoted separator.
        else:
            has_rows = True
            yield Record(line, names, values, "", note, True)
    if not has_rows:
        yield Record(header.line, names, fault=NO_ROWS)


def _with_commas(row: Cells) -> Cells:
    if _COMMA not in "".join(row.values):
        return row
    return row._replace(values=[*map(with_commas, row.values)])


def with_commas(value: str) -> str:
    return value.replace(_COMMA, ",")
