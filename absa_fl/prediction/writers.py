"""Predictions as JSON, JSON Lines or CSV, written as they come."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import TextIO

from absa_fl.prediction.results import AspectCounts, Explanation, Prediction, ReviewSummary
from absa_fl.storage.text import printable
from absa_fl.tasks.polarity import POLARITY

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def write_json(
    predictions: Iterable[Prediction],
    stream: TextIO,
    summary: Callable[[], ReviewSummary] | None = None,
) -> None:
    """Write a list, or with a `summary`, an object that has the list under `mentions`."""
    stream.write('{"mentions": [' if summary else "[")
    for index, one in enumerate(predictions):
        stream.write(f"{',' * bool(index)}\n  {json.dumps(one.to_json())}")
    stream.write(f"\n],{json.dumps(summary().to_json(), indent=2)[1:]}\n" if summary else "\n]\n")


def write_json_lines(predictions: Iterable[Prediction], stream: TextIO) -> None:
    stream.writelines(f"{json.dumps(one.to_json())}\n" for one in predictions)


def write_csv(predictions: Iterable[Prediction], stream: TextIO, explain: bool) -> None:
    header = ["line", "id", "text", "aspect", "start", "polarity", *POLARITY.classes, "note"]
    on_screen = stream.isatty()  # A file or a pipe gets the text as it is.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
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
        if on_screen:
            cells = [printable(cell) if isinstance(cell, str) else cell for cell in cells]
        writer.writerow(map(_inert, cells))


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *AspectCounts.model_fields])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_inert(name), *(None if value is None else round(value, 4) for _, value in counts)]
        for name, counts in summary.summary.items()
    )


def _inert(value: object) -> object:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value
