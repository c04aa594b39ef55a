"""Finds a table's header and its separator. A table without a header has numbered columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from absa_fl.data.columns import Columns, given_names, plain_name
from absa_fl.data.formats.cells import Cells, split_cells
from absa_fl.data.labels import is_polarity
from absa_fl.data.rows import number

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
