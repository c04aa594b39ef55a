"""Rows of cells under a header, from CSV, TSV or a sheet."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from absa_fl.data.columns import Columns, given_names, plain_name
from absa_fl.data.labels import is_polarity
from absa_fl.data.rows import EMPTY_ROW, MAX_FILE_BYTES, Record, number, offsets

# MERGED absa_fl.data.formats.cells:
# Splits the lines of a CSV or TSV file into cells, so that no stray quote swallows a row.

STRAY_QUOTE = "stray quote read as text"


class Cells(NamedTuple):
    line: int
    values: list[str]  # A blank line has none.
    note: str = ""

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)


def split_cells(lines: Iterable[str], separator: str) -> Iterator[Cells]:
    """Split the lines of a table into cells.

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
            note = STRAY_QUOTE * stray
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
    """Say whether the lines that two quotes join into `width` cells are each a row of their own.

    They are if they have numbers and labels in the same cells. Where the first has neither, a term
    that stands in the text beside it serves. The lines of a real paragraph do not agree like that.
    """
    first, *rest = (_split(line, separator) for line in lines if line.strip(f"{separator} \n"))
    shape = _kinds if any(_kinds(first)) else _terms
    if len(first) < max(width, 2) or not any(expected := shape(first)):
        return False
    alike = sum(shape(cells) == expected for cells in rest)
    # A numbered list in a review looks much like rows of an id and a text.
    return 2 * alike > len(rest) if len(first) > 2 else alike == len(rest) > 0


def _kinds(cells: Sequence[str]) -> list[str]:
    def kind(value: str) -> str:
        if number(value) is not None or offsets(value)[0] is not None:
            return "number"
        return "label" * is_polarity(value)

    return [kind(value[:40]) for value in cells]


def _terms(cells: Sequence[str]) -> list[str]:
    text = max(cells, key=len).lower()
    terms = (value.strip(' "').lower() for value in cells)
    return ["term" * (1 < len(term) < len(text) / 2 and term in text) for term in terms]


# MERGED absa_fl.data.formats.header:
# Finds a table's header and its separator. A table without a header has numbered columns.

HEADER_LINES = 100  # A header is looked for this far down.

_SEPARATORS = ",;\t|"
_NUMBER_OR_DATE = re.compile(r"[+-]?\d[\d\s.,:/TZ+-]*(?i:[ap]m)?")
_NO_SEPARATOR = "\x1f"
_NAME_WORDS, _STOPS = 4, (".", "!", "\u3002")


@dataclass(frozen=True)
class Header:
    line: int = 0  # It is 0 if the table has none.
    names: Sequence[str] = ()
    roles: int = 0  # How many it fills.
    fits: bool = False  # It has several columns, and so have most rows below it.
    separator: str = ""
    numbered: tuple[int, ...] = ()  # The columns, from 1, that the user names by their number.
    last_line: int = 0  # That of the rows with which a survey tool continues the header.
    questions: Mapping[str, str] = field(default_factory=dict)  # From those rows, by column.

    def rank(self) -> tuple[int, bool, int, int]:
        return self.roles, self.fits, -self.line, len(self.names)


def find_text_header(head: Sequence[str], columns: Columns) -> Header:
    """Find the header of a text file, under the separator that suits it best."""
    tables = {one: [*split_cells(head, one)] for one in (_NO_SEPARATOR, *_SEPARATORS)}
    header = _find(tables, columns)
    return _with_survey_rows(header, tables.get(header.separator, ()))


def find_header(head: Sequence[Cells], columns: Columns) -> Header:
    """Find the header of a sheet."""
    return _with_survey_rows(_find({"": head}, columns), head)


