"""The two forms in which a person corrects the marks. Training reads both as they are.

The workbook has a row for each mark. In Label Studio's tasks the marks are predictions. The reader
leaves those out, so only tasks that a person has submitted become training data.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_uppercase

from pydantic import JsonValue

from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES
from absa_fl.labelling.selection import MarkedText

# The labelling interface of a Label Studio project, which the tasks fit.
INTERFACE = """\
<View>
  <Labels name="label" toName="text">
    <Label value="negative" background="#d1495b"/>
    <Label value="neutral" background="#7d8b99"/>
    <Label value="positive" background="#1b9e77"/>
    <Label value="opinion" background="#e0b000"/>
  </Labels>
  <Text name="text" value="$text"/>
</View>
"""

_WIDTHS = {"text": 80, "aspect": 20, "polarity": 11, "opinion": 22, "start": 7, "id": 12}
_LAST_ROW = 2**20
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")  # A CR would be dropped.
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def write_sheet(file: Path, texts: Sequence[MarkedText]) -> None:
    from openpyxl import Workbook  # It would slow the start of every command.
    from openpyxl.styles import Alignment, Font
    from openpyxl.worksheet.datavalidation import DataValidation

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


def tasks_json(texts: Sequence[MarkedText]) -> str:
    tasks = [
        {
            "data": {"text": text.row.text, "source": text.name},
            "predictions": [{"model_version": "absa-fl", "result": [*_regions(text)]}],
        }
        for text in texts
    ]
    return json.dumps(tasks, indent=1) + "\n"


def _for_a_cell(text: str) -> str:
    """Put a space for what a cell cannot hold, so that the offsets stay right."""
    return _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub(" ", text))


def _rows(marked: MarkedText) -> Iterator[tuple[str | int | None, ...]]:
    """Yield a row for each opinion on an aspect, for each other aspect, or else for the text."""
    text = marked.row.text
    for aspect, span, polarity, opinions in marked.marks:
        for opinion in [text[start:end] for start, end in opinions] or [""]:
            yield text, aspect, polarity, opinion or None, span and span[0], marked.name
    if not marked.marks:
        yield text, None, None, None, None, marked.name


def _regions(marked: MarkedText) -> Iterator[JsonValue]:
    """Yield a region for each aspect and each opinion, and a relation between the two."""

    def region(name: str, span: Span, label: str) -> JsonValue:
        start, end = span
        return {
            "id": name,
            "from_name": "label",
            "to_name": "text",
            "type": "labels",
            "value": {
                "start": start,
                "end": end,
                "text": marked.row.text[start:end],
                "labels": [label],
            },
        }

    opinions = dict.fromkeys(span for mark in marked.marks for span in mark.opinions)
    names = {span: f"opinion{number}" for number, span in enumerate(opinions)}
    yield from (region(name, span, "opinion") for span, name in names.items())
    for number, mark in enumerate(marked.marks):
        if mark.span:
            yield region(aspect := f"aspect{number}", mark.span, mark.polarity)
            for span in mark.opinions:
                ends = {"from_id": aspect, "to_id": names[span]}
                yield {**ends, "type": "relation", "direction": "right"}
