"""Raw reviews as sites, survey tools and spreadsheets export them. See tests/cases/README.md."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd
import pytest

import absa_fl
from tests.support import reviews
from tests.support.files import CASES, as_csv, as_workbook, mentions, read
from tests.support.runs import command, json_of, simulate

SCREENS = ["screen +", "battery -", "keyboard +", "speakers -"]
READINGS = {
    "term-column.csv": [["staff +"]] * 15 + [["food -"]] * 15,
    "review-is-stars.csv": [["food +"], ["waiter -"]],
    "title-body.csv": [["battery -"], ["screen +"]],
    "positive-negative.csv": [["shower -", "carpet -", "staff +"], ["coffee -"], ["breakfast +"]],
    "qualtrics.csv": [["bread +"], ["queue -"]],
    "surveymonkey.csv": [["bread +"], ["staff +"]],
    "short-lists.csv": [
        SCREENS,
        ["pizza +", "service -", "wine +", "soup -"],
        ["staff +", "bathroom -", "bed +", "breakfast -"],
        SCREENS,
    ],
    "markup.csv": [["keyboard +"], ["battery life -"], ["sauce -"]],
    "emoji.csv": [["service -"], ["app -"], ["food +"], ["food -"]],
    "latin-languages.csv": [[], [], ["pizza -"]],
    "google-translated.json": [["pizza -", "atmosphere -"]],
    "reviews.jsonl.gz": [["battery -"], ["screen +"]],
    "csv-named.xls": [["battery -"], ["screen +"]],
}


@pytest.fixture(scope="module")
def run(lexicon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    encoder, file = reviews.save_encoder(folder / "encoder"), folder / "site.csv"
    settings = {"encoder": str(encoder), "data": [reviews.write_training_file(file)], "epochs": 2}
    return simulate(
        lexicon | settings, memory="off", dev_share=0, batch_size=48, out=folder / "run"
    )


@pytest.fixture(scope="module")
def model(run):
    return absa_fl.load(run)


def found(results):
    signs = {"positive": "+", "negative": "-", "neutral": "0"}
    return [[f"{a['aspect']} {signs[a['polarity']]}" for a in one["aspects"]] for one in results]


def said(done):
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("name", READINGS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_case_gives_its_reading(name, model):
    assert found(model.extract(CASES / name)) == READINGS[name]


@pytest.mark.parametrize(
    ("name", "flags", "count", "columns"),
    [
        ("numeric-feedback.tsv", [], 3, "column 'verified_reviews'."),
        ("review-is-stars.csv", [], 2, "column 'comment'."),
        ("review-is-title.csv", [], 2, "columns 'Review', 'Summary'."),
        ("pros-cons.csv", [], 3, "columns 'headline', 'pros', 'cons'."),
        ("qualtrics.csv", ["--columns", "text=Q2"], 2, "column 'Q2'."),
        ("qualtrics.csv", ["--columns", "text=How was the service?"], 2, "column 'Q2'."),
        ("surveymonkey.csv", ["--columns", "text=What did you like?"], 2, "you like?'."),
        ("pros-cons.csv", ["--columns", "text=cons|2"], 3, "Not read, though it has text: 'pros'"),
    ],
)
def test_it_says_which_columns_it_has_read(name, flags, count, columns, run):
    done = command("extract", run, CASES / name, *flags, "--json")
    assert len(json.loads(done.stdout)) == count
    assert columns in said(done)


def test_a_first_line_with_a_columns_name_is_a_review(model):
    file = CASES / "first-line-as-header.txt"
    assert [one["text"] for one in model.extract(file)] == file.read_text().splitlines()


def test_results_say_in_which_column_a_span_stands(run):
    *_, last = json_of("extract", run, CASES / "pros-cons.csv")
    parking = last["aspects"][-1]
    assert (parking["aspect"], parking["polarity"], parking["column"]) == (
        "parking",
        "negative",
        "cons",
    )
    assert last["text"][parking["start"] : parking["end"]] == "parking"
    assert last["columns"]["cons"][parking["column_start"] :] == "parking"
    assert max(parking["probabilities"], key=parking["probabilities"].get) == "negative"
    rows = csv.DictReader(
        io.StringIO(command("extract", run, CASES / "title-body.csv", "--csv").stdout)
    )
    assert [(row["aspect"], row["column"]) for row in rows] == [
        ("battery", "title"),
        ("screen", "title"),
    ]


def test_every_interface_reads_several_columns_alike(run, model):
    file = CASES / "positive-negative.csv"
    frame, expected = pd.read_csv(file), READINGS[file.name]
    assert found(model.extract(frame)) == found(model.extract(frame.to_dict("records"))) == expected
    as_frame = model.extract(frame, as_frame=True)
    assert as_frame.loc[1, ["aspect", "column"]].tolist() == ["coffee", "Negative_Review"]
    (coffee,) = model.summarize(file, "coffee")["mentions"]
    assert (coffee["polarity"], coffee["column"]) == ("negative", "Negative_Review")
    insights = json_of("insights", run, file, "--aspects", "coffee,staff")
    assert {one["name"]: one["score"] for one in insights["themes"]} == {"coffee": -1, "staff": 1}
    assert insights["text_columns"] == ["Negative_Review", "Positive_Review"]


def test_a_heading_gives_way_to_clear_words_and_counts_inside_a_text(model):
    rows = [{"pros": "Good bed", "cons": "Nothing, great breakfast"}]
    assert found(model.extract(rows)) == [["bed +", "breakfast +"]]
    text = "Cons:\n- The parking\n- The coffee\n\nThe pool"
    assert found(model.extract(text)) == [["parking -", "coffee -", "pool +"]]


def test_offsets_count_in_the_text_as_given(model):
    _, bold, entity = model.extract(CASES / "markup.csv")
    (life,), (sauce,) = bold["aspects"], entity["aspects"]
    assert bold["text"][life["start"] : life["end"]] == "battery</b> life"
    (opinion,) = sauce["opinions"]
    assert opinion["text"] == "isn't good"
    assert entity["text"][opinion["start"] : opinion["end"]] == "isn&#39;t good"


def test_a_named_aspect_is_not_looked_for_in_markup_or_in_an_original(model):
    summary = model.summarize(CASES / "markup.csv", "size,battery life")["summary"]
    assert (summary["size"]["mentions"], summary["battery life"]["negative"]) == (0, 1)
    assert len(model.summarize(CASES / "google-translated.json", "pizza")["mentions"]) == 1
    assert model.predict("Terrible service😡", "service")[0]["polarity"] == "negative"


def test_another_language_is_skipped_in_every_interface(run, model, tmp_path):
    file = CASES / "latin-languages.csv"
    reasons = [f"in {name}, which the model cannot read" for name in ("Spanish", "French")]
    assert [one.get("skipped") for one in json_of("extract", run, file)] == [*reasons, None]
    with pytest.warns(UserWarning, match="Input 2 is in Spanish"):
        assert [
            one.get("skipped") for one in model.predict(file.read_text().splitlines(), "pizza")
        ][1:] == [*reasons, None]
    counts = dict.fromkeys(reasons, 1)
    assert json_of("predict", run, file, "--aspects", "pizza")["skipped"] == counts
    assert json_of("insights", run, file)["skipped"] == counts
    labelled = [{"text": t, "aspect": "pizza", "label": "neg"} for t in pd.read_csv(file)["text"]]
    scores = model.evaluate(labelled)
    assert (scores["examples"], scores["skipped"]) == (1, counts)
    assert json_of("data", "suggest", run, file, "--out", tmp_path)["lines"] == [4]
    assert json.loads((run / "model/model.json").read_text())["languages"] == ["en"]


def test_a_hidden_column_is_left_out(run):
    sheet = openpyxl.load_workbook(CASES / "hidden-column.xlsx").active
    (secret,) = [
        sheet[f"{name}2"].value for name, one in sheet.column_dimensions.items() if one.hidden
    ]
    flags = "extract", run, CASES / "hidden-column.xlsx"
    assert str(secret) not in said(command(*flags, "--json")) + said(command(*flags, "--csv"))
    assert str(secret) in said(command(*flags, "--json", "--hidden-rows"))


def test_a_suggested_sheet_reads_back_whatever_its_texts_hold(run, tmp_path):
    file = tmp_path / "odd.csv"
    file.write_text((CASES / "uffff.csv").read_text() + "2,The _x0041_ soup was cold.\n")
    json_of("data", "suggest", run, file, "--out", tmp_path)
    sheet = read(tmp_path / "sheet.xlsx")
    assert sorted(mentions(sheet)) == [("bed", 4, "negative"), ("soup", 12, "negative")]
    assert not sheet.notes


@pytest.mark.parametrize(
    ("name", "flags", "days"),
    [
        ("nested-date.json", ["dates.publishedDate"], ["2026-03-04", "2026-04-05"]),
        ("worded-dates.csv", ["date"], ["2026-03-04", "2026-04-15"]),
        ("relative-dates.csv", ["relative_date", "--as-of", "retrieval_date"], ["2026-03-07", ""]),
        ("relative-dates.csv", ["relative_date", "--as-of", "2026-03-02"], ["2026-02-27", ""]),
    ],
)
def test_dates_are_read(name, flags, days, run, tmp_path):
    out = tmp_path / "reviews.csv"
    json_of("insights", run, CASES / name, "--reviews", out, "--date", *flags)
    with out.open(encoding="utf-8-sig") as stream:
        assert [*{row["line"]: row["date"] for row in csv.DictReader(stream)}.values()] == days


def test_relative_dates_need_the_day_that_they_count_from(run):
    done = command(
        "insights", run, CASES / "relative-dates.csv", "--date", "relative_date", "--json"
    )
    assert done.returncode == 1
    assert "Give --as-of" in said(done)


@pytest.mark.parametrize("form", ["csv", "csv.gz", "jsonl", "xlsx", "txt", "list"])
def test_one_review_over_the_limit_is_skipped_alone(form, model, tmp_path):
    texts = ["Cold soup", "soup " * 5000, "Great bed"]
    table = [["text", "raw"], *([text, "x" * 30_000 * (1 + 9 * (form == "csv"))] for text in texts)]
    contents = {
        "csv": lambda: as_csv(table).encode(),
        "csv.gz": lambda: gzip.compress(as_csv(table).encode()),
        "jsonl": lambda: "\n".join(json.dumps({"text": text}) for text in texts).encode(),
        "xlsx": lambda: as_workbook(sheet=table),
        "txt": lambda: "\n".join(texts).encode(),
    }
    if form in contents:
        (given := tmp_path / f"reviews.{form}").write_bytes(contents[form]())
    results = model.extract(given if form in contents else texts)
    assert found(results) == [["soup -"], [], ["bed +"]]
    assert results[1]["skipped"] == "text of over 20,000 characters"


def test_results_stay_in_proportion_to_a_review_without_punctuation(run, tmp_path):
    (file := tmp_path / "long.csv").write_text("text\n" + "the soup was cold and " * 900)
    for form in ("csv", "json"):
        assert command("extract", run, file, "--out", tmp_path / f"out.{form}").returncode == 0
    # The whole text for each aspect would take 18 MB.
    assert (tmp_path / "out.csv").stat().st_size < 2_000_000
    (result,) = json.loads((tmp_path / "out.json").read_text())
    assert max(len(found["sentence"]) for found in result["aspects"] + result["opinions"]) < 500
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as stream:
        rows = [row for row in csv.DictReader(stream) if row["aspect"]]
    assert len(rows) > 800
    assert all(rows[0]["text"][int(row["start"]) :].startswith(row["aspect"]) for row in rows)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("gbk", "电池太差了，屏幕很漂亮。"), ("shift_jis", "部屋はきれいでした。")],
)
def test_another_encoding_is_asked_for(encoding, text, run, tmp_path):
    (file := tmp_path / "reviews.csv").write_bytes(f"text\n{text}\n".encode(encoding))
    assert "--encoding gbk or shift_jis" in said(command("extract", run, file))
    assert json_of("extract", run, file, "--encoding", encoding)[0]["text"] == text