def _with_survey_rows(header: Header, rows: Sequence[Cells]) -> Header:
    """Add the rows of questions and field types that Qualtrics and SurveyMonkey put below it."""
    below = [row for row in rows if row.line > header.line and row.filled]
    for count in (2, 1) if header.line and len(header.names) > 1 else ():
        further, answers = below[:count], below[count:]
        in_words = further and not any(map(_is_typed, further[0].values))
        if in_words and _continues(header, further, answers):
            questions = dict(zip(header.names, further[0].values, strict=False))
            return replace(header, last_line=further[-1].line, questions=questions)
    return header


def _continues(header: Header, further: Sequence[Cells], answers: Sequence[Cells]) -> bool:
    """Say whether the `further` rows describe their columns, and hold no answers."""
    cells = [cell.strip() for cell in further[-1].values]
    if any(cell.startswith('{"ImportId"') for cell in cells):
        return True
    if any(map(_is_typed, cells)) or len(further) > 1 or cells == [*header.names]:
        return False
    if "open-ended response" in map(str.lower, cells):
        return True
    typed = [
        (name, cell)
        for place, (name, cell) in enumerate(zip(header.names, cells, strict=False))
        if answers and all(any(map(_is_typed, one.values[place : place + 1])) for one in answers)
    ]
    # Where every answer is a number or a date, it has a question, or the column's name again.
    return any(
        cell.endswith("?") or plain_name(cell) == plain_name(name) != "" or cell == "Response"
        for name, cell in typed
    )


def _is_typed(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell.strip()[:60]))


def _find(tables: Mapping[str, Sequence[Cells]], columns: Columns) -> Header:
    """Find the header in the first rows, which `tables` has as each separator splits them."""
    heads = {separator: [row for row in head if row.filled] for separator, head in tables.items()}

    def best(columns: Columns) -> Header:
        found = (one for sep, rows in heads.items() for one in _candidates(rows, columns, sep))
        return max(found, key=Header.rank, default=Header())

    header = best(columns)
    numbers = {one for one in given_names(columns.named) if _is_number(one)}
    by_name = {
        role: name for role, name in columns.named.items() if name.split("|")[0] not in numbers
    }
    # pandas writes the numbers 0, 1, 2 as a header, and then they are names.
    if numbers and not (numbers <= {name.strip() for name in header.names} and _counts(header)):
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
    if not numbers and (_counts(header) or _is_header(top, rows)):
        return header
    widest = max(len(row.values) for row in rows)
    width = max([width, *(n for n in numbers if n <= widest)])
    return Header(names=[str(n) for n in range(1, width + 1)], separator=separator)


def _candidates(rows: Sequence[Cells], columns: Columns, separator: str) -> list[Header]:
    headers, widest = [], 0
    for index, row in enumerate(rows):
        roles, below = len(columns.roles_in_header(row.values)), rows[index + 1 :]
        fits = 2 * sum(1 < len(one.values) <= len(row.values) for one in below) > len(below)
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
    """Say whether a first row with no usual name is a header, by how it differs from the rest."""
    if any(map(_is_value, top.values)):
        return False
    below = [row for row in rows if row.line > top.line]
    typed = 2 * sum(any(map(_is_value, row.values)) for row in below) > len(below)
    return typed or _are_names(top.values)


def _are_names(cells: Sequence[str]) -> bool:
    sentences = (len(c.split()) > _NAME_WORDS or c.strip().endswith(_STOPS) for c in cells)
    return not any(map(_is_value, cells)) and not any(sentences)


def _is_value(cell: str) -> bool:
    return number(cell) is not None or is_polarity(cell)


def _is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 6


def _counts(header: Header) -> bool:
    """Say whether a row's numbers count its columns, and its other cells are names."""
    numbers = [int(name) for name in map(str.strip, header.names) if _is_number(name)]
    others = [name for name in header.names if not _is_number(name.strip())]
    in_turn = bool(numbers) and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    return in_turn and _are_names(others) and (header.roles > len(numbers) or not any(others))


# MERGED absa_fl.data.formats.table:
# (the docstring above is this part's)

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
