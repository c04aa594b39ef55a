"""Copies are no evidence, while the same few words by many people are."""

import random

import pytest

from absa_fl.data.rows import Row
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from tests.support.tiny import sample_examples

LONG = "The waiter was rude to us all evening."


def file_of(count=200):
    """Rows of a text, a branch and a day. A third of the texts are short, and common."""
    source, texts = random.Random(0), list(dict.fromkeys(one.text for one in sample_examples()))
    texts = [*texts[:count], *source.choices(["Great", "Good food", "Slow service"], k=count // 2)]
    source.shuffle(texts)
    return [(text, source.choice("AB"), f"2026-03-0{source.randint(1, 5)}") for text in texts]


def counted(rows, ids=None):
    reviews = [
        Row(line, text, id=ids(line) if ids else "", columns={"shop": shop, "day": day})
        for line, (text, shop, day) in enumerate(rows)
    ]
    collection = collect_reviews(reviews, ColumnChoices("r.csv", by="shop", date="day"))
    return sorted(rows[row.line] for row in collection.rows)


@pytest.mark.parametrize(
    "ids", [None, str, lambda line: str(line % 300)], ids=["no", "new", "same"]
)
def test_a_file_that_was_pasted_three_times_counts_once(ids):
    rows = file_of()
    assert counted(rows, ids) == counted(rows * 3, ids) == sorted(rows)


def test_so_does_one_that_was_sorted_afterwards_and_one_of_short_texts_alone():
    rows = file_of()
    assert counted(sorted(rows * 3)) == sorted(rows)
    short = [row for row in rows if len(row[0]) < 13]
    assert counted(short * 3) == sorted(short)


def test_two_exports_that_overlap_count_their_common_rows_about_once():
    rows = file_of()
    assert len(counted(rows[:200] + rows[100:])) == pytest.approx(len(rows), abs=3)


@pytest.mark.parametrize("ids", [None, str])
def test_copies_of_one_review_count_once_whatever_their_day_and_spelling(ids):
    rows = file_of()
    copies = [(LONG.upper() if n % 2 else LONG, "A", f"2026-04-{n + 1:02}") for n in range(15)]
    assert counted(rows + copies, ids) == sorted([*rows, copies[0]])


def test_many_people_may_write_the_same_few_words_on_one_day():
    rows = [*file_of(), *[("Great service", "A", "2026-03-01")] * 30]
    assert counted(rows) == sorted(rows)


def test_but_not_in_one_second_or_under_one_id():
    assert len(counted([("Slow service", "A", "2026-03-01 10:15:07")] * 15)) == 1
    assert len(counted([("Slow service", "A", "2026-03-01 00:00:00")] * 15)) == 15
    assert len(counted([("Slow service", "A", "2026-03-01")] * 15, lambda line: str(line % 2))) == 2


def test_the_phrases_that_a_form_offers_are_no_copies():
    source = random.Random(0)
    phrases = [f"The driver was {how} for the whole trip" for how in ("polite", "late", "quiet")]
    rows = [(source.choice(phrases), "A", f"2026-03-0{source.randint(1, 9)}") for _ in range(90)]
    assert counted(rows + [(LONG, "B", "2026-03-01")] * 15) == sorted(
        [*rows, (LONG, "B", "2026-03-01")]
    )
