"""The two forms in which a person corrects the marks. Training reads both as they are.

The workbook has a row for each mark. In Label Studio's tasks the marks are predictions. The reader
leaves those out, so only tasks that a person has submitted become training data.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import ascii_uppercase
from xml.sax.saxutils import quoteattr

from pydantic import JsonValue

from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES
from absa_fl.data.formats.labelling_tools import CATEGORY, OPINION, SENTENCE
from absa_fl.labelling.selection import Mark, MarkedText

# The labelling interface of a Label Studio project, which the tasks fit.
_INTERFACE = f"""\
<View>
  <Labels name="label" toName="text">
    <Label value="negative" background="#d1495b"/>
    <Label value="neutral" background="#7d8b99"/>
    <Label value="positive" background="#1b9e77"/>
    <Label value="{OPINION}" background="#e0b000"/>
    <Label value="{SENTENCE}" background="#8e7cc3"/>
  </Labels>
  <Text name="text" value="$text"/>
  <Choices name="polarity" toName="text" perRegion="true" showInline="true"
           visibleWhen="region-selected" whenTagName="label" whenLabelValue="{OPINION},{SENTENCE}">
    <Choice value="negative"/>
    <Choice value="neutral"/>
    <Choice value="positive"/>
  </Choices>
{{categories}}</View>
"""
_CATEGORIES = f"""\
  <Choices name="{CATEGORY}" toName="text" perRegion="true" choice="multiple">
{{choices}}  </Choices>
"""

_WIDTHS = {
    "text": 80,
    "aspect": 20,
    "polarity": 11,
    "opinion": 22,
    "start": 7,
    "id": 12,
    "category": 22,
}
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


def interface(categories: Sequence[str]) -> str:
    """Return the labelling interface, with a choice among the `categories` if there are any."""
    names = (quoteattr(_NOT_IN_XML.sub(" ", name)) for name in categories)
    choices = "".join(f"    <Choice value={name}/>\n" for name in names)
    return _INTERFACE.format(categories=choices and _CATEGORIES.format(choices=choices))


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
    """Yield a row for each opinion, or else one for the text."""
    text = marked.row.text
    for aspect, span, polarity, words, category, _ in marked.marks:
        opinion = words and text[slice(*words)]
        yield text, aspect or None, polarity, opinion, span and span[0], marked.name, category
    if not marked.marks:
        yield text, None, None, None, None, marked.name, None


def _regions(marked: MarkedText) -> Iterator[JsonValue]:
    """Yield a region for each aspect and for its opinion words, and a relation between the two.

    An implicit opinion is a region on its words, or else on its sentence. An aspect whose opinions
    differ in polarity or category has a region for each of them.
    """

    def region(name: str, span: Span, control: str, value: str) -> JsonValue:
        kind, (start, end) = "labels" if control == "label" else "choices", span
        return {
            "id": name,
            "from_name": control,
            "to_name": "text",
            "type": kind,
            "value": {
                "start": start,
                "end": end,
                "text": marked.row.text[start:end],
                kind: [value],
            },
        }

    linked = dict.fromkeys(mark.words for mark in marked.marks if mark.span and mark.words)
    names = {span: f"opinion{number}" for number, span in enumerate(linked)}
    yield from (region(name, span, "label", OPINION) for span, name in names.items())
    groups: dict[Mark, list[Span | None]] = {}
    for mark in (mark for mark in marked.marks if mark.span or not mark.aspect):
        groups.setdefault(mark._replace(words=None) if mark.span else mark, []).append(mark.words)
    for number, (mark, all_words) in enumerate(groups.items()):
        name, span = f"mark{number}", mark.span or mark.words or mark.sentence
        if mark.span:
            yield region(name, span, "label", mark.polarity)
            for words in filter(None, all_words):
                yield {
                    "from_id": name,
                    "to_id": names[words],
                    "type": "relation",
                    "direction": "right",
                }
        else:
            yield region(name, span, "label", OPINION if mark.words else SENTENCE)
            yield region(name, span, "polarity", mark.polarity)
        if mark.category:
            yield region(name, span, CATEGORY, mark.category)
