"""The README's base model finds the themes that a person would, which no tiny model can show."""

import csv
import random
from itertools import product

import pytest

from tests.support.runs import absa_fl, json_of

pytestmark = pytest.mark.slow

# Model-written. Dirt, crashes and waiting are each said of several things, or of none.
SAID = {
    "Cleanliness": ["The room was filthy", "The towels were dirty", "There was mould everywhere"],
    "Crashes and bugs": ["The app crashes all the time", "It keeps crashing", "It froze twice"],
    "Waiting": ["We waited an hour", "The queue took forever", "We had to wait for ages"],
    "Breakfast": ["The breakfast was delicious", "The breakfast was cold", "Lovely breakfast"],
    "Staff and service": ["Olga was so kind", "Olga was rude", "The staff were helpful"],
    "Pool": ["Pool was too cold", "Pool is too small", "Pool was closed"],
    "Overall": ["Never again", "Worst hotel ever", "I give it 1 star"],
}
LIFT = ["The lift was broken", "The lift was out of order", "The lift kept getting stuck"]
WHEN = "on Monday", "this time", "as usual", "last week", "in the morning", "on our trip", "today"


@pytest.fixture(scope="module")
def base(with_the_hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real") / "base"
    done = absa_fl("base", "--out", folder, env=with_the_hub | {"ABSA_FL_DATA": str(folder.parent)})
    assert done.returncode == 0, done.stderr
    return folder


def write_year(file, lifts, seed):
    """At the Harbour, so many reviews of each quarter complain of the lift."""
    source = random.Random(seed)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["review", "hotel", "date"])
        for hotel, quarter, number in product(["Harbour", "Park"], range(4), range(150)):
            said = [source.choice(SAID[theme]) for theme in source.sample([*SAID], 3)]
            said += [source.choice(LIFT)] * (hotel == "Harbour" and number < lifts[quarter])
            text = " ".join(f"{sentence} {source.choice(WHEN)}." for sentence in said)
            writer.writerow([text, hotel, f"2026-{3 * quarter + 1 + number % 3}-15"])
    return [file, "--by", "hotel", "--date", "date"]


def test_whole_opinions_make_themes_and_a_new_complaint_shows_under_last_years_list(base, tmp_path):
    calm, saved = write_year(tmp_path / "calm.csv", [0] * 4, 0), tmp_path / "themes.toml"
    found = json_of("insights", base, *calm, "--out", saved)
    reviews = {item["theme"]: item["reviews"] for item in found["complaints"]}
    # Each has about 510. This base takes "We waited an hour" for no complaint.
    assert min(reviews["Cleanliness"], reviews["Crashes and bugs"], 1.5 * reviews["Waiting"]) > 430
    assert {theme["name"] for theme in found["themes"]} == {*SAID}
    assert found["changes"] == []
    assert (
        json_of("insights", base, *calm, "--categories", saved)["complaints"] == found["complaints"]
    )

    rising = write_year(tmp_path / "rising.csv", [1, 9, 17, 40], 1)
    for flags in ([], ["--categories", saved]):
        result = json_of("insights", base, *rising, *flags)
        change = result["changes"][0]
        assert (change["kind"], change["theme"], change["group"]) == ("more", "Lift", "Harbour")
        (lift,) = (item for item in result["complaints"] if item["theme"] == "Lift")
        assert (lift["candidate"], 45 <= lift["reviews"] <= 67) == (bool(flags), True)
