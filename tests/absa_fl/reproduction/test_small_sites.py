"""`absa-fl reproduce --setting small-sites`, on a tiny encoder and a few invented reviews."""

import json
from statistics import fmean

import pytest
from defusedxml import ElementTree

import absa_fl
from absa_fl.reproduction import small_sites as plan
from absa_fl.reproduction import small_sites as sites
from absa_fl.reproduction.small_sites import Benchmark, Variant
from tests.support.runs import command, json_of, write_config

SETTING = ["reproduce", "--setting", "Small-Sites"]


def review(number):
    opinion, polarity = [("bad", "NEG"), ("warm", "NEU"), ("good", "POS")][number % 3]
    return f"The soup was {opinion} on day {number} .####[([1], [3], '{polarity}')]\n"


@pytest.fixture
def small(exact, tmp_path, monkeypatch):
    """Four domains stand in for the eight, and two points for each curve's three."""
    domains = sites.DOMAINS[:4]
    for module in ("plan", "summary", "sites"):
        for name, value in {"DOMAINS": domains, "SIZES": (4, 150), "FEDERATIONS": (2, 4)}.items():
            monkeypatch.setattr(
                f"absa_fl.reproduction.small_sites.{module}.{name}", value, raising=False
            )
    monkeypatch.setattr("absa_fl.reproduction.run.SIZES", (4, 150))
    monkeypatch.setattr(sites, "is_present", lambda group, folder: True)
    monkeypatch.setenv("ABSA_FL_DATA", str(tmp_path / "data"))
    for domain in domains:
        sites.domain_folder(domain).mkdir(parents=True)
        for split, numbers in {"dev": range(9), "test": range(20, 26)}.items():
            (sites.domain_folder(domain) / f"{split}.txt").write_text("".join(map(review, numbers)))
    own = {name: exact[name] for name in ("encoder", "topics", "precision")}
    return [
        *SETTING,
        "--config",
        write_config(tmp_path, own, max_steps=1),
        "--out",
        tmp_path / "out",
    ]


def test_it_compares_every_way_draws_them_and_trains_nothing_twice(small, tmp_path):
    result = json_of(*small)
    for task, measure in {"finding": "pair F1", "polarity": "macro-F1"}.items():
        ways = result["tasks"][task]["against_alone"]
        assert [*ways] == ["split", "secure", "adapted"]
        for one in [*ways.values(), result["tasks"][task]["memory_effect"]]:
            assert [(site["measure"], site["rows"]) for site in one["sites"].values()] == [
                (measure, 6)
            ] * 4
            assert one["gain"] == pytest.approx(
                fmean(site["gain"] for site in one["sites"].values())
            )
            assert one["interval"][0] <= one["gain"] <= one["interval"][1]
    whole = result["tasks"]["finding"]["against_alone"]["split"]
    assert result["by_reviews"]["150"] == result["by_sites"]["4"] == whole

    models = [absa_fl.load(folder) for folder in tmp_path.glob("out/.absa-fl-trials/*/model")]
    scores = [one.evaluate(tmp_path / "out/sites/150/book") for one in models]
    (shared,) = (one for one in scores if "pairs" not in one)
    split = result["tasks"]["polarity"]["against_alone"]["split"]
    assert split["sites"]["book"]["score"] == pytest.approx(shared["macro_f1"])

    marks = ElementTree.parse(result["picture"]).findall(".//{*}circle/{*}title")
    assert len(marks) == 2 * 4 + 2 + 2
    again = command(*small, "--json")
    assert "Starting" not in again.stderr
    assert json.loads(again.stdout) == result


def test_the_sites_are_those_of_dmaste(real_data, monkeypatch):
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    sites.check_sites_present()
    for domain in sites.DOMAINS:
        own = sites.own_reviews(domain, sites.REVIEWS)
        assert len(own) == 150
        assert not set(own) & set(sites.reviews_of(domain, "test"))


def test_every_variant_scores_each_site_once_and_has_valid_settings():
    benchmark = Benchmark.plan([], {}, None)
    for variant in plan.variants():
        assert tuple(site for group in variant.groups() for site in group) == sites.DOMAINS
    secure = benchmark.settings(Variant.of("finding", "secure"), sites.DOMAINS, 0)
    assert (secure.preset, secure.mode.name, secure.federation.nodes) == ("quick", "secure", 8)


def test_faults_come_before_any_training(tmp_path):
    assert "Add --download" in command(*SETTING, "--out", tmp_path / "out").stderr
    assert "Run the other settings apart" in command(*SETTING, "--setting", "fl").stderr
    config = write_config(tmp_path, {"epochs": 2})
    assert "sets epochs itself" in command(*SETTING, "--config", config).stderr
    assert not (tmp_path / "out").exists()
