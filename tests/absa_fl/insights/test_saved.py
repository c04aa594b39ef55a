"""`insights` on the saved output of `extract`."""

import csv
import json

import pandas as pd
import pytest

from absa_fl.insights.vectors import vectors_file
from absa_fl.model.loaded import LoadedModel
from tests.support.opinions import some_reviews
from tests.support.runs import command, json_of

ASKED = "--by", "category", "--date", "day", "--stars", "note"
ODD = ["=the waiter was rude", "", "Das Essen war leider kalt und der Kellner sehr unfreundlich."]


@pytest.fixture
def reviews(tmp_path):
    """Its own columns have names that the results have too."""
    with (file := tmp_path / "reviews.csv").open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "category", "day", "note"])
        for number, text in enumerate([*some_reviews(80), *ODD]):
            writer.writerow([text, "=AB"[number % 3], f"2026-0{number % 6 + 1}-20", number % 5 + 1])
    return file


def extracted(run, reviews, name, *flags):
    done = command("extract", run, reviews, "--out", reviews.with_name(name), *flags)
    assert done.returncode == 0, done.stderr
    return reviews.with_name(name)


def figures(result):
    """Leave out which columns were read, which only the reviews' own file can tell."""
    for item in result["themes"] + result["complaints"]:
        for quote in item["quotes"]:
            quote.pop("column", None)
    return {key: value for key, value in result.items() if key != "text_columns"}


@pytest.mark.parametrize("name", ["o.jsonl", "o.json", "o.jsonl.gz", "o.csv", "o.parquet"])
@pytest.mark.parametrize("listed", ["none", "model"])
def test_every_format_gives_what_the_reviews_give(name, listed, opinion_run, reviews):
    saved = extracted(opinion_run, reviews, name, "--categories", listed)
    expected = json_of("insights", opinion_run, reviews, *ASKED)
    assert expected["complaints"][0]["theme"] == "Waiter"
    assert figures(json_of("insights", opinion_run, saved, *ASKED)) == figures(expected)


def test_a_table_that_a_spreadsheet_has_saved_again(opinion_run, reviews):
    saved = extracted(opinion_run, reviews, "o.csv")
    expected, table = json_of("insights", opinion_run, saved, *ASKED), pd.read_csv(saved)
    table["polarity"] = table["polarity"].str.title()
    table.rename(columns=str.upper).to_csv(saved, sep=";", decimal=",", index=False)
    assert json_of("insights", opinion_run, saved, *ASKED) == expected


def test_another_list_needs_no_second_reading(opinion_run, reviews, monkeypatch):
    reviews.chmod(0o600)
    saved, flags = extracted(opinion_run, reviews, "o.jsonl"), ["--categories", "Staff,Weather"]
    expected, read = json_of("insights", opinion_run, reviews, *flags), []
    json_of("insights", opinion_run, saved)
    assert vectors_file(saved).stat().st_mode & 0o777 == 0o600
    vectors_of = LoadedModel.opinion_vectors
    monkeypatch.setattr(LoadedModel, "find", None)
    monkeypatch.setattr(
        LoadedModel, "opinion_vectors", lambda m, items: read.extend(items) or vectors_of(m, items)
    )
    assert figures(json_of("insights", opinion_run, saved, *flags)) == figures(expected)
    assert [statement for statement in read if statement.words] == []


def test_vectors_that_are_damaged_or_another_models_are_not_used(opinion_run, lexicon_run, reviews):
    saved = extracted(opinion_run, reviews, "o.jsonl", "--categories", "none")
    expected = json_of("insights", opinion_run, saved)
    for content in (vectors_file(saved).read_bytes()[:500], b"", b"text"):
        vectors_file(saved).write_bytes(content)
        assert json_of("insights", opinion_run, saved) == expected
    json_of("insights", lexicon_run, saved)
    assert json_of("insights", opinion_run, saved) == expected


@pytest.mark.parametrize("name", ["o.jsonl", "o.csv"])
def test_the_list_that_extract_was_given_stays_unless_another_is(name, opinion_run, reviews):
    saved = extracted(opinion_run, reviews, name, "--categories", "Staff,food")

    def own_themes(*flags):
        themes = json_of("insights", opinion_run, saved, *flags)["themes"]
        return {theme["name"] for theme in themes if not theme["candidate"]}

    assert own_themes() == {"Staff", "food"}
    assert own_themes("--categories", "Weather") == {"Weather"}
    assert "Waiter" in own_themes("--categories", "none")


def test_results_that_have_only_aspects(lexicon_run, reviews):
    saved = extracted(lexicon_run, reviews, "o.jsonl")
    expected, results = json_of("insights", lexicon_run, saved), saved.read_text().splitlines()
    earlier = ({k: v for k, v in json.loads(line).items() if k != "opinions"} for line in results)
    saved.write_text("\n".join(map(json.dumps, earlier)))
    assert expected["complaints"][0]["theme"] == "Waiter"
    assert json_of("insights", lexicon_run, saved) == expected


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda line: line.replace('"text": "', '"text": "so ', 1), "not where it should be"),
        (lambda line: line.replace('"polarity"', '"mood"'), "polarity: Field required"),
        (lambda line: line[:40], "not valid JSON"),
    ],
)
def test_an_edited_result_is_refused_with_its_line(edit, why, opinion_run, reviews):
    saved = extracted(opinion_run, reviews, "o.jsonl")
    lines = saved.read_text().splitlines()
    saved.write_text("\n".join([*lines[:30], edit(lines[30]), *lines[31:]]))
    refused = command("insights", opinion_run, saved, "--json").stderr
    assert ["line 31 is not as `extract` wrote it" in refused, why in refused] == [True] * 2, (
        refused
    )


def test_a_threshold_comes_too_late(opinion_run, reviews):
    saved = extracted(opinion_run, reviews, "o.jsonl")
    refused = command("insights", opinion_run, saved, "--threshold", 0.5, "--json")
    assert "Give --threshold to `extract`" in refused.stderr
