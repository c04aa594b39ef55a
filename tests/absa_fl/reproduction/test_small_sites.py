"""`absa-fl reproduce --setting small-sites`, on a tiny encoder and a few invented reviews."""

import json
from statistics import fmean

import numpy as np
import pytest
from defusedxml import ElementTree

import absa_fl
from absa_fl.reproduction import run
from absa_fl.reproduction import small_sites as sites
from absa_fl.reproduction import small_sites_summary as summaries
from absa_fl.reproduction.small_sites import Benchmark, Variant
from absa_fl.tasks.comparison import count_outcomes
from tests.support.runs import command, json_of, write_config

SETTING = ["reproduce", "--setting", "Small-Sites"]


def review(number):
    opinion, polarity = [("bad", "NEG"), ("warm", "NEU"), ("good", "POS")][number % 3]
    return f"The soup was {opinion} on day {number} .####[([1], [3], '{polarity}')]\n"


@pytest.fixture
def small(exact, tmp_path, monkeypatch):
    """Three domains stand in for the eight, and each curve has only its last point."""
    domains = sites.DOMAINS[:3]
    for module in (sites, run):
        monkeypatch.setattr(module, "DOMAINS", domains)
    for module in (sites, summaries):
        monkeypatch.setattr(module, "SIZES", (150,))
        monkeypatch.setattr(module, "FEDERATIONS", (3,))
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


@pytest.mark.slow
def test_it_trains_every_way_once_and_draws_the_result(small, tmp_path):
    result = json_of(*small)
    for task, measure in {"finding": "pair F1", "polarity": "macro-F1"}.items():
        ways = result["tasks"][task]["against_alone"]
        assert [*ways] == ["split", "secure", "adapted"]
        for way in [*ways.values(), result["tasks"][task]["memory_effect"]]:
            scored = [(site["measure"], site["rows"]) for site in way["sites"].values()]
            assert scored == [(measure, 6)] * 3

    models = [
        absa_fl.load(folder, precision="fp32")
        for folder in tmp_path.glob("out/.absa-fl-trials/*/model")
    ]
    scores = [one.evaluate(tmp_path / "out/sites/150/book") for one in models]
    (shared,) = (one for one in scores if "pairs" not in one)
    split = result["tasks"]["polarity"]["against_alone"]["split"]
    assert split["sites"]["book"]["score"] == pytest.approx(shared["macro_f1"])

    marks = ElementTree.parse(result["picture"]).findall(".//{*}circle/{*}title")
    assert len(marks) == 2 * 3 + 1 + 1
    again = command(*small, "--json")
    assert "Starting" not in again.stderr
    assert json.loads(again.stdout) == result


def test_each_gain_is_over_its_own_baseline():
    def outcomes(wrong):
        rows = np.arange(90)
        return count_outcomes(90, rows, rows % 3, np.eye(3)[(rows + (rows < wrong)) % 3])

    # Each variant gets another number of texts wrong, in all classes alike, and so does each site.
    wrong = {variant: 3 * number for number, variant in enumerate(sites.variants())}
    by_site = {
        variant: {site: outcomes(count + 3 * number) for number, site in enumerate(sites.DOMAINS)}
        for variant, count in wrong.items()
    }
    summary = summaries.summarise(Benchmark.plan([], {}, None), by_site)
    polarity, of = summary.tasks["polarity"], Variant.of
    for result, variant, baseline in [
        (polarity.against_alone["secure"], of("polarity", "secure"), of("polarity", "alone")),
        (polarity.memory_effect, of("polarity", "split"), of("polarity", "no memory")),
        (summary.by_reviews["25"], of("finding", "split", 25), of("finding", "alone", 25)),
        (summary.by_sites["2"], Variant("finding", "split", 150, 2), of("finding", "alone")),
    ]:
        assert result.gain == pytest.approx((wrong[baseline] - wrong[variant]) / 90)
        assert result.score == pytest.approx(fmean(site.score for site in result.sites.values()))
        assert result.interval[0] < result.gain < result.interval[1]
    whole = summary.tasks["finding"].against_alone["split"]
    assert summary.by_reviews["150"] == summary.by_sites["8"] == whole
    marks = ElementTree.fromstring(summaries.draw(summary)).findall(".//{*}circle/{*}title")
    assert len(marks) == 2 * 8 + 3 + 3


def test_the_sites_are_those_of_dmaste(real_data, monkeypatch):
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    sites.check_sites_present()
    for domain in sites.DOMAINS:
        own = sites.own_reviews(domain, sites.REVIEWS)
        assert len(own) == 150
        assert not set(own) & set(sites.reviews_of(domain, "test"))


def test_every_variant_scores_each_site_once_and_has_valid_settings():
    benchmark = Benchmark.plan([], {}, None)
    for variant in sites.variants():
        assert tuple(site for group in variant.groups() for site in group) == sites.DOMAINS
    secure = benchmark.settings(Variant.of("finding", "secure"), sites.DOMAINS, 0)
    assert (secure.preset, secure.mode.name, secure.federation.nodes) == ("quick", "secure", 8)


def test_faults_come_before_any_training(tmp_path):
    assert "Add --download" in command(*SETTING, "--out", tmp_path / "out").stderr
    assert "Run the other settings apart" in command(*SETTING, "--setting", "fl").stderr
    config = write_config(tmp_path, {"epochs": 2})
    assert "sets epochs itself" in command(*SETTING, "--config", config).stderr
    assert not (tmp_path / "out").exists()
