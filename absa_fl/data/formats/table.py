"""Reads a table from CSV, TSV or a sheet: finds its header and separator, and yields its rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from absa_fl.data.columns import Columns, named_columns, plain_name
from absa_fl.data.labels import is_polarity
from absa_fl.data.rows import EMPTY_ROW, MAX_FILE_BYTES, Record, number, offsets

_STRAY_QUOTE = "stray quote read as text"

HEADER_LINES = 100  # A header is looked for this far down.

_SEPARATORS = ",;\t|"
_NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d\s.,:/TZ+-]*(?i:[ap]m)?")
_NO_SEPARATOR = "\x1f"
_NAME_WORDS, _STOPS = 4, (".", "!", "\u3002")

NO_ROWS = "table without rows"  # The fault of a record that has only the header's names.

_COMMA = "[comma]"  # What some files write in place of quoting a cell.


@dataclass(frozen=True)
class Header:
    """A table's header and separator. A table without a header has numbered columns."""

    line: int = 0  # It is 0 if the table has none.
    names: Sequence[str] = ()
    roles: int = 0  # The number of roles that its names fill.
    fits: bool = False  # It has several columns, and so have most rows below it.
    separator: str = ""
    numbered: tuple[int, ...] = ()  # The columns, from 1, that the user names by their number.
    last_line: int = 0  # The last line with which a survey tool continues the header.
    questions: Mapping[str, str] = field(default_factory=dict)  # From those rows, by column.

    def rank(self) -> tuple[int, bool, int, int]:
        return self.roles, self.fits, -self.line, len(self.names)


class Cells(NamedTuple):
    """The cells of one row, with the line on which it begins."""

    line: int
    values: list[str]  # A blank line has none.
    note: str = ""

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)


def find_text_header(head: Sequence[str], columns: Columns) -> Header:
    """Find the header of a text file, under the separator that suits it best."""
    tables = {sign: [*_split_cells(head, sign)] for sign in (_NO_SEPARATOR, *_SEPARATORS)}
    header = _find_header_row(tables, columns)
    return _with_survey_rows(header, tables.get(header.separator, ()))


def find_header(head: Sequence[Cells], columns: Columns) -> Header:
    """Find the header of a sheet."""
    return _with_survey_rows(_find_header_row({"": head}, columns), head)


def text_records(lines: Iterable[str], header: Header) -> Iterator[Record]:
    """Yield the rows of a CSV or TSV file."""
    return table_records(map(_with_commas, _split_cells(lines, header.separator)), header)


def table_records(rows: Iterable[Cells], header: Header) -> Iterator[Record]:
    """Yield a table's rows. Empty ones between others count, so that row numbers match pandas."""
    places = list(enumerate(header.names, start=1))
    width = max((place for place, name in places if name.strip()), default=0)
    written = list(header.names[:width])
    names = tuple(str(place) if place in header.numbered else name for place, name in places)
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


def with_commas(value: str) -> str:
    return value.replace(_COMMA, ",")


def _with_commas(row: Cells) -> Cells:
    if _COMMA not in "".join(row.values):
        return row
    return row._replace(values=[*map(with_commas, row.values)])


def _split_cells(lines: Iterable[str], separator: str) -> Iterator[Cells]:
    """Split the lines of a table into cells, so that no stray quote swallows a row.

    A line has its quotes as text if they break the CSV rules, or if they would join lines that are
    each a row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))  # A huge cell may be unused.
    source, line_number = iter(lines), 1
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    def reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)

    rows = reader()
    while True:
        taken.clear()
        try:
            cells = next(rows, None)
            stray = len(taken) > 1 and _are_rows(taken, separator, len(cells or ()))
            note = _STRAY_QUOTE * stray
        except csv.Error:
            stray, note = True, ""
        if stray:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, rows = _split(taken[0], separator), reader()
        if cells is None:
            return
        yield Cells(line_number, cells if taken[0].strip(" \n") else [], note)
        line_number += len(taken)


def _split(line: str, separator: str) -> list[str]:
    return line.removesuffix("\n").split(separator)


def _are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Return whether the lines that two quotes join into `width` cells are each a row of their own.

    They are if they have numbers and labels in the same cells. Where the first has neither, a term
    that stands in the text beside it serves. The lines of a real paragraph do not agree like that.
    """
    first, *rest = (_split(line, separator) for line in lines if line.strip(f"{separator} \n"))
    shape = _cell_kinds if any(_cell_kinds(first)) else _term_cells
    if len(first) < max(width, 2) or not any(expected := shape(first)):
        return False
    alike = sum(shape(cells) == expected for cells in rest)
    # A numbered list in a review looks much like rows of an id and a text.
    return 2 * alike > len(rest) if len(first) > 2 else alike == len(rest) > 0


def _cell_kinds(cells: Sequence[str]) -> list[str]:
    def kind(value: str) -> str:
        if number(value) is not None or offsets(value)[0] is not None:
            return "number"
        return "label" * is_polarity(value)

    return [kind(value[:40]) for value in cells]


def _term_cells(cells: Sequence[str]) -> list[str]:
    text = max(cells, key=len).lower()
    terms = (value.strip(' "').lower() for value in cells)
    return ["term" * (1 < len(term) < len(text) / 2 and term in text) for term in terms]


