"""A row's number is the index that pandas gives it, and its other cells go with it."""

import json

import pandas as pd
import pytest

from absa_fl.data.options import ReadOptions
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.source import PAIRS, REVIEWS, Source
from tests.support.files import as_workbook

TABLE = 'text,aspect,shop\n\n"Hot soup.\nGood.",soup,a\n,,\nTea.,tea,b\n  \n\n,tea,c\nOK.,fan,d\n'
SHEET = [["text", "aspect", "shop"], ["Soup.", "soup", "a"], [], ["Tea.", "tea", "b"]]
OBJECTS = [
    {"text": "Soup and tea.", "aspects": [{"term": "soup"}, {"term": "tea"}], "shop": "a"},
    {"text": "Nothing.", "aspects": [], "shop": "b"},
    {"text": "Cake.", "aspects": [{"term": "cake"}], "shop": "c"},
]


def rows_of(file, content, needs=PAIRS):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return list(rows_with_columns(Source(file, ReadOptions(), needs)))


@pytest.mark.parametrize("needs", [PAIRS, REVIEWS], ids=["pairs", "reviews"])
@pytest.mark.parametrize(
    ("content", "read"),
    [
        (TABLE, pd.read_csv),
        (TABLE.replace(",", "\t").replace("\n", "\r\n"), pd.read_table),
        (f"Our reviews\n\n{TABLE}", lambda file: pd.read_csv(file, skiprows=2)),
        (as_workbook(data=SHEET), pd.read_excel),
        (json.dumps(OBJECTS), pd.read_json),
        ("\n\n".join(map(json.dumps, OBJECTS)), lambda file: pd.read_json(file, lines=True)),
    ],
    ids=["CSV", "TSV", "titled", "workbook", "JSON", "JSON Lines"],
)
def test_a_row_joins_what_pandas_reads(content, read, needs, tmp_path):
    rows = [row for row in rows_of(tmp_path / "f", content, needs) if row.columns]
    shops = [row.columns["shop"] for row in rows]
    assert len(set(shops)) > 1
    assert shops == read(tmp_path / "f").loc[[row.row for row in rows], "shop"].tolist()


def test_rows_are_counted_beyond_those_that_settle_the_layout(tmp_path):
    content = "text,food,service\n" + "".join(f"Meal {n}.,positive,negative\n" for n in range(1500))
    rows = rows_of(tmp_path / "wide.csv", content)
    assert [row.text for row in rows] == [f"Meal {row.row}." for row in rows]
    assert rows[-1].row == 1499


@pytest.mark.parametrize(
    ("content", "numbers"),
    [
        ("Hot $T$\nsoup\n1\n\nCold $T$\ntea\n-1\n", [0, 1]),
        ("[B-ASP]Soup[E-ASP] and [B-ASP]tea[E-ASP]\n\n[B-ASP]Cake[E-ASP]\n", [0, 0, 1]),
    ],
)
def test_formats_without_a_table_count_their_texts(content, numbers, tmp_path):
    assert [row.row for row in rows_of(tmp_path / "f", content)] == numbers


def test_only_what_a_result_repeats_is_left_out(tmp_path):
    content = "id,Review,Term,from,polarity\n7,Hot soup.,soup,Leeds,positive\n"
    (pair,), (review,) = (rows_of(tmp_path / "f", content, one) for one in (PAIRS, REVIEWS))
    assert pair.columns == {"from": "Leeds", "polarity": "positive"}
    assert review.columns == {"Term": "soup", **pair.columns}
