"""Whole opinions and the user's categories, in the terminal, in tables and in Python."""

import csv
import io

import pandas as pd
import pytest

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.rows import Row
from absa_fl.inference.formats import Csv, TableColumns
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, FoundAspect, FoundOpinion
from absa_fl.tasks.base import Decision
from tests.support.opinions import CATEGORIES, REVIEW, write_opinion_file
from tests.support.runs import code_blocks, command, json_of


@pytest.fixture(scope="module")
def finder(opinion_run):
    return absa_fl.load(opinion_run)


@pytest.fixture
def reviews(tmp_path):
    rows = [f"{REVIEW},pots", "the waiter was rude . the waiter was rude .,pans", "then,", ",pans"]
    (file := tmp_path / "reviews.csv").write_text("\n".join(["text,category", *rows]))
    return file


def filed(result):
    return [opinion["category"] for opinion in result["opinions"]]


def cells(said):
    return [line.split() for line in said.splitlines()]


def test_one_text_gives_a_line_for_each_opinion(opinion_run):
    def said(*flags, text=REVIEW):
        return command("extract", opinion_run, "--text", text, *flags).stdout.splitlines()

    assert said("--categories", "Weather,Staff") == [
        "         positive  soup  lovely",
        "Weather  negative        rained",
        "         negative        we went home .",
    ]
    assert [line.split()[0] for line in said()] == ["Food", "Weather", "Leaving"]
    assert said("--categories", "model") == said()
    assert said("--categories", "none", text="it rained") == ["negative  rained"]


def test_a_file_gives_a_table_and_counts_reviews(opinion_run, reviews):
    said = cells(command("extract", opinion_run, reviews, "--categories", "Staff,Weather").stdout)
    assert said[0] == ["line", "category", "polarity", "aspect", "words", "sentence"]
    assert said[2][:4] == ["2", "Weather", "negative", "rained"]
    assert said[3] == "2 negative we went home .".split()
    assert said[-5:-2] == [
        ["Staff", "1", "1", "0"],
        ["Weather", "1", "1", "0"],
        ["(none)", "1", "1", "1"],
    ]
    assert said[-1] == "Reviews read: 3. With a complaint: 2. With praise: 1.".split()


def test_a_model_that_knows_only_aspects_says_what_its_count_lacks(lexicon_run, reviews):
    said = command("extract", lexicon_run, reviews).stdout
    assert cells(said)[0] == ["line", "polarity", "aspect", "words", "sentence"]
    assert "With a complaint: 1." in said
    assert "only opinions that name an aspect" in said


def test_a_list_may_be_names_a_mapping_or_a_file(opinion_run, finder, tmp_path):
    (file := tmp_path / "list.toml").write_text(
        '[categories]\nWeather = ""\nFood = {}', "utf-8-sig"
    )
    expected = json_of("extract", opinion_run, "--text", REVIEW, "--categories", file)
    assert filed(expected[0]) == ["Food", "Weather", None]
    for given in ("Weather, Food", ["Weather", "Food"], {"Weather": "", "Food": {}}, file):
        assert finder.extract(REVIEW, categories=given) == expected


def test_the_remembered_list_is_the_default_and_can_be_edited(finder, lexicon_run, model):
    listed = finder.categories
    assert sorted(listed) == CATEGORIES
    assert finder.extract(REVIEW, categories=listed) == finder.extract(REVIEW)
    del listed["Food"]
    assert filed(*finder.extract(REVIEW, categories=listed)) == [None, "Weather", "Leaving"]
    assert filed(*finder.extract(REVIEW, categories=[])) == [None] * 3
    assert filed(*finder.extract(REVIEW)) == ["Food", "Weather", "Leaving"]
    assert absa_fl.load(lexicon_run).categories == model.categories == {}


def test_a_table_has_every_opinion_and_names_each_aspect_once(opinion_run, finder, reviews):
    written = command("extract", opinion_run, reviews, "--csv").stdout
    shown = ["row", "aspect", "start", "polarity", "opinions", "category", "category (2)"]
    expected = [
        ["0", "soup", "4", "positive", "lovely", "Food", "pots"],
        ["0", "", "", "negative", "rained", "Weather", "pots"],
        ["0", "", "", "negative", "", "Leaving", "pots"],
        ["1", "waiter", "4", "negative", "rude", "Staff", "pans"],
        ["1", "waiter", "26", "negative", "rude", "Staff", "pans"],
        ["2", "", "", "", "", "", ""],
        ["3", "", "", "", "", "", "pans"],
    ]
    rows = list(csv.DictReader(io.StringIO(written)))
    assert [[row[name] for name in shown] for row in rows] == expected
    assert rows[2]["sentence"] == "we went home ."
    frame = finder.extract(pd.read_csv(reviews), as_frame=True)
    assert frame[shown].astype("string").fillna("").to_numpy().tolist() == expected
    assert frame.groupby("aspect")["positive"].count().to_dict() == {"soup": 1, "waiter": 2}


