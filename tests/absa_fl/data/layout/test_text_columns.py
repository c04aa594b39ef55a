"""Which columns are read as the review, in the shapes of well-known exports."""

import json

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import polarity_asked_for
from absa_fl.data.options import read_options
from absa_fl.data.source import REVIEWS, Source
from tests.support.files import as_csv, as_workbook, mentions, read, suggested

BODIES = [
    "The lid rattles and the cord is far too short for our kitchen.",
    "It boils quickly and looks good on the counter, we think.",
    "Stopped working after a month, and nobody answers the phone.",
    "Quiet enough for the early morning, and easy to fill.",
]
TITLES = ["Not for us", "Very pleased", "Avoid this one", "Does the job"]
REPLIES = [f"Thank you for writing to us about order {n}, we will be in touch." for n in range(4)]
PRODUCT = ["Acme Steel Kettle with Long Cord"] * 4


def source_of(tmp_path, table, name="reviews.csv", **options):
    rows = [[*table], *zip(*table.values(), strict=True)]
    (tmp_path / name).write_bytes(as_workbook(a=rows) if "xlsx" in name else as_csv(rows).encode())
    source = Source(tmp_path / name, read_options(**options), REVIEWS)
    return source, [row.text for row in source]


@pytest.mark.parametrize(
    ("table", "read_as_review", "unread"),
    [
        ({"content": BODIES, "replyContent": REPLIES}, "content", "replyContent"),
        ({"reviewText": BODIES, "summary": TITLES}, "reviewText summary", ""),
        ({"product_title": PRODUCT, "review_body": BODIES}, "review_body", "product_title"),
        ({"remarks": ["checked", "", "", "ok"], "body": BODIES}, "body", "remarks"),
        ({"title": ["Poor", "Great", "Avoid", "Fine"], "body": BODIES}, "title body", ""),
        ({"title": PRODUCT, "text": BODIES}, "text", "title"),
        ({"review": TITLES, "description": BODIES}, "review description", ""),
        ({"review": ["5.0 out of 5 stars"] * 4, "body": BODIES}, "body", ""),
        ({"review": ["positive", "negative"] * 2, "Kommentar": BODIES}, "Kommentar", ""),
        ({"text": BODIES, "content": [b.lower() for b in BODIES]}, "text", "content"),
        ({"review": BODIES, "clean_text": BODIES}, "review", "clean_text"),
        ({"Title": TITLES, "Comment": [""] * 4}, "Title Comment", ""),
        (
            {"Why?": BODIES, "Your address?": ["1 Elm Road, York", "2 Oak Way, Hull"] * 2},
            "Why?",
            "Your address?",
        ),
    ],
)
def test_the_review_is_found_by_names_and_content(table, read_as_review, unread, tmp_path):
    source, texts = source_of(tmp_path, {"id": range(1, 5), "stars": [2, 5, 1, 4]} | table)
    columns = source.text_columns
    assert (" ".join(columns.read), " ".join(columns.unread)) == (read_as_review, unread)
    assert texts[0] == "\n\n".join(filter(None, (table[name][0] for name in columns.read)))


def test_several_unknown_columns_of_prose_need_a_choice(tmp_path):
    table = {"feedback": [0, 1, 0, 1], "Q4": BODIES, "Q5": REPLIES}
    with pytest.raises(AbsaError, match="several columns of text") as refusal:
        source_of(tmp_path, table)
    source, _ = source_of(tmp_path, table, **suggested(refusal.value.__notes__[0]))
    assert source.text_columns.read == ("Q4", "Q5")
    with pytest.raises(AbsaError, match="has no column Q6"):
        source_of(tmp_path, table, columns="text=Q4|Q6")


def test_a_title_that_repeats_the_texts_start_is_read_once(tmp_path):
    titles = ["The lid rattles and the…", BODIES[1], *TITLES[2:]]
    _, texts = source_of(tmp_path, {"title": titles, "text": BODIES})
    assert texts[:3] == [*BODIES[:2], f"{TITLES[2]}\n\n{BODIES[2]}"]


def test_a_text_in_an_inner_object_is_found(tmp_path):
    items = [
        {"id": n, "text": {"text": body, "languageCode": "en"}} for n, body in enumerate(BODIES)
    ]
    (file := tmp_path / "places.json").write_text(json.dumps(items))
    assert [row.text for row in Source(file, read_options(), REVIEWS)] == BODIES


@pytest.mark.parametrize("name", ["term", "target", "feature"])
def test_equal_neighbours_are_separate_reviews(name, tmp_path):
    table = {name: ["staff", "staff", "Spring"], "label": [1, 1, 1], "review": ["Great staff."] * 3}
    assert len(source_of(tmp_path, table)[1]) == 3


@pytest.mark.parametrize("name", ["survey.csv", "survey.xlsx"])
def test_a_surveys_row_of_questions_is_no_review_and_gives_its_polarity(name, tmp_path):
    table = {
        "StartDate": ["Start Date", *["2026-03-04 10:00"] * 4],
        "Q2": ["What could we improve?", *BODIES],
    }
    source, texts = source_of(tmp_path, table, name)
    assert (texts, source.text_columns.polarities) == (BODIES, {"Q2": "negative"})


def test_a_first_review_without_stars_is_no_header(tmp_path):
    assert source_of(tmp_path, {"stars": ["none given", 4, 5, 1], "text": BODIES})[1] == BODIES


@pytest.mark.parametrize(
    ("heading", "polarity"),
    [
        ("Negative_Review", "negative"),
        ("What didn't you like?", "negative"),
        ("What did you like least?", "negative"),
        ("What did you dislike?", "negative"),
        ("reviewPros", "positive"),
        ("What did you like?", "positive"),
        ("Pros and cons", ""),
        ("What did you like or dislike?", ""),
        ("How did you like your stay?", ""),
        ("Anything you would like to add?", ""),
    ],
)
def test_what_a_heading_asks_for(heading, polarity):
    assert polarity_asked_for(heading) == polarity


def test_a_labelled_file_passes_over_a_review_column_of_numbers(tmp_path):
    content = "review,comment,aspect,label\n17,Hot soup,soup,positive\n"
    assert mentions(read(tmp_path / "f.csv", content)) == [("soup", 4, "positive")]
    with pytest.raises(AbsaError, match="only raw reviews can be several columns"):
        read(tmp_path / "f.csv", columns="text=review|comment")
