"""`absa-fl insights` with whole opinions, and with the user's categories as its themes."""

import csv

import pytest

from tests.support.opinions import some_reviews, write_reviews
from tests.support.runs import command, json_of


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    texts = ["soup was lovely"] * 4 + ["it rained"] * 3 + ["we went home"] * 2
    rows = [f"{number},{text}" for number, text in enumerate([*texts, "the waiter was rude"])]
    (file := tmp_path_factory.mktemp("opinions") / "r.csv").write_text(
        "\n".join(["id,text", *rows])
    )
    return file


def counts(result):
    return [(theme["name"], theme["negative"], theme["positive"]) for theme in result["themes"]]


def test_the_categories_come_first_and_what_fits_none_follows(opinion_run, reviews, tmp_path):
    files = ["--out", tmp_path / "i.html", "--reviews", tmp_path / "r.csv"]
    result = json_of("insights", opinion_run, reviews, "--categories", "Staff,Weather", *files)
    assert counts(result) == [("Weather", 3, 0), ("Staff", 1, 0), ("Soup", 0, 4), ("Home", 2, 0)]
    assert [theme["candidate"] for theme in result["themes"]] == [False, False, True, True]
    assert [item["theme"] for item in result["complaints"]] == ["Weather", "Home", "Staff"]
    assert result["without_theme"] == 0
    weather, staff, _, unnamed = result["themes"]
    assert (weather["terms"], staff["terms"]) == ([], ["waiter"])
    assert weather["complaints"] == [{"term": "", "opinion": "rained", "reviews": 3}]
    assert (unnamed["complaints"], unnamed["quotes"][0]["text"]) == ([], "we went home")
    (quote,) = weather["quotes"]
    marked = [quote["text"][slice(*span)] for span in (quote["aspect"], *quote["opinions"])]
    assert marked == ["", "rained"]
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as stream:
        row = list(csv.DictReader(stream))[4]
    assert (row["theme"], row["aspects"], row["opinions"]) == ("Weather", "", "rained")
    assert "Not on your list" in (tmp_path / "i.html").read_text()


def test_without_a_list_a_complaint_without_an_aspect_still_counts(opinion_run, reviews):
    result = json_of("insights", opinion_run, reviews)
    assert counts(result) == [("Soup", 0, 4), ("Rained", 3, 0), ("Home", 2, 0), ("Waiter", 1, 0)]
    assert "add --categories model" in command("insights", opinion_run, reviews, "--json").stderr


def test_the_models_own_list_is_used_on_request(opinion_run, lexicon_run, reviews):
    result = json_of("insights", opinion_run, reviews, "--categories", "model")
    assert counts(result) == [("Food", 0, 4), ("Weather", 3, 0), ("Leaving", 2, 0), ("Staff", 1, 0)]
    refused = command("insights", lexicon_run, reviews, "--categories", "model", "--json")
    assert "remembers no categories" in refused.stderr


def test_a_themes_file_corrects_a_category_and_one_without_reviews_is_shown(opinion_run, tmp_path):
    (file := tmp_path / "r.txt").write_text("the soup was lovely\n")
    (themes := tmp_path / "themes.toml").write_text('[themes]\nweather = ["soup"]')
    result = json_of("insights", opinion_run, file, "--categories=Weather,Food", "--themes", themes)
    assert counts(result) == [("Weather", 0, 1), ("Food", 0, 0)]


def test_the_saved_themes_give_the_same_counts(opinion_run, tmp_path):
    file, saved = write_reviews(tmp_path / "r.csv", some_reviews(200)), tmp_path / "themes.toml"
    file.chmod(0o600)
    found = json_of("insights", opinion_run, file, "--out", saved)
    assert len(found["themes"]) == 4
    assert counts(json_of("insights", opinion_run, file, "--categories", saved)) == counts(found)
    assert saved.stat().st_mode & 0o777 == 0o600  # It quotes the reviews.
    again = command("insights", opinion_run, file, "--categories", saved, "--out", saved)
    assert "is the input" in again.stderr


def test_no_list_is_saved_that_could_not_be_read(opinion_run, lexicon_run, reviews, tmp_path):
    refused = command("insights", lexicon_run, reviews, "--out", tmp_path / "t.toml")
    assert "has not learnt to read categories" in refused.stderr
    (file := tmp_path / "r.txt").write_text("then\n")
    done = command("insights", opinion_run, file, "--out", tmp_path / "t.toml")
    assert "No theme was found" in done.stdout + done.stderr
    assert not (tmp_path / "t.toml").exists()


def test_a_list_does_not_go_with_named_aspects(reviews):
    refused = command("insights", "no-model", reviews, "--categories", "A", "--aspects", "a")
    assert "Give one of them" in refused.stderr