def test_without_a_list_the_columns_are_those_of_the_releases(finder, reviews):
    frame = finder.extract(pd.read_csv(reviews), categories=[], as_frame=True)
    released = "aspect start end confidence polarity negative neutral positive opinions sentence"
    assert list(frame) == ["category", "text", *released.split(), "note", "row"]
    assert frame["category"].iloc[0] == "pots"


def test_a_second_opinion_on_an_aspect_has_a_row_of_its_own():
    text, soup, whole = "Cheap, hot but bland soup.", (21, 25), (0, 26)
    cheap, hot, bland = (0, 5), (7, 10), (15, 20)
    decision = Decision("positive", {"negative": 0.3, "neutral": 0.1, "positive": 0.6})
    judged = [("positive", "Price", cheap), ("positive", "Food", hot), ("negative", "Food", bland)]
    result = ExtractedText(
        Row(1, text),
        [FoundAspect(soup, 0.9, decision, [cheap, hot, bland], whole)],
        [FoundOpinion(polarity, 0.9, name, soup, words, whole) for polarity, name, words in judged],
    )
    form = Csv(TableColumns(["aspect", "polarity", "category", "opinions"]), in_file=False)
    assert [*csv.reader(form.piece([result]).decode().splitlines())] == [
        ["soup", "positive", "Price", "Cheap; hot; bland"],
        ["", "positive", "Food", "hot"],
        ["", "negative", "Food", "bland"],
    ]


def test_a_categorys_name_is_no_formula_and_no_escape_code(opinion_run):
    asked = ["extract", opinion_run, "--text", "it rained", "--categories", "=\x1bWeather"]
    (row,) = csv.DictReader(io.StringIO(command(*asked, "--csv").stdout))
    assert row["category"] == "'=\x1bWeather"
    assert "Weather" in (said := command(*asked).stdout)
    assert "\x1b" not in said


@pytest.mark.parametrize("name", ["extract", "insights", "serve"])
@pytest.mark.parametrize(
    ("run", "given", "message"),
    [
        ("opinion_run", "", "--categories is empty"),
        ("opinion_run", " , ", "names no category"),
        ("opinion_run", "Fees,fees", "has both 'Fees' and 'fees'"),
        ("opinion_run", "none.toml", "There is no file none.toml"),
        ("opinion_run", "list.txt", "is no TOML file"),
        ("lexicon_run", "Fees", "has not learnt to read categories"),
        ("reference", "Fees", "cannot find any"),
    ],
)
def test_a_fault_shows_before_the_model_loads(
    name, run, given, message, reviews, request, monkeypatch
):
    folder = request.getfixturevalue(run)
    monkeypatch.chdir(reviews.parent)
    monkeypatch.setattr(Predictor, "load", lambda *_: pytest.fail("The model was loaded."))
    done = command(name, folder, "--port=0" if name == "serve" else reviews, "--categories", given)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_python_refuses_a_faulty_list(finder, lexicon_run):
    with pytest.raises(AbsaError, match="a fault in `name`"):
        finder.extract(REVIEW, categories=["Fees", 5])
    with pytest.raises(AbsaError, match="has not learnt to read categories"):
        absa_fl.load(lexicon_run).extract(REVIEW, categories=["Fees"])


def test_evaluate_shows_the_scores_that_a_file_allows(opinion_run, tmp_path):
    def kinds(file):
        said = cells(command("evaluate", opinion_run, file, "--split", "all").stdout)
        return {row[0]: row[3] for row in said if len(row) == 5 and row[-1].isdigit()}

    whole = "terms", "pairs", "triplets", "complaints", "categories", "quads"
    assert kinds(write_opinion_file(tmp_path / "all.csv", 30, 1)) == dict.fromkeys(whole, "100.00")
    (file := tmp_path / "named.csv").write_text("text,aspect,polarity\nthe soup,soup,positive")
    assert list(kinds(file)) == ["terms", "pairs"]


def test_the_manuals_list_and_result_are_real(opinion_run, tmp_path):
    (file := tmp_path / "list.toml").write_text(*code_blocks("docs/prediction.md", "toml"))
    (result,) = json_of("extract", opinion_run, "--text", REVIEW, "--categories", file)
    shown = pd.read_json(io.StringIO(*code_blocks("docs/prediction.md", "json")), typ="series")
    assert list(shown["opinions"][0]) == list(result["opinions"][0])
