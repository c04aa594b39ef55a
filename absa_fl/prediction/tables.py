"""Results as rows of cells under a header, which CSV files and data frames share."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pydantic import JsonValue

from absa_fl.prediction.results import Explanation, ExtractedText, FoundAspect, Prediction
from absa_fl.tasks.polarity import POLARITY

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


class TableRow(NamedTuple):
    cells: list[object]  # One for each name of the header. An empty one is None.
    columns: Mapping[str, JsonValue]  # The other cells of the input's row.


class Table(NamedTuple):
    header: list[str]
    rows: Iterator[TableRow]


def prediction_table(predictions: Iterable[Prediction], explain: bool) -> Table:
    """Return a row for each prediction."""
    header = ["line", "id", "text", "aspect", "start", "polarity", *POLARITY.classes, "note"]
    header += [*["topics", "words"] * explain, "row"]
    return Table(header, (_prediction_row(one, explain) for one in predictions))


def aspect_table(results: Iterable[ExtractedText]) -> Table:
    """Return a row for each aspect that was found, and one for each review without any."""
    rows = (row for one in results for row in _aspect_rows(one))
    return Table(["line", "id", "text", *_FOUND, "note", "row"], rows)


def _prediction_row(one: Prediction, explain: bool) -> TableRow:
    cells: list[object] = [one.line, one.id or None, one.text, one.aspect, one.start]
    if one.decision:
        cells += [one.decision.label, *one.decision.probabilities.values()]
    else:
        cells += [None] * (1 + len(POLARITY.classes))
    cells.append(one.skipped or one.note or None)
    if explain:
        why = one.explanation or Explanation([], [])
        cells += ["; ".join(why.topic_lines()), why.word_line()]
    return TableRow([*cells, one.row], one.columns)


def _aspect_rows(one: ExtractedText) -> Iterator[TableRow]:
    row, note = one.review.row, one.skipped or one.note or None
    for found in [_found(one, aspect) for aspect in one.aspects] or [[None] * len(_FOUND)]:
        cells = [row.line, row.id or None, row.text, *found, note, row.row]
        yield TableRow(cells, one.review.columns)


def _found(text: ExtractedText, aspect: FoundAspect) -> list[object]:
    polarity, probabilities = aspect.decision
    return [
        *(text.words(aspect.span), *aspect.span, aspect.confidence, polarity),
        *probabilities.values(),
        *(text.words(*aspect.opinions) or None, text.words(aspect.sentence)),
    ]