def _with_survey_rows(header: Header, rows: Sequence[Cells]) -> Header:
    """Add the rows of questions and field types that Qualtrics and SurveyMonkey put below it."""
    below = [row for row in rows if row.line > header.line and row.filled]
    for count in (2, 1) if header.line and len(header.names) > 1 else ():
        further, answers = below[:count], below[count:]
        in_words = further and not any(map(_is_number_or_date, further[0].values))
        if in_words and _continues_header(header, further, answers):
            questions = dict(zip(header.names, further[0].values, strict=False))
            return replace(header, last_line=further[-1].line, questions=questions)
    return header


def _continues_header(header: Header, further: Sequence[Cells], answers: Sequence[Cells]) -> bool:
    """Return whether the `further` rows describe their columns, and hold no answers."""
    cells = [cell.strip() for cell in further[-1].values]
    if any(cell.startswith('{"ImportId"') for cell in cells):
        return True
    if any(map(_is_number_or_date, cells)) or len(further) > 1 or cells == [*header.names]:
        return False
    if "open-ended response" in map(str.lower, cells):
        return True
    typed = [
        (name, cell)
        for place, (name, cell) in enumerate(zip(header.names, cells, strict=False))
        if answers
        and all(any(map(_is_number_or_date, row.values[place : place + 1])) for row in answers)
    ]
    # Where every answer is a number or a date, it has a question, or the column's name again.
    return any(
        cell.endswith("?") or plain_name(cell) == plain_name(name) != "" or cell == "Response"
        for name, cell in typed
    )


def _is_number_or_date(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()[:60]))


def _find_header_row(tables: Mapping[str, Sequence[Cells]], columns: Columns) -> Header:
    """Find the header in the first rows, which `tables` has as each separator splits them."""
    heads = {separator: [row for row in head if row.filled] for separator, head in tables.items()}

    def best(columns: Columns) -> Header:
        candidates = chain(*(_candidates(rows, columns, sign) for sign, rows in heads.items()))
        return max(candidates, key=Header.rank, default=Header())

    header = best(columns)
    numbers = {name for name in named_columns(columns.named) if _is_column_number(name)}
    by_name = {
        role: name for role, name in columns.named.items() if name.split("|")[0] not in numbers
    }
    # pandas writes the numbers 0, 1, 2 as a header, and then they are names.
    are_names = numbers <= {name.strip() for name in header.names} and _counts_columns(header)
    if numbers and not are_names:
        header = replace(best(columns.naming(by_name)), numbered=tuple(map(int, numbers)))
        if not _are_names(header.names):
            header = replace(header, roles=0)
    if header.roles or not header.names:
        return header
    return _without_usual_names(heads, set(map(int, numbers)))


def _without_usual_names(heads: Mapping[str, Sequence[Cells]], numbers: set[int]) -> Header:
    """Return the first row if it looks like a header, and else a number for each column."""
    separator = max(heads, key=lambda separator: _steadiness(heads[separator], separator))
    rows = heads[separator]
    width = _usual_width(rows)
    top = next((row for row in rows if row.filled > 1 or width == 1), rows[0])
    header = Header(top.line, top.values, separator=separator)
    if not numbers and (_counts_columns(header) or _is_header(top, rows)):
        return header
    widest = max(len(row.values) for row in rows)
    width = max([width, *(place for place in numbers if place <= widest)])
    return Header(names=[str(place) for place in range(1, width + 1)], separator=separator)


def _candidates(rows: Sequence[Cells], columns: Columns, separator: str) -> list[Header]:
    headers, widest = [], 0
    for index, row in enumerate(rows):
        roles, below = len(columns.roles_in_header(row.values)), rows[index + 1 :]
        fits = 2 * sum(1 < len(other.values) <= len(row.values) for other in below) > len(below)
        # One usual name below a row that is as wide is a value, such as "review", and no header.
        if roles == 1 and widest > 1 and row.filled <= widest:
            roles = 0
        headers.append(Header(row.line, row.values, roles, fits, separator))
        widest = max(widest, row.filled)
    return headers


def _usual_width(rows: Sequence[Cells]) -> int:
    widths = Counter(len(row.values) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _steadiness(rows: Sequence[Cells], separator: str) -> tuple[float, bool, int]:
    """Rank a separator by the share of rows that it gives one number of cells."""
    width = _usual_width(rows)
    share = sum(len(row.values) == width for row in rows) / max(len(rows), 1)
    # Reviews are full of commas, so another separator wins a tie.
    return share if width > 1 else 0.5 * (separator == _NO_SEPARATOR), separator != ",", width


def _is_header(top: Cells, rows: Sequence[Cells]) -> bool:
    """Return whether a first row without usual names differs from the rest as a header does."""
    if any(map(_is_value, top.values)):
        return False
    below = [row for row in rows if row.line > top.line]
    typed = 2 * sum(any(map(_is_value, row.values)) for row in below) > len(below)
    return typed or _are_names(top.values)


def _are_names(cells: Sequence[str]) -> bool:
    return not any(
        _is_value(cell) or len(cell.split()) > _NAME_WORDS or cell.strip().endswith(_STOPS)
        for cell in cells
    )


def _is_value(cell: str) -> bool:
    return number(cell) is not None or is_polarity(cell)


def _is_column_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 6


def _counts_columns(header: Header) -> bool:
    """Return whether a row's numbers count its columns, and its other cells are names."""
    numbers = [int(name) for name in map(str.strip, header.names) if _is_column_number(name)]
    others = [name for name in header.names if not _is_column_number(name.strip())]
    in_turn = bool(numbers) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return in_turn and _are_names(others) and (header.roles > len(numbers) or not any(others))
