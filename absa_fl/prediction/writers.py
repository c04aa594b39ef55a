"""Predictions as JSON, JSON Lines or CSV, written as they come."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import Literal, TextIO

from absa_fl.data.reviews import unused_name
from absa_fl.data.rows import number
from absa_fl.prediction.results import (
    AspectCounts,
    Explanation,
    ExtractedText,
    FoundAspect,
    Prediction,
    ReviewSummary,
)
from absa_fl.storage.text import printable
from absa_fl.tasks.polarity import POLARITY

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def write_json(
    predictions: Iterable[Prediction | ExtractedText],
    stream: TextIO,
    summary: Callable[[], ReviewSummary] | None = None,
) -> None:
    """Write a list, or with a `summary`, an object that has the list under `mentions`."""
    stream.write('{"mentions": [' if summary else "[")
    for index, one in enumerate(predictions):
        stream.write(f"{',' * bool(index)}\n  {json.dumps(one.to_json())}")
    stream.write(f"\n],{json.dumps(summary().to_json(), indent=2)[1:]}\n" if summary else "\n]\n")


def write_json_lines(predictions: Iterable[Prediction | ExtractedText], stream: TextIO) -> None:
    stream.writelines(f"{json.dumps(one.to_json())}\n" for one in predictions)


def write_csv(predictions: Iterable[Prediction], stream: TextIO, explain: bool) -> None:
    header = ["line", "id", "text", "aspect", "start", "polarity", *POLARITY.classes, "note"]
    write_row = _row_writer(stream)
    csv.writer(stream).writerow(header + ["topics", "words"] * explain)
    for one in predictions:
        cells: list[object] = [one.line, one.id or None, one.text, one.aspect, one.start]
        if one.decision:
            cells += [
                one.decision.label,
                *(round(p, 4) for p in one.decision.probabilities.values()),
            ]
        else:
            cells += [None] * (1 + len(POLARITY.classes))
        cells.append(one.skipped or one.note or None)
        if explain:
            why = one.explanation or Explanation([], [])
            cells += ["; ".join(why.topic_lines()), why.word_line()]
        write_row(cells)


def write_aspects_csv(results: Iterable[ExtractedText], stream: TextIO, other: list[str]) -> None:
    """Write a row for each aspect, and one for each review without any. The `other` columns of
    the input come last."""
    found = ["aspect", "start", "end", "confidence", "polarity", *POLARITY.classes]
    found += ["opinions", "sentence"]
    header = ["line", "id", "text", *found, "note"]
    for name in other:
        header.append(unused_name(name, header))
    _row_writer(stream, csv.QUOTE_MINIMAL)(header)
    write_row = _row_writer(stream)
    for one in results:
        row, columns = one.review.row, one.review.columns
        last = [one.skipped or one.note or None, *(_kept(columns.get(name)) for name in other)]
        for cells in [_cells(one, aspect) for aspect in one.aspects] or [[None] * len(found)]:
            write_row([row.line, row.id or None, row.text, *cells, *last])


def _cells(text: ExtractedText, aspect: FoundAspect) -> list[object]:
    polarity, probabilities = aspect.decision
    return [
        *(text.words(aspect.span), *aspect.span, round(aspect.confidence, 4), polarity),
        *(round(p, 4) for p in probabilities.values()),
        *(text.words(*aspect.opinions) or None, text.words(aspect.sentence)),
    ]


def _kept(value: object) -> object:
    """Return a cell of the input as it is to be written. A signed number is no formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return _Number(value) if isinstance(value, str) and number(value) is not None else value


class _Number(str):
    """A number as its file has written it."""


def _row_writer(
    stream: TextIO, quoting: Literal[0, 2] = csv.QUOTE_NONNUMERIC
) -> Callable[[Iterable[object]], None]:
    on_screen = stream.isatty()  # A file or a pipe gets the text as it is.
    writer = csv.writer(stream, quoting=quoting)

    def write_row(cells: Iterable[object]) -> None:
        inert = map(_inert, cells)
        writer.writerow(printable(one) if on_screen and type(one) is str else one for one in inert)

    return write_row


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *AspectCounts.model_fields])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_inert(name), *(None if value is None else round(value, 4) for _, value in counts)]
        for name, counts in summary.summary.items()
    )


def _inert(value: object) -> object:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    if type(value) is str and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value
