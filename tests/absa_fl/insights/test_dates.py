"""Dates as spreadsheets write them, their periods, and the groups beside them."""

from datetime import date, timedelta

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.rows import Row
from absa_fl.insights.collection import ColumnChoices, collect_reviews


def dated(*cells, order=None):
    reviews = (Row(line, "Fine.", columns={"Date": one}) for line, one in enumerate(cells, start=2))
    return collect_reviews(reviews, ColumnChoices("r.csv", date="date", date_order=order))


def grouped(*cells):
    reviews = (Row(line, "Fine.", columns={"Shop": one}) for line, one in enumerate(cells, start=2))
    return collect_reviews(reviews, ColumnChoices("r.csv", by="shop"))


@pytest.mark.parametrize(
    "written",
    [
        *("2026-03-25", "2026/3/25", "2026.03.25", "2026-03-25 00:00:00", " 2026-03-25T23:59:01Z"),
        *("2026-03-25T23:30:00.123-08:00", "25/03/2026", "3/25/2026 4:05 PM", "25.03.2026 16.05"),
        *("25-Mar-26", "25 March 2026", "March 25th, 2026", "Mar. 25, 2026 at 4pm", "25MAR2026"),
        *("Wednesday, March 25, 2026", "Wed, 25 Mar 2026 10:00:00 +0100", "25th of March 2026"),
        *("Wed Mar 25 10:00:00 +0000 2026", "3/25/26", "2026年3月25日", "2026-Mar-25", "20260325"),
        *("46106", "46106,75", 46106.75, 1774432800, "1774432800000", "２０２６/３/２５"),
        *(
            "25 mars 2026",
            "25. März 2026",
            "25 de marzo de 2026",
            "25 marca 2026 r.",
            "25 mrt. 2026",
        ),
        *("Reviewed in the United States on March 25, 2026", "Commenté en France le 25 mars 2026"),
    ],
)
def test_one_day_in_many_spellings(written):
    assert dated(written).dates == [date(2026, 3, 25)]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["2026-03", "04/2026", "May 2026", "Jun-26", "202607"], "Mar Apr May Jun Jul"),
        (["Q1 2026", "2026-Q3", "2026-12-31"], "Q1 Q3 Q4"),
    ],
)
def test_a_period_is_no_finer_than_its_dates(cells, names):
    assert dated(*cells).periods.names == [f"{name} 2026" for name in names.split()]


def test_an_open_order_is_a_question_and_the_answer_decides():
    cells = "01/01/2026", "02/03/2026"
    with pytest.raises(AbsaError, match=r"line 3.*dmy for 2 March 2026.*mdy for 3 February 2026"):
        dated(*cells)
    assert dated(*cells, order="dmy").dates[1] == date(2026, 3, 2)
    assert dated(*cells, order="mdy").dates[1] == date(2026, 2, 3)


def test_one_clear_date_settles_the_column():
    assert dated("02/03/2026", "13/03/2026").dates[0] == date(2026, 3, 2)
    assert dated("02/03/2026", "03/13/2026").dates[0] == date(2026, 2, 3)
    assert dated("02/03/26", "13/03/26").dates[0] == date(2026, 3, 2)
    with pytest.raises(AbsaError, match="ymd for 2 March 2026"):
        dated("26-03-02", "26-03-13")


def test_dates_that_contradict_each_other_or_the_flag():
    with pytest.raises(
        AbsaError, match="'03/14/2026' in line 3 is not day first, and '13/03/2026'"
    ):
        dated("13/03/2026", "03/14/2026")
    with pytest.raises(AbsaError, match="'13/03/2026' in line 2 does not fit --date-order mdy"):
        dated("13/03/2026", order="mdy")


@pytest.mark.parametrize(
    "written", ["15-Mar", "March 15", "3 Moo 2026", "2 days ago", "4", "2026-02-30"]
)
def test_a_column_of_what_is_no_date_is_refused(written):
    with pytest.raises(AbsaError, match=f"'{written}' in line 3 is no date"):
        dated("2026-03-25", written, written)


def test_reviews_without_a_date_count_but_are_in_no_period():
    collection = dated("2026-03-25", "", "unknown", "0000-00-00", "1970-01-01", None, "2026-13-45")
    assert collection.period_of.tolist() == [0] + [1] * 6
    assert len(collection.periods) == 1
    assert "lines 3, 4, 5" in collection.warnings[0]


@pytest.mark.parametrize(
    ("days", "each", "unit", "periods"),
    [(10, 1, "day", 10), (70, 2, "week", 10), (364, 9, "month", 12), (1456, 1, "quarter", 16)],
)
def test_the_unit_suits_the_span(days, each, unit, periods):
    monday = date(2024, 1, 1)
    found = dated(*[str(monday + timedelta(n)) for n in range(days)] * each).periods
    assert (found.unit, len(found)) == (unit, periods)


@pytest.mark.parametrize("vague", [["2026"], ["Q1 2026"] * 3, ["2026"] * 200])
def test_a_few_vague_dates_do_not_make_the_periods_longer(vague):
    days = [str(date(2026, 1, 1) + timedelta(n % 330)) for n in range(899)]
    collection = dated(*days, *vague)
    assert (collection.periods.unit, len(collection.periods)) == ("month", 11)
    assert collection.period_of[899:].tolist() == [11] * len(vague)
    assert "that names their month are in no trend" in collection.warnings[0]


def test_groups_are_one_whatever_their_case_and_spaces():
    collection = grouped("Store 10", "store 9", " Store  9", "Store 9", "", 7.0, "NULL")
    assert collection.groups == ["7", "Store 9", "Store 10", "(empty)"]
    assert collection.group_of.tolist() == [2, 1, 1, 1, 3, 0, 3]


def test_groups_are_one_whatever_their_accents_and_last_stop():
    assert grouped("Café", "Cafe\u0301", "Ｃａｆé", "Café.", "Café+").groups == ["Café", "Café+"]


def test_columns_that_cannot_group():
    with pytest.raises(AbsaError, match="501 different values"):
        grouped(*range(501))
    with pytest.raises(AbsaError, match="line 3 holds several values"):
        grouped("Leeds", ["Leeds", "York"])
    with pytest.raises(AbsaError, match=r"no column 'branch' for --by.*'Shop'"):
        collect_reviews(
            [Row(2, "Fine.", columns={"Shop": "Leeds"})], ColumnChoices("r.csv", by="branch")
        )
