"""Predictions as JSON, JSON Lines or CSV, written as they come."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import TextIO

from absa_fl.data.reviews import unused_name
from absa_fl.prediction.csv_rows import inert, kept_cell, row_writer
from absa_fl.prediction.results import (
    AspectCounts,
    Explanation,
    ExtractedText,
    FoundAspect,
    Prediction,
    ReviewSummary,
)
from absa_fl.tasks.polarity import POLARITY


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
    write_row = row_writer(stream)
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
    row_writer(stream, csv.QUOTE_MINIMAL)(header)
    write_row = row_writer(stream)
    for one in results:
        row, columns = one.review.row, one.review.columns
        last = [one.skipped or one.note or None, *(kept_cell(columns.get(name)) for name in other)]
        for cells in [_cells(one, aspect) for aspect in one.aspects] or [[None] * len(found)]:
            write_row([row.line, row.id or None, row.text, *cells, *last])


def _cells(text: ExtractedText, aspect: FoundAspect) -> list[object]:
    polarity, probabilities = aspect.decision
    return [
        *(text.words(aspect.span), *aspect.span, round(aspect.confidence, 4), polarity),
        *(round(p, 4) for p in probabilities.values()),
        *(text.words(*aspect.opinions) or None, text.words(aspect.sentence)),
    ]


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *AspectCounts.model_fields])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [inert(name), *(None if value is None else round(value, 4) for _, value in counts)]
        for name, counts in summary.summary.items()
    )
