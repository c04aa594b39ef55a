"""Results as tables: CSV files and pandas data frames, which have the same columns.

The CSV is safe to open in a spreadsheet, since no text from a user is run as a formula.
"""

import csv
import json
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from absa_fl.core.text import printable
from absa_fl.data.categories import Categories
from absa_fl.data.document import POLARITIES
from absa_fl.data.frames import column_name
from absa_fl.data.reviews import unused_name
from absa_fl.data.rows import number
from absa_fl.inference.results import Explanation, ExtractedText, Prediction, Result
from absa_fl.inference.summary import AspectCounts, ReviewSummary

if TYPE_CHECKING:  # pandas is optional.
    from pandas import DataFrame

# The columns that hold the answers of `predict`, and of `predict --explain`.
PREDICTED = ("aspect", "start", "polarity", *POLARITIES, "note")
EXPLAINED = (*PREDICTED, "topics", "words")

# Every other column of a frame holds strings. The types do not depend on which rows were skipped.
NUMBER_TYPES = {
    **dict.fromkeys(("line", "row"), "int64"),
    **dict.fromkeys(("start", "end", "column_start"), "Int64"),
    **dict.fromkeys(("confidence", *POLARITIES), "float64"),
}
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def extracted_columns(categories: Categories) -> tuple[str, ...]:
    """Return the columns that hold the answers of `extract`.

    Without a list there is no `category`, so an input's column of that name keeps it.
    """
    return (
        *("aspect", "start", "end", "confidence", "polarity", *POLARITIES, "opinions", "sentence"),
        *("category",) * bool(categories),
        "note",
    )


def table_header(answers: Sequence[str], in_columns: bool, names_files: bool) -> list[str]:
    """Return all columns of the results. `in_columns` says that a text is made of several."""
    places = "row", *("file",) * names_files, *("column", "column_start") * in_columns
    return ["line", "id", "text", *answers, *places]


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    write_row = csv_writer(stream, ["aspect", *AspectCounts.model_fields])
    for name, counts in summary.summary.items():
        write_row([name, *(None if value is None else round(value, 4) for _, value in counts)])


def csv_writer(
    stream: TextIO, header: Iterable[str] | None, on_screen: bool = False
) -> Callable[[Iterable[object]], None]:
    """Write any `header`, and return a function that writes a row. No cell becomes a formula."""
    on_screen |= stream.isatty()  # A file or a pipe gets the text as it is.

    def safe(cell: object) -> object:
        if type(cell) is not str:
            return cell
        if _may_be_formula(cell):
            cell = f"'{cell}"
        return printable(cell) if on_screen else cell

    if header is not None:
        csv.writer(stream).writerow(map(safe, header))
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    return lambda cells: writer.writerow(map(safe, cells))


def unguarded(cell: str) -> str:
    """Take off the apostrophe with which `csv_writer` keeps a text from being a formula."""
    return cell[1:] if cell.startswith("'") and _may_be_formula(cell[1:]) else cell


def _may_be_formula(text: str) -> bool:
    return text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))


def kept_cell(value: object) -> object:
    """Return a cell of the input as it is to be written. A signed number is no formula."""
    is_number = isinstance(value, str) and number(value) is not None
    return _Number(value) if is_number else flat_cell(value)


def flat_cell(value: object) -> object:
    """Return a list or a dict as JSON, which fits into one cell, and any other value as it is."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


class _Number(str):
    """A number as its file has written it."""


def results_frame(
    results: Sequence[Result], answers: Sequence[str], inputs: object, read: Collection[str]
) -> "DataFrame":
    """Return the `results` for a program's `inputs` as a data frame.

    A frame or a series lends each result the index of its row, and a frame its columns too. Of
    those, the results' own replace the ones that were `read` under the same name. Any other input
    has the columns of the CSV output, and its row numbers as the index.
    """
    import pandas as pd

    in_columns = any(result.in_columns for result in results)
    header = table_header(answers, in_columns, any(result.review.file for result in results))
    rows = [
        (cells, result.review.columns) for result in results for cells in rows_of(result, header)
    ]
    table = pd.DataFrame([cells for cells, _ in rows], columns=header, dtype=object)
    table = table.astype({name: NUMBER_TYPES.get(name, "string") for name in header})
    places = table["row"].to_numpy()
    if not isinstance(inputs, pd.DataFrame | pd.Series):
        others = pd.DataFrame([columns for _, columns in rows], index=table.index)
        return pd.concat([table, _renamed(others, table)], axis=1).set_axis(places)
    frame = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(index=inputs.index)
    replaced = () if in_columns else read
    kept = [place for place, name in enumerate(frame.columns) if column_name(name) not in replaced]
    others, table = frame.iloc[places, kept], table.drop(columns=["line", "id"])
    # The two sides are joined by position, since an index may repeat its labels.
    joined = pd.concat([_renamed(others, table).reset_index(drop=True), table], axis=1)
    return joined.set_axis(others.index)


def summary_frame(summary: ReviewSummary) -> "DataFrame":
    """Return a row for each aspect, with its name as the index."""
    import pandas as pd

    rows = [dict(counts) for counts in summary.summary.values()]
    index = pd.Index([*summary.summary], name="aspect")
    return pd.DataFrame(rows, index, [*AspectCounts.model_fields]).astype({"score": "float64"})


def rows_of(result: Result, header: Sequence[str]) -> Iterator[list[object]]:
    """Flatten a result's JSON into at least one row. None is no value."""
    fields = result.to_json()
    fields |= {"note": result.skipped or result.note or None, "opinions": None}
    if isinstance(result, Prediction) and "topics" in header:
        explanation = result.explanation or Explanation([], [])
        fields |= {"topics": "; ".join(explanation.topic_lines()), "words": explanation.word_line()}
    found = _found_cells(result, fields["aspects"]) if isinstance(result, ExtractedText) else []
    for own_cells in found or [{}]:
        cells = fields | own_cells
        cells |= cells.get("probabilities") or {}
        yield [cells.get(name) for name in header]


def _found_cells(result: ExtractedText, aspects: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row for each aspect, and one for each opinion that those rows do not show.

    Such an opinion has no aspect, or another polarity or category than its aspect's row. Its own
    `aspect` cell is empty either way, so that a table names each aspect exactly once.
    """
    by_span = {
        aspect.span: cells | {"opinions": result.words(*aspect.opinions) or None}
        for aspect, cells in zip(result.aspects, aspects, strict=True)
    }
    rows = [(span[0], cells) for span, cells in by_span.items()]
    for group in result.grouped_opinions():
        first = group[0]
        of_aspect = by_span.get(first.aspect) if first.aspect else None
        if of_aspect and of_aspect["polarity"] == first.polarity and "category" not in of_aspect:
            of_aspect["category"] = first.category
        else:
            words = result.words(*(opinion.words for opinion in group if opinion.words))
            cells = first.to_json(result.review) | {"aspect": None, "opinions": words or None}
            rows.append((first.start, cells))
    return [cells for _, cells in sorted(rows, key=lambda row: row[0])]


def _renamed(others: "DataFrame", results: "DataFrame") -> "DataFrame":
    """Give a number to each of the input's columns whose name a column of the results has."""
    labels: list[Hashable] = [
        column_name(label) if isinstance(label, tuple) else label for label in others.columns
    ]
    for place, label in enumerate(labels):
        if label in results.columns:
            labels[place] = unused_name(str(label), [*results.columns, *labels])
    return others.set_axis(labels, axis=1)
