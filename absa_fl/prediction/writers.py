"""Predictions as JSON, JSON Lines or CSV, written as they come."""

import csv
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TextIO

from absa_fl.data.reviews import unused_name
from absa_fl.prediction.csv_rows import inert, kept_cell, row_writer
from absa_fl.prediction.results import AspectCounts, ExtractedText, Prediction, ReviewSummary
from absa_fl.prediction.tables import Table

_LONGEST_REPEATED = 4000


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


def write_csv(table: Table, stream: TextIO, other: Sequence[str]) -> None:
    """Write the results, and after them the `other` columns of the input.

    A long cell stands only in the first row of its review, which can have a thousand.
    """
    header = [*table.header]
    for name in other:
        header.append(unused_name(name, header))
    row_writer(stream, csv.QUOTE_MINIMAL)(header)
    write_row = row_writer(stream)
    row_number, previous = table.header.index("row"), list[object]()
    for cells, columns in table.rows:
        rounded = (round(one, 4) if isinstance(one, float) else one for one in cells)
        row = [*rounded, *(kept_cell(columns.get(name)) for name in other)]
        is_further = previous and previous[row_number] == row[row_number]
        write_row(map(_unless_long, row, previous) if is_further else row)
        previous = row


def _unless_long(cell: object, above: object) -> object:
    return (
        None if isinstance(cell, str) and len(cell) > _LONGEST_REPEATED and cell == above else cell
    )


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *AspectCounts.model_fields])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [inert(name), *(None if value is None else round(value, 4) for _, value in counts)]
        for name, counts in summary.summary.items()
    )
