"""Results as rows of cells under a header, which CSV files and data frames share."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TextIO

from pydantic import JsonValue

from absa_fl.core.text import printable
from absa_fl.data.rows import Part, number
from absa_fl.inference.results import (
    Explanation,
    ExtractedText,
    FoundAspect,
    Prediction,
    place_in_column,
)
from absa_fl.tasks.polarity import POLARITY

# MERGED absa_fl.prediction.tables:
# (the docstring above is this part's)

_FOUND = (
    "aspect",
    "start",
    "end",
    "confidence",
    "polarity",
    *POLARITY.classes,
    "opinions",
    "sentence",
)
_PLACE = ("column", "column_start")


class TableRow(NamedTuple):
    cells: list[object]  # One for each name of the header. An empty one is None.
    columns: Mapping[str, JsonValue]  # The other cells of the input's row.


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[TableRow]


def prediction_table(predictions: Iterable[Prediction], in_columns: bool, explain: bool) -> Table:
    """Return a row for each prediction. `in_columns` says that a text is made of several."""
    header = ["line", "id", "text", "aspect", "start", "polarity", *POLARITY.classes, "note"]
    header += [*["topics", "words"] * explain, "row", *_PLACE * in_columns]
    return Table(header, (_prediction_row(one, explain, in_columns) for one in predictions))


def aspect_table(results: Iterable[ExtractedText], in_columns: bool) -> Table:
    """Return a row for each aspect that was found, and one for each review without any."""
    rows = (row for one in results for row in _aspect_rows(one, in_columns))
    return Table(["line", "id", "text", *_FOUND, "note", "row", *_PLACE * in_columns], rows)


def _prediction_row(one: Prediction, explain: bool, in_columns: bool) -> TableRow:
    cells: list[object] = [one.line, one.id or None, one.text, one.aspect, one.start]
    if one.decision:
        cells += [one.decision.label, *one.decision.probabilities.values()]
    else:
        cells += [None] * (1 + len(POLARITY.classes))
    cells.append(one.skipped or one.note or None)
    if explain:
        why = one.explanation or Explanation([], [])
        cells += ["; ".join(why.topic_lines()), why.word_line()]
    return TableRow([*cells, one.row, *_place(one.part, one.start or 0) * in_columns], one.columns)


def _aspect_rows(one: ExtractedText, in_columns: bool) -> Iterator[TableRow]:
    row = one.review.row
    aspects: Sequence[FoundAspect | None] = one.aspects
    for aspect in aspects or [None]:
        found = _found(one, aspect) if aspect else [None] * len(_FOUND)
        start = aspect.span[0] if aspect else -1
        cells = [row.line, row.id or None, row.text, *found, one.skipped or None, row.row]
        yield TableRow(cells + _place(row.part_at(start), start) * in_columns, one.review.columns)


def _place(part: Part | None, start: int) -> list[object]:
    return [*map(place_in_column(part, start).get, _PLACE)]


def _found(text: ExtractedText, aspect: FoundAspect) -> list[object]:
    polarity, probabilities = aspect.decision
    return [
        *(text.words(aspect.span), *aspect.span, aspect.confidence, polarity),
        *probabilities.values(),
        *(text.words(*aspect.opinions) or None, text.review.row.text[slice(*aspect.sentence)]),
    ]


# MERGED absa_fl.prediction.csv_rows:
# CSV rows that are safe to open in a spreadsheet: no text from a user is run as a formula.

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def row_writer(
    stream: TextIO, quoting: Literal[0, 2] = csv.QUOTE_NONNUMERIC
) -> Callable[[Iterable[object]], None]:
    """Return a function that writes one row to `stream`, with each of its cells made `inert`."""
    on_screen = stream.isatty()  # A file or a pipe gets the text as it is.
    writer = csv.writer(stream, quoting=quoting)

    def write_row(cells: Iterable[object]) -> None:
        safe = map(inert, cells)
        writer.writerow(printable(one) if on_screen and type(one) is str else one for one in safe)

    return write_row


def inert(value: object) -> object:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    if type(value) is str and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def kept_cell(value: object) -> object:
    """Return a cell of the input as it is to be written. A signed number is no formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return _Number(value) if isinstance(value, str) and number(value) is not None else value


class _Number(str):
    """A number as its file has written it."""
