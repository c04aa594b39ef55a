"""The suggested texts as a workbook, with a row for each mark. Training reads it as it is."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_uppercase

from openpyxl import Workbook
from openpyxl.styles import Alignment, Font
from openpyxl.worksheet.datavalidation import DataValidation

from absa_fl.data.document import POLARITIES
from absa_fl.labelling.selection import Candidate

_WIDTHS = {"text": 80, "aspect": 20, "polarity": 11, "opinion": 22, "start": 7, "id": 12}
_LAST_ROW = 2**20
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # A CR would be dropped.
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def write_sheet(file: Path, texts: Sequence[Candidate]) -> None:
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.title, sheet.freeze_panes = "to correct", "A2"
    sheet.append(list(_WIDTHS))
    for letter, width in zip(ascii_uppercase, _WIDTHS.values(), strict=False):
        sheet[f"{letter}1"].font = Font(bold=True)
        sheet.column_dimensions[letter].width = width
    for number, row in enumerate((row for text in texts for row in _rows(text)), start=2):
        for column, value in enumerate(row, start=1):
            plain = _for_a_cell(value) if isinstance(value, str) else value
            cell = sheet.cell(number, column, plain)
            cell.alignment = Alignment(wrap_text=True, vertical="top")
            if isinstance(plain, str):  # A review that begins with = is no formula.
                cell.data_type, cell.quotePrefix = "s", True
    choices = DataValidation("list", f'"{",".join(POLARITIES)}"', allow_blank=True)
    choices.add(f"C2:C{_LAST_ROW}")
    sheet.add_data_validation(choices)
    book.save(file)


def _for_a_cell(text: str) -> str:
    """Put a space for what a cell cannot hold, so that the offsets stay right."""
    return _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub(" ", text))


def _rows(candidate: Candidate) -> Iterator[tuple[str | int | None, ...]]:
    """Yield a row for each opinion on an aspect, for each other aspect, or else for the text."""
    text, name = candidate.text, candidate.id or f"line {candidate.line}"
    for aspect, span, polarity, opinions in candidate.marks:
        for opinion in [text[slice(*one)] for one in opinions] or [""]:
            yield text, aspect, polarity, opinion or None, span and span[0], name
    if not candidate.marks:
        yield text, None, None, None, None, name
