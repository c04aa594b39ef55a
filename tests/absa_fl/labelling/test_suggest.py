"""`absa-fl data suggest`, and reading its files back."""

import csv
import json
import shutil

import openpyxl
import pytest
from defusedxml import ElementTree

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.categories import read_categories
from absa_fl.data.document import POLARITIES, Opinion
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.labelling import formats
from absa_fl.labelling.selection import Mark, MarkedText
from absa_fl.model.loaded import LoadedModel
from tests.support.runs import ROOT, command, json_of

REVIEWS = [
    "the soup was lovely but the waiter was rude",
    "=soup lovely + waiter rude",
    "😀 we went home and the café was cosy",
    "it rained and we went home",
    "soup lovely and then the soup was lovely",
    "- 房间 很 干净",
    "  the wine list was long ,\nand\x0b it rained",
]


@pytest.fixture(scope="module")
def suggested(lexicon_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggested")
    with (folder / "reviews.csv").open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(
            [["review"], *([one] for one in [*REVIEWS, REVIEWS[0].upper()])]
        )
    result = json_of(
        "data", "suggest", lexicon_run, folder / "reviews.csv", "--out", folder / "out"
    )
    assert len(result["lines"]) == len(REVIEWS)
    return folder / "out"


def marks_in(file):
    (read,) = read_labelled([file], ReadOptions(), whole_texts=True)
    assert not read.skipped
    assert all(one.complete for one in read.documents)
    return {
        " ".join(one.text.split()): (
            {(one.text[slice(*span)], span[0], POLARITIES[label]) for span, label in one.aspects},
            {(one.text[slice(*a)], one.text[slice(*opinion)]) for a, opinion, _ in one.triplets},
        )
        for one in read.documents
    }


def exported(suggested, file, change=lambda result: result):
    """Write what Label Studio exports once a person has submitted every task."""
    tasks = json.loads((suggested / "label-studio.json").read_text())
    for number, task in enumerate(tasks):
        result = [*map(change, task["predictions"][0]["result"])]
        task |= {"id": number, "annotations": [{"result": result, "was_cancelled": False}]}
    file.write_text(json.dumps(tasks))
    return file


def test_both_files_read_back_as_the_models_marks(suggested, lexicon_run, tmp_path):
    expected = {
        " ".join(one["text"].split()): (
            {(a["aspect"], a["start"], a["polarity"]) for a in one["aspects"]},
            {(a["aspect"], opinion["text"]) for a in one["aspects"] for opinion in a["opinions"]},
        )
        for one in absa_fl.load(lexicon_run).extract([review.strip() for review in REVIEWS])
    }
    assert sum(len(aspects) for aspects, _ in expected.values()) >= 8
    assert marks_in(suggested / "sheet.xlsx") == expected
    assert marks_in(exported(suggested, tmp_path / "export.json")) == expected


def test_whole_opinions_read_back_from_both_files(tmp_path):
    text = "😀 Cheap but bland soup and wine. Too slow! Never again."

    def mark(aspect, polarity, words, category, sentence=""):
        span, words, sentence = (
            (text.index(part), text.index(part) + len(part)) if part else None
            for part in (aspect, words, sentence)
        )
        return Mark(aspect, span, polarity, words, category, sentence)

    marks = [
        mark("soup", "positive", "Cheap", "Price & <value>"),
        mark("soup", "negative", "bland", "General opinion"),
        mark("wine", "negative", "bland", "positive"),
        mark("wine", "negative", "Cheap", None),
        mark("", "negative", "Too slow", "Speed"),
        mark("", "negative", "", "Loyalty", "Never again."),
        mark("", "neutral", "", None, "Never again."),
    ]
    texts = [MarkedText(Row(1, text), marks)]
    formats.write_sheet(tmp_path / "sheet.xlsx", texts)
    (tmp_path / "label-studio.json").write_text(formats.tasks_json(texts))
    expected = {Opinion(POLARITIES.index(m.polarity), m.span, m.words, m.category) for m in marks}
    for file in tmp_path / "sheet.xlsx", exported(tmp_path, tmp_path / "export.json"):
        (read,) = read_labelled([file], ReadOptions(), whole_texts=True)
        assert ({*read.documents[0].opinions}, read.skipped) == (expected, {})

    view = ElementTree.fromstring(formats.interface([m.category for m in marks if m.category]))
    offered = {(one.get("name"), choice.get("value")) for one in view for choice in one}
    (task,) = json.loads(formats.tasks_json(texts))
    regions = [one for one in task["predictions"][0]["result"] if "value" in one]
    assert {(one["from_name"], *one["value"][one["type"]]) for one in regions} <= offered


def test_a_model_files_its_suggestions_under_the_given_categories(lexicon_run, tmp_path):
    manifest = Manifest.read(folder := shutil.copytree(lexicon_run / "model", tmp_path / "model"))
    reading = manifest.extraction.model_copy(update={"reads_categories": True})
    manifest.model_copy(update={"extraction": reading}).write(folder)
    (file := tmp_path / "reviews.txt").write_text(REVIEWS[0])
    json_of("data", "suggest", folder, file, "--categories", "soup,waiter", "--out", tmp_path)
    (result,) = AspectFinder(
        LoadedModel.load(folder), categories=read_categories("soup,waiter")
    ).extract([Row(1, REVIEWS[0])])
    (read,) = read_labelled([tmp_path / "sheet.xlsx"], ReadOptions(), whole_texts=True)
    categories = [one.category for one in read.documents[0].opinions]
    assert any(categories)
    assert categories == [one.category for one in result.opinions]
    assert '<Choice value="waiter"/>' in (tmp_path / "label-studio.xml").read_text()


def test_corrections_are_what_is_read(suggested, tmp_path):
    book = openpyxl.load_workbook(suggested / "sheet.xlsx")
    for text, aspect, polarity, *_ in book.active.iter_rows(min_row=2):
        assert text.data_type == "s"
        if text.value == REVIEWS[0] and aspect.value == "soup":
            polarity.value = "Neutral"
    book.active.append([REVIEWS[3], "home", "positive"])
    book.save(tmp_path / "sheet.xlsx")
    marks = marks_in(tmp_path / "sheet.xlsx")
    assert marks[REVIEWS[0]][0] == {("soup", 4, "neutral"), ("waiter", 28, "negative")}
    assert marks[REVIEWS[3]][0] == {("home", 22, "positive")}

    def change(result):
        if result.get("value", {}).get("text") == "waiter":
            result["value"]["labels"] = ["neutral"]
        return result

    marks = marks_in(exported(suggested, tmp_path / "export.json", change))
    assert marks[REVIEWS[0]][0] == {("soup", 4, "positive"), ("waiter", 28, "neutral")}


def test_tasks_that_nobody_has_submitted_are_no_training_data(suggested):
    done = command("data", "check", suggested / "label-studio.json")
    assert done.returncode == 1
    assert "Label Studio" in done.stderr


def test_the_tasks_fit_their_interface(suggested):
    view = ElementTree.parse(suggested / "label-studio.xml")
    labels, text = view.find("Labels"), view.find("Text")
    for task in json.loads((suggested / "label-studio.json").read_text()):
        content = task["data"][text.get("value").removeprefix("$")]
        for region in (one for one in task["predictions"][0]["result"] if "value" in one):
            assert (region["from_name"], region["to_name"]) == (
                labels.get("name"),
                text.get("name"),
            )
            assert region["value"]["labels"][0] in [one.get("value") for one in labels]
            assert (
                content[region["value"]["start"] : region["value"]["end"]]
                == region["value"]["text"]
            )


def test_the_sample_is_random_repeatable_and_all_that_the_model_reads(
    lexicon_run, tmp_path, monkeypatch
):
    texts = [f"the soup was lovely {number}" for number in range(200)]
    (file := tmp_path / "reviews.txt").write_text("\n".join(texts * 2))
    read, extract = [], AspectFinder.extract

    def recording(finder, reviews):
        read.extend(reviews := list(reviews))
        return extract(finder, reviews)

    monkeypatch.setattr(AspectFinder, "extract", recording)
    flags = "data", "suggest", lexicon_run, file, "--count", 40, "--out", tmp_path, "--overwrite"
    result = json_of(*flags)
    assert (result["texts"], len(set(result["lines"]))) == (200, 40)
    assert {(line - 1) // 50 for line in result["lines"]} == {0, 1, 2, 3}
    assert [review.line for review in read] == result["lines"]
    assert json_of(*flags) == result


def test_a_polarity_model_fills_in_named_aspects(reference, model, tmp_path):
    file = ROOT / "examples/hotels.csv"
    result = json_of("data", "suggest", reference, file, "--count", 5, "--out", tmp_path / "a")
    assert len(result["lines"]) == 5
    assert model.evaluate(result["sheet"])["accuracy"] == 1
    flags = "--count", 5, "--out", tmp_path / "b", "--labelled", result["sheet"]
    assert not set(json_of("data", "suggest", reference, file, *flags)["lines"]) & set(
        result["lines"]
    )
    raw = command("data", "suggest", reference, ROOT / "examples/reviews.csv", "--out", tmp_path)
    assert "--find-aspects needs none" in raw.stderr


def test_a_text_gets_all_its_named_aspects_and_none_that_the_model_skips(reference, tmp_path):
    rows = ["Hot soup and cold tea,soup", "Fine wine,parking", "Hot soup and cold tea,tea"]
    (file := tmp_path / "named.csv").write_text("\n".join(["text,aspect", *rows]))
    done = command("data", "suggest", reference, file, "--out", tmp_path)
    assert "Chose 1 of 1 texts" in done.stdout
    assert "aspect not in its text" in done.stdout
    _, *cells = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active.values
    assert [(row[1], row[4]) for row in cells] == [("soup", 4), ("tea", 18)]


def test_corrections_are_not_overwritten(suggested, lexicon_run):
    flags = "data", "suggest", lexicon_run, suggested.parent / "reviews.csv", "--out", suggested
    assert "sheet.xlsx exists" in command(*flags).stderr
    again = command(*flags, "--overwrite", "--labelled", suggested / "sheet.xlsx")
    assert "is the input" in again.stderr
    assert "--count is from 1" in command(*flags, "--count", 0).stderr


def test_texts_in_other_languages_are_counted_as_one_reason(reference, tmp_path):
    foreign = ["Суп был очень вкусным,Суп", "Η σούπα ήταν νόστιμη,σούπα", "수프가 맛있었어요,수프"]
    (file := tmp_path / "named.csv").write_text(
        "\n".join(["text,aspect", "Hot soup,soup", *foreign])
    )
    said = command("data", "suggest", reference, file, "--out", tmp_path).stdout
    assert "Skipped: 3 (" in said
    assert "and in other languages" in said
