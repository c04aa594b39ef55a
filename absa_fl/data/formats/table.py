"""Rows of cells under a header, from CSV, TSV or a sheet."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from absa_fl.data.columns import Columns
from absa_fl.data.rows import EMPTY_ROW, MAX_TEXT_CHARACTERS, Row
from absa_fl.errors import AbsaError

HEADER_LINES = 100  # A header is looked for this far down.

Cells = tuple[int, list[str]]  # With their line. A blank line has no cells.

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Header:
    line: int = 0
    names: Sequence[str] = ()
    roles: int = 0  # How many it fills.
    fits: bool = False  # It has several columns, and so have most rows below it.
    separator: str = ""

    def rank(self) -> tuple[int, bool, int, int]:
        return self.roles, self.fits, -self.line, len(self.names)


def find_header(head: Sequence[Cells], columns: Columns, separator: str = "") -> Header:
    """Return the line that fills the most roles. One that fills none serves an error message."""
    rows = [(line, cells) for line, cells in head if _width(cells)]
    headers, widest = [], 0
    for index, (line, cells) in enumerate(rows):
        roles, below = len(columns.roles(cells)), rows[index + 1 :]
        fits = 2 * sum(1 < len(row) <= len(cells) for _, row in below) > len(below)
        # One usual name below a row that is as wide is a value, such as "review", and no header.
        if roles == 1 and widest > 1 and _width(cells) <= widest:
            roles = 0
        headers.append(Header(line, cells, roles, fits, separator))
        widest = max(widest, _width(cells))
    return max(headers, key=Header.rank, default=Header())


def find_text_header(head: Sequence[str], columns: Columns) -> Header:
    """Find the header of a text file, under the separator that suits it best."""
    headers = []
    for separator in (_NO_SEPARATOR, *_SEPARATORS):
        cells: list[Cells] = []
        with suppress(AbsaError):  # Reading the file will refuse it, if this separator is its own.
            cells.extend(split_cells(head, separator, ""))
        headers.append(find_header(cells, columns, separator))
    return max(headers, key=Header.rank)


def split_cells(lines: Iterable[str], separator: str, file: object) -> Iterator[Cells]:
    """Split the lines of a table into cells.

    A line whose quotes break the CSV rules has them as text. Otherwise one stray quote would
    swallow the rows after it.
    """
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
        except csv.Error as error:
            if "field limit" in str(error):
                raise AbsaError(
                    f"{file}: line {number} has a cell of far over {MAX_TEXT_CHARACTERS:,} "
                    "characters, or a quote that is never closed. Shorten it, or remove the quote."
                ) from None
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = taken[0].removesuffix("\n").split(separator)
        if cells is None:
            return
        yield number, cells if taken[0].strip(" \n") else []
        number += len(taken)


def table_rows(cells: Iterable[Cells], header: Header, columns: Columns) -> Iterator[Row]:
    """Yield a table's rows. Empty ones between others count, so that results stay level."""
    columns.choose(header.names)
    columns.require()
    width = max(index for index, name in enumerate(header.names, start=1) if name.strip())
    names = list(header.names[:width])
    empty: list[int] = []
    for line, values in cells:
        if line <= header.line or not values:
            continue
        if not _width(values):
            empty.append(line)
            continue
        yield from (Row(number, fault=EMPTY_ROW) for number in empty)
        empty.clear()
        if values[:width] == names:
            yield Row(line, fault="repeated header")
        elif header.separator and _width(values[len(header.names) :]):
            yield Row(line, fault="more cells than the header")  # An unquoted separator.
        else:
            yield columns.row(line, header.names, values)


def _width(cells: Sequence[str]) -> int:
    return sum(bool(value.strip()) for value in cells)
