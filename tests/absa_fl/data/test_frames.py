"""A data frame gives the rows that the same table gives as a file."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.frames import FrameSource
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.rows import EMPTY_ROW
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, Source
from tests.absa_fl.data.test_shapes import RECORDS, TEXTS, VALUES, objects
from tests.support.files import CASES

LAYOUTS = RECORDS | {name: objects(text=TEXTS, Merkmale=one) for name, one in VALUES.items()}


def rows(source):
    return [replace(row, line=0) for row in source]


def of_frame(frame, needs=LABELLED, **options):
    return rows(FrameSource(frame, read_options(**options), needs))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_records(layout, tmp_path):
    (file := tmp_path / "f.json").write_text(json.dumps(LAYOUTS[layout]))
    for needs in (LABELLED, PAIRS, REVIEWS):
        expected = rows(Source(file, ReadOptions(), needs))
        assert of_frame(pd.DataFrame(LAYOUTS[layout]), needs) == expected != []


@pytest.mark.parametrize(
    "name", ["category", "list-in-cell", "long-review", "range-offset", "wide"]
)
def test_a_csv_file_that_pandas_has_read(name):
    expected = rows(Source(file := CASES / f"{name}.csv", ReadOptions(), LABELLED))
    for frame in (pd.read_csv(file), pd.read_csv(file).convert_dtypes()):
        assert of_frame(frame) == expected != []


@pytest.mark.parametrize("gap", [None, np.nan, np.float32("nan"), pd.NA, pd.NaT])
def test_a_missing_value_is_an_empty_cell(gap):
    cells = [["Soup.", gap, gap, 1], [gap] * 4, [gap, "tea", 7.0, gap], [gap] * 4]
    frame = pd.DataFrame(cells, columns=["text", "aspect", "id", "day"], dtype=object)
    found = list(rows_with_columns(FrameSource(frame, ReadOptions(), PAIRS)))
    assert [(row.row, row.text, row.aspect, row.id, row.unusable()) for row in found] == [
        (0, "Soup.", "", "", "no aspect"),
        (1, "", "", "", EMPTY_ROW),
        (2, "", "tea", "7", "no text"),
        (3, "", "", "", EMPTY_ROW),
    ]
    assert found[2].columns == {"day": None}


def test_arrays_in_cells_are_lists_and_other_values_become_json():
    (loop := []).append(loop)
    frame = pd.DataFrame(
        {
            "text": ["Soup and tea."],
            "aspects": [np.array([{"term": "soup"}, {"term": "tea"}])],
            "day": pd.to_datetime(["2024-05-17"]),
            "stars": np.array([4], np.int8),
            "loop": [loop],
        }
    )
    soup, tea = rows_with_columns(FrameSource(frame, ReadOptions(), PAIRS))
    assert (soup.aspect, tea.aspect) == ("soup", "tea")
    assert tea.columns == {"day": "2024-05-17 00:00:00", "stars": 4, "loop": [None]}


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ([0, 1], {"text": 0, "aspect": 1}),
        (["a", "b"], {"text": 1, "aspect": 2}),
        (pd.MultiIndex.from_tuples([("review", "text"), ("aspect", "")]), None),
    ],
)
def test_columns_by_label_by_number_and_in_levels(labels, columns):
    (row,) = of_frame(pd.DataFrame([["Hot soup.", "soup"]], columns=labels), PAIRS, columns=columns)
    assert (row.text, row.aspect) == ("Hot soup.", "soup")


@pytest.mark.parametrize(
    ("labels", "text", "message"),
    [
        (["text", "text", "aspect"], "Soup", "The data frame has 2 columns that could hold the"),
        (["a", "b", "aspect"], "Soup", "The data frame has no text column"),
    ],
)
def test_a_fault_names_the_frame(labels, text, message):
    with pytest.raises(AbsaError, match=message):
        of_frame(pd.DataFrame([[text, "Tea", "soup"]], columns=labels), PAIRS)
