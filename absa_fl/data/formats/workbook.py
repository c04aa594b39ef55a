"""Reads one sheet of an xlsx workbook."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from defusedxml.ElementTree import iterparse
from openpyxl.utils.escape import unescape

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns
from absa_fl.data.formats.table import (
    HEADER_LINES,
    NO_ROWS,
    Cells,
    Header,
    find_header,
    table_records,
)
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import EMPTY_ROW, HIDDEN_ROW, MAX_FILE_BYTES, Record, cell

_MAX_ROWS, _MAX_COLUMNS = 2**20, 2**14  # Excel's own limits.


def workbook_records(file: Path, options: ReadOptions, columns: Columns) -> Iterator[Record]:
    """Yield a sheet's rows, less what its owner does not see. A hidden row is marked as skipped."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise AbsaError(
                    f"{file} unpacks to over {MAX_FILE_BYTES // 2**20} MiB. Save it as CSV."
                )
        with ExitStack() as stack:
            values, formulas = (_open(file, stack, results) for results in (True, False))
            name = _choose_sheet(file, values, options.sheet, columns)
            header = _header(values[name], columns)
            columns.questions = header.questions
            lines, places = (set(), set()) if options.hidden_rows else _hidden(values[name])
            rows = _cells(values[name], formulas[name])
            for record in table_records(*_without_hidden(rows, header, places, columns)):
                if record.line in lines and record.fault not in (EMPTY_ROW, NO_ROWS):
                    record = Record(record.line, record.names, fault=HIDDEN_ROW)
                yield record
    except (AbsaError, PermissionError):
        raise
    except Exception as error:  # zipfile, the XML parsers and openpyxl share no base class.
        raise AbsaError(
            f"{file} is not an xlsx workbook, is damaged, or declares XML entities. "
            "Open it in a spreadsheet program and save it as xlsx or CSV."
        ) from error


def _open(file: Path, stack: ExitStack, results: bool) -> Any:
    """Open the workbook from a stream, since openpyxl judges a path by its extension.

    With defusedxml installed it expands no entities.
    """
    with warnings.catch_warnings(action="ignore"):  # About styles and other parts that we skip.
        stream = stack.enter_context(file.open("rb"))
        return openpyxl.load_workbook(stream, read_only=True, data_only=results, keep_links=False)


def _choose_sheet(file: Path, book: Any, wanted: str | None, columns: Columns) -> str:
    if wanted:
        names = [s.title for s in book.worksheets if s.title.casefold() == wanted.casefold()]
        fault = f"has no sheet called {wanted}"
    else:
        roles = {
            sheet.title: _header(sheet, columns).roles
            for sheet in book.worksheets
            if sheet.sheet_state == "visible"
        }
        most = max(roles.values())
        names = [name for name in roles if roles[name] == most][: None if most else 1]
        fault = f"has {len(names)} sheets with such data"
    if len(names) != 1:
        error = AbsaError(f"{file} {fault}. Choose one with --sheet.")
        error.add_note(f"Its sheets are {', '.join(map(repr, book.sheetnames))}.")
        raise error
    return str(names[0])


def _hidden(sheet: Any) -> tuple[set[int], set[int]]:
    """Find the hidden rows and columns, from 1, since openpyxl's read-only mode drops that fact."""
    lines, places, line = set(), set[int](), 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            size = float(element.get("ht", element.get("width", 1)))
            is_hidden = element.get("hidden") in ("1", "true") or size == 0
            if element.tag.endswith("}row"):
                line = int(float(element.get("r", line + 1)))
                lines |= {line} if is_hidden else set()
                element.clear()
            elif element.tag.endswith("}col") and is_hidden:
                last = min(int(element.get("max")), _MAX_COLUMNS)
                places.update(range(max(int(element.get("min")), 1), last + 1))
    return lines, places


def _without_hidden(
    rows: Iterable[Cells], header: Header, hidden: set[int], columns: Columns
) -> tuple[Iterable[Cells], Header]:
    """Empty the hidden columns, but for those that the user names and those of a file's labels."""
    wanted = {*columns.named, *([*columns.needs, "start"] if "aspect" in columns.needs else [])}
    for place, name in enumerate(header.names, start=1):
        if place in header.numbered or columns.roles([name]) & wanted:
            hidden.discard(place)

    def shown(cells: Sequence[str]) -> list[str]:
        return ["" if place in hidden else value for place, value in enumerate(cells, start=1)]

    if not hidden:
        return rows, header
    emptied = (row._replace(values=shown(row.values)) for row in rows)
    return emptied, replace(header, names=shown(header.names))


def _header(sheet: Any, columns: Columns) -> Header:
    return find_header(list(islice(_cells(sheet), HEADER_LINES)), columns)


def _cells(sheet: Any, formulas: Any = None) -> Iterator[Cells]:
    """Read a sheet's cells. A formula gives its stored result, or its text if it has none."""
    written = _values(formulas)
    for line, values in _values(sheet):
        if formulas is not None and None in values:
            texts = next(row for number, row in written if number == line)
            pairs = zip(values, texts, strict=True)
            values = [text if value is None else value for value, text in pairs]
        cells = [cell(unescape(cell(value))).replace("\r\n", "\n") for value in values]
        yield Cells(line, cells or [""])


def _values(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # Some programs state too few rows.
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if line > _MAX_ROWS:
            raise ValueError("too many rows")
        yield line, values
