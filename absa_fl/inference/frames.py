"""Results as pandas data frames. Importing this module imports pandas."""

from collections.abc import Collection, Hashable

import pandas as pd

from absa_fl.data.frames import column_name
from absa_fl.data.reviews import unused_name
from absa_fl.inference.results import AspectCounts, ReviewSummary
from absa_fl.inference.tables import Table
from absa_fl.tasks.polarity import POLARITY

# Every other column holds strings. The types do not depend on which rows were skipped.
_NUMBERS = {
    "line": "int64",
    "row": "int64",
    "start": "Int64",
    "end": "Int64",
    "column_start": "Int64",
}
_NUMBERS |= dict.fromkeys(("confidence", *POLARITY.classes), "float64")


def results_frame(table: Table, given: object, read: Collection[str]) -> pd.DataFrame:
    """Return the `table` of results for what a program has `given`.

    A frame or a series lends each result the index of its row, and a frame its columns too. Of
    those, the results' own replace the ones that were `read` under the same name. Any other input
    has the columns of the CSV output, and its row numbers as the index.
    """
    rows = list(table.rows)
    results = pd.DataFrame([row.cells for row in rows], columns=table.header, dtype=object)
    results = results.astype({name: _NUMBERS.get(name, "string") for name in table.header})
    places = results["row"].to_numpy()
    if not isinstance(given, pd.DataFrame | pd.Series):
        others = pd.DataFrame([row.columns for row in rows], index=results.index)
        return pd.concat([results, _renamed(others, results)], axis=1).set_axis(places)
    frame = given if isinstance(given, pd.DataFrame) else pd.DataFrame(index=given.index)
    kept = [place for place, label in enumerate(frame.columns) if column_name(label) not in read]
    others, results = frame.iloc[places, kept], results.drop(columns=["line", "id"])
    # The two sides are joined by position, since an index may repeat its labels.
    joined = pd.concat([_renamed(others, results).reset_index(drop=True), results], axis=1)
    return joined.set_axis(others.index)


def summary_frame(summary: ReviewSummary) -> pd.DataFrame:
    """Return a row for each aspect, with its name as the index."""
    counts = [dict(one) for one in summary.summary.values()]
    index = pd.Index([*summary.summary], name="aspect")
    return pd.DataFrame(counts, index, [*AspectCounts.model_fields]).astype({"score": "float64"})


def _renamed(others: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Give a number to each of the input's columns whose name a column of the results has."""
    labels: list[Hashable] = [
        column_name(label) if isinstance(label, tuple) else label for label in others.columns
    ]
    for place, label in enumerate(labels):
        if label in results.columns:
            labels[place] = unused_name(str(label), [*results.columns, *labels])
    return others.set_axis(labels, axis=1)
