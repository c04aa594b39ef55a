"""Rows of cells under a header, from CSV, TSV or a sheet."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from absa_fl.data.columns import Columns
from absa_fl.data.rows import EMPTY_ROW, Row

HEADER_LINES = 100  # A header is looked for this far down.

Cells = tuple[int, list[str]]  # With their line. A blank line has no cells.

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    roles: int  # How many it fills.
    separator: str = ""


def find_header(head: Sequence[Cells], columns: Columns, separator: str = "") -> Header:
    """The line that fills the most roles, else the widest, so that an error can show it."""
    best, widest = Header(0, [], 0), 0
    for line, cells in head:
        width = _width(cells)
        roles = len(columns.roles(cells))
        # One usual name below rows that are as wide is a value, such as "review", and no header.
        if roles == 1 and width <= widest and widest > 1:
            roles = 0
        if roles > best.roles or (roles == best.roles and _width(best.names) < min(width, 2)):
            best = Header(line, cells, roles, separator)
        widest = max(widest, width)
    return best


def find_text_header(head: Sequence[str], columns: Columns) -> Header:
    """The header of a text file, under the separator that suits it best."""
    headers = [
        find_header(list(split_cells(head, separator)), columns, separator)
        for separator in (_NO_SEPARATOR, *_SEPARATORS)
    ]
    return max(headers, key=lambda header: (header.roles, -header.line, len(header.names)))


def split_cells(lines: Iterable[str], separator: str) -> Iterator[Cells]:
    """A line whose quotes break the CSV rules has them as text. Otherwise one stray quote would
    swallow the rows after it."""
    source, number = iter(lines), 1
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    while True:
        taken.clear()
        try:
            reader = csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)
            cells = next(reader, None)
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].removesuffix("\n").split(separator)
        if cells is None:
            return
        yield number, cells if taken[0].strip(" \n") else []
        number += len(taken)


def table_rows(cells: Iterable[Cells], header: Header, columns: Columns) -> Iterator[Row]:
    """An empty row between others is yielded, so that results stay level with their inputs."""
    columns.choose(header.names)
    columns.require()
    width = max(index for index, name in enumerate(header.names, start=1) if name.strip())
    empty: list[int] = []
    for line, values in cells:
        if line <= header.line or not values:
            continue
        if not _width(values):
            empty.append(line)
            continue
        yield from (Row(number, fault=EMPTY_ROW) for number in empty)
        empty.clear()
        if values[:width] == header.names[:width]:
            yield Row(line, fault="repeated header")
        elif header.separator and _width(values[len(header.names) :]):
            yield Row(line, fault="more cells than the header")  # An unquoted separator.
        else:
            yield columns.row(line, header.names, values)


def _width(cells: Sequence[str]) -> int:
    return sum(bool(value.strip()) for value in cells)
