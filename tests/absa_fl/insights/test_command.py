"""`absa-fl insights`, from a file to its tables."""

import csv
import io
import json
from collections import Counter

import pandas as pd
import pytest

import absa_fl
from absa_fl.core.errors import AbsaError
from tests.absa_fl.insights.conftest import BRANCH
from tests.support.runs import command, json_of


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.fixture(scope="module")
def written(lexicon_run, shop_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("insights")
    outs = [part for form in ("html", "json", "csv") for part in ("--out", folder / f"i.{form}")]
    result = json_of("insights", lexicon_run, *shop_flags, *outs, "--reviews", folder / "r.csv")
    return folder, result


def test_the_planted_rise_is_the_only_finding(written):
    (change,) = written[1]["changes"]
    assert (change["kind"], change["theme"], change["group"]) == ("more", "<b>Visit", BRANCH)
    assert change["text"] == f"{BRANCH}: more complaints about “<b>Visit” since Jul 2026"
    assert (change["reviews"], change["baseline"]["reviews"]) == (120, 120)
    assert change["interval"][1] < 0 < change["baseline"]["interval"][0]
    rate, before = change["complaints"], change["baseline_complaints"]
    assert (rate["reviews"], rate["among"]) == (change["negative"], 120)
    assert before["share"] == round(change["baseline"]["negative"] / 120, 4)


def test_the_complaint_has_its_count_cost_place_and_quotes(written):
    result = written[1]
    (complaint,), visit = result["complaints"], result["themes"][0]
    assert (complaint["theme"], complaint["reviews"]) == ("<b>Visit", visit["negative"])
    low, high = complaint["stars_lost_interval"]
    assert 2.8 < low < complaint["stars_lost"] < high < 3.2
    assert complaint["concentrated_in"] == BRANCH
    assert complaint["trend"] == result["changes"][0]["text"]
    assert [quote["polarity"] for quote in complaint["quotes"]] == ["negative"] * 2
    assert (result["stars"]["reviews"], result["stars"]["trusted"]) == (720, True)


def test_python_gives_what_the_command_gives(written, lexicon_run, shop_flags, tmp_path):
    model, asked = absa_fl.load(lexicon_run), {"by": "branch", "date": "date", "stars": "rating"}
    file, asked["themes"], page = shop_flags[0], shop_flags[-1], tmp_path / "p.html"
    with pytest.warns(UserWarning, match="Reviews without|No review has"):
        results = [
            model.insights(file, out=page, **asked),
            model.insights(pd.read_csv(file, dtype=str), **asked),
            model.insights(model.extract(file), **asked),
            model.insights(model.extract(pd.read_csv(file), as_frame=True), **asked),
        ]
    assert results[0] == written[1]
    assert page.read_text() == (written[0] / "i.html").read_text()
    for result in results[1:]:
        assert result["changes"] == written[1]["changes"]
        assert result["complaints"][0]["stars_lost"] == written[1]["complaints"][0]["stars_lost"]
    assert model.insights(["the waiter was rude"])["complaints"][0]["theme"] == "Waiter"
    with pytest.raises(AbsaError, match="exists"):
        model.insights(file, out=page)
    with pytest.raises(AbsaError, match="does not exist"):
        model.insights("the waiter was rude")


def test_the_page_draws_the_rise(written):
    page = (written[0] / "i.html").read_text()
    assert '<svg viewBox="0 0 400 150"' in page
    assert "Visit” since Jul 2026" in page
    assert BRANCH not in page


def test_a_second_page_has_nothing_of_the_first(written, lexicon_run, tmp_path):
    (file := tmp_path / "inns.csv").write_text("Review,Inn\nthe soup was lovely,Bath\n")
    command("insights", lexicon_run, file, "--by", "inn", "--out", tmp_path / "i.html")
    first, second = ((folder / "i.html").read_text() for folder in (written[0], tmp_path))
    for words in ("shops.csv", "Visit", "Hull", "waiter", "Jul 2026"):
        assert (words in first, words in second) == (True, False), words
    assert "Bath" in second


def test_the_figures_are_those_of_the_file(written, shop_file):
    result, texts = written[1], [row["Review"] for row in rows_of(shop_file)]
    rude, cosy = (sum(word in text for text in texts) for word in ("rude", "cosy"))
    visit, soup = result["themes"][:2]
    assert (result["reviews"], result["without_theme"], result["skipped"]) == (
        722,
        1,
        {"no text": 1},
    )
    assert result["groups"] == {BRANCH: 240, "Hull": 240, "York": 242}
    assert (visit["negative"], visit["neutral"], visit["positive"]) == (rude, 0, cosy)
    assert visit["score"] == pytest.approx((cosy - rude) / 721, abs=1e-4)
    assert (soup["reviews"], soup["score"], soup["share"]) == (360, 1, round(360 / 722, 4))
    assert visit["complaints"][0] == {"term": "waiter", "opinion": "rude", "reviews": rude}
    assert sum(one["reviews"] for one in visit["periods"].values()) == 720
    for quote in visit["quotes"]:
        assert quote["text"] in texts[quote["row"]]
        marked = [quote["text"][slice(*span)] for span in (quote["aspect"], *quote["opinions"])]
        assert marked == (
            ["waiter", "rude"] if quote["polarity"] == "negative" else ["café", "cosy"]
        )
    undated, unrated, unused = result["warnings"]
    assert ["line 722" in undated, "722, 723" in unrated, "'cafe'" in unused] == [True] * 3


def test_the_tables_agree_with_the_json_and_hold_no_formula(written):
    folder, result = written
    assert json.loads((folder / "i.json").read_text()) == result
    figures, reviews = rows_of(folder / "i.csv"), rows_of(folder / "r.csv")
    counted = Counter((row["theme"], row["group"]) for row in reviews if row["theme"])
    assert counted == {
        (row["theme"], row["group"]): int(row["reviews"])
        for row in figures
        if row["kind"] == "group"
    }
    assert counted["Soup", f"'{BRANCH}"] == result["themes"][1]["groups"][BRANCH]["reviews"]
    assert [row["kind"] for row in figures[:4]] == ["all", "top complaint", "more", "baseline"]
    assert float(figures[1]["stars_lost"]) == result["complaints"][0]["stars_lost"]
    assert float(figures[2]["share"]) == result["changes"][0]["complaints"]["share"]
    assert float(figures[4]["score"]) == result["themes"][0]["score"]
    assert len({row["row"] for row in reviews}) == 722
    assert not any(cell.startswith("=") for row in figures + reviews for cell in row.values())


def test_a_model_that_cannot_find_aspects_is_told_them(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "plain.txt").write_text(
        "Battery, battery, batteries!\nA fine screen.\nOk.\n"
    )
    refused = command("insights", reference, file)
    assert (refused.returncode, "--aspects" in refused.stderr) == (1, True)
    asked = ["insights", reference, file, "--aspects", "Battery|batteries,screen,price"]
    themes = json_of(*asked)["themes"]
    assert [(one["name"], one["reviews"]) for one in themes] == [
        *(("Battery", 1), ("screen", 1), ("price", 0))
    ]
    assert themes[0]["terms"] == ["battery", "batteries"]
    table = list(csv.DictReader(io.StringIO(command(*asked, "--csv").stdout)))
    assert [row["theme"] for row in table if row["kind"] == "theme"] == [
        "Battery",
        "screen",
        "price",
    ]
    assert not (tmp_path / "insights.html").exists()
    assert "Saved in insights.html" in command(*asked).stdout


def test_reviews_without_any_aspect_still_give_a_page(lexicon_run, tmp_path):
    (file := tmp_path / "r.csv").write_text("text,shop,day\nwe went home,A,2026-01-01\n")
    flags = ["--by", "shop", "--date", "day", "--out", tmp_path / "p.html"]
    done = command("insights", lexicon_run, file, *flags, "--json")
    assert json.loads(done.stdout)["themes"] == []
    assert "found no opinion" in (tmp_path / "p.html").read_text()
    assert "chance could explain" not in (tmp_path / "p.html").read_text() + done.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--date", "day"], "which date is '01/02/2026' in line 2?"),
        (["--by", "town"], "no column 'town' for --by"),
        (["--stars", "day"], "'01/02/2026' in line 2 is no rating"),
        (["--aspects", "a", "--out", "t.toml"], "no themes are found"),
        (["--by", " "], "--by is empty"),
        (["--date-order", "dmy"], "--date-order needs --date"),
        (["--date", "day", "--date-order", "uk"], "Choose from dmy, mdy, ymd"),
        (["--out", "r.csv", "--overwrite"], "is the input"),
        (["--out", "a.csv", "--reviews", "a.csv"], "overwrite each other"),
        (["--out", "old.html"], "old.html exists"),
        (["--out", "page.pdf"], "ends in .html, .json, .csv"),
        (["--themes", "none.toml"], "none.toml is no file"),
        (["--aspects", ","], "No aspect is named"),
        (["--json", "--csv"], "one of --json and --csv"),
    ],
)
def test_a_fault_shows_before_the_model_is_needed(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"r.csv": "text,day\nFine.,01/02/2026\n", "old.html": "mine"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = command("insights", "no-model", "r.csv", *flags)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files
