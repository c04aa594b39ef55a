"""`absa-fl reproduce --setting small-sites`, on a tiny encoder and a few invented reviews."""

import json
import tomllib
from statistics import fmean

import numpy as np
import pytest
from defusedxml import ElementTree

import absa_fl
from absa_fl.data.base_data import public_files
from absa_fl.data.pinned import pinned_named
from absa_fl.reproduction import small_sites_data as data
from absa_fl.reproduction.small_sites import WAYS, Benchmark, Variant, variants
from absa_fl.reproduction.small_sites_picture import draw
from absa_fl.reproduction.small_sites_summary import Result, show, summarise
from absa_fl.tasks.comparison import count_outcomes, matches_in
from absa_fl.tasks.metrics import CATEGORIES, PAIRS, QUADS
from tests.support.runs import command, json_of, write_config

SETTING = ["reproduce", "--setting", "Small-Sites"]
TEXTS = 200


def course_review(number):
    words, polarity = [("bad", "negative"), ("warm", "neutral"), ("good", "positive")][number % 3]
    category = ["course quality", "faculty general"][number % 2]
    return f"The talk was {words} on day {number} .####{[['talk', category, polarity, words]]}\n"


def product_review(number):
    words, polarity = [("bad", "NEG"), ("warm", "NEU"), ("good", "POS")][number % 3]
    return f"The soup was {words} on day {number} .####[([1], [3], '{polarity}')]\n"


@pytest.fixture
def small(encoder, base, tmp_path, monkeypatch):
    """The command, with three sites of a few reviews in each study."""
    monkeypatch.setattr(data, "SITES", 3)
    monkeypatch.setattr(data, "TRADES", data.TRADES[:3])
    monkeypatch.setattr(data, "are_present", lambda files, folder: True)
    monkeypatch.setenv("ABSA_FL_DATA", str(tmp_path / "data"))
    files = {
        "quads/oats/coursera/train.txt": map(course_review, range(60)),
        "quads/oats/coursera/dev.txt": map(course_review, range(100, 112)),
    }
    for trade in data.TRADES:
        files[f"spans/dmaste/{trade}/dev.txt"] = map(product_review, range(20))
        files[f"spans/dmaste/{trade}/test.txt"] = map(product_review, range(20, 32))
    for name, lines in files.items():
        (file := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(lines))
    own = {"encoder": str(encoder), "start_data": "corpus", "precision": "fp32", "max_steps": 2}
    return [*SETTING, "--config", write_config(tmp_path, own), "--out", tmp_path / "out"]


@pytest.mark.slow
def test_it_trains_what_is_asked_for_once_and_sums_up_all_that_has_finished(small, base, tmp_path):
    first = json_of(*small, "--study", "one-trade", "--way", "adapted")
    assert [*first["tasks"]["quads"]["scores"]] == ["secure", "adapted"]
    assert not first["tasks"]["quads"]["against_alone"]
    assert first["bytes_per_node"]["one-trade"]["secure"] > 0

    ways = "--way", "base", "--way", "alone", "--way", "secure"
    done = command(*small, "--study", "one-trade", "--study", "category-lists", *ways, "--json")
    # The base, three sites alone, the two with other lists, and the federation of those.
    assert done.stderr.count("Starting") == 1 + 3 + 2 + 1
    result = json.loads(done.stdout)
    for task, measure in {"finding": "pair F1", "quads": "quad F1", "polarity": "macro-F1"}.items():
        against_alone = result["tasks"][task]["against_alone"]
        assert [*against_alone] == ["base", "secure", "adapted"]
        scored = [
            (site["measure"], site["rows"]) for site in against_alone["secure"]["sites"].values()
        ]
        assert scored == [(measure, 12)] * 3
    by_list = result["category_lists"]["categories"]["against_alone"]["secure"]["sites"]
    assert [*by_list] == ["full", "entities", "attributes"]

    (shared,) = tmp_path.glob("out/.absa-fl-trials/*/*/model")
    assert tomllib.loads((shared.parent / "settings.toml").read_text())["mode"] == "secure"
    for way, model in {"base": base, "secure": shared}.items():
        scores = absa_fl.load(model, precision="fp32").evaluate(
            tmp_path / "out/sites/tests/full", split="test"
        )
        assert result["tasks"]["polarity"]["scores"][way] == pytest.approx(scores["macro_f1"])
    assert len(ElementTree.parse(result["picture"]).findall(".//{*}circle/{*}title")) == 2 * 2 * 3

    again = command(*small, "--study", "one-trade", *ways, "--json")
    assert "Starting" not in again.stderr
    assert json.loads(again.stdout) == result


def outcomes(wrong, kinds=(PAIRS, QUADS, CATEGORIES)):
    """Each text has one opinion. So many of the first are wrong, and as quads twice as many."""
    rows = np.arange(TEXTS)
    counts = count_outcomes(TEXTS, rows, rows % 3, np.eye(3)[rows % 3])
    for kind in kinds:
        matches_in(counts)[:, kind] = 1
        matches_in(counts)[: wrong * (2 if kind == QUADS else 1), kind, 0] = 0
    return counts


def test_each_gain_is_over_its_own_baseline_and_by_its_own_measure(capsys):
    wrong = {variant: 90 - 4 * number for number, variant in enumerate(variants())}
    wrong[Variant("privacy", "secure", 1400)] = 0

    def result(variant):
        kinds = [PAIRS] if variant.study == "other-trades" else [PAIRS, QUADS]
        sites = range(variant.sites)
        return Result({str(site): outcomes(wrong[variant] + site, kinds) for site in sites}, None)

    summary = summarise(Benchmark.plan([], {}, None), {key: result(key) for key in wrong})
    main, trades = Variant("one-trade", "alone"), Variant("other-trades", "alone", 150, 4)
    private, curve = Variant("privacy", "base", 1400), Variant("curves", "alone")
    quads, privacy = summary.tasks["quads"], summary.privacy["finding"]
    for found, baseline, changes, factor in [
        (summary.tasks["finding"].against_alone["split"], main, {"way": "split"}, 1),
        (quads.against_alone["secure"], main, {"way": "secure"}, 2),
        (quads.against_split["secure"], main._replace(way="split"), {"way": "secure"}, 2),
        (summary.other_trades["finding"].against_alone["secure"], trades, {"way": "secure"}, 1),
        (privacy.against_base["epsilon-3"], private, {"way": "epsilon-3"}, 1),
        (summary.by_reviews["75"], curve._replace(lines=75), {"way": "split"}, 1),
        (summary.by_sites["2"], curve, {"way": "split", "sites": 2}, 1),
    ]:
        fewer = wrong[baseline] - wrong[baseline._replace(**changes)]
        assert found.gain == pytest.approx(factor * fewer / TEXTS)
        assert found.score == pytest.approx(fmean(site.score for site in found.sites.values()))
        assert found.interval[0] < found.gain < found.interval[1]
    left = wrong[private._replace(way="epsilon-8")] / wrong[private]
    assert privacy.gap_closed["epsilon-8"] == pytest.approx(1 - left)
    assert [*summary.other_trades] == ["finding", "polarity"]

    marks = ElementTree.fromstring(draw(summary)).findall(".//{*}circle/{*}title")
    assert len(marks) == 2 * 5 + 2 * 5 + 4
    show(summary)
    assert "gap closed at epsilon-3" in "".join(capsys.readouterr())


def test_sites_with_the_same_test_texts_are_no_independent_witnesses():
    def mean(study, key):
        results = {
            Variant(study, way): Result(dict.fromkeys("abcde", outcomes(wrong, [PAIRS])), None)
            for way, wrong in {"alone": 80, "secure": 20}.items()
        }
        summary = summarise(Benchmark.plan([], {}, None), results)
        return getattr(summary, key)["finding"].against_alone["secure"]

    same, apart = mean("one-trade", "tasks"), mean("other-trades", "other_trades")
    assert same.interval[1] - same.gain == pytest.approx(same.sites["a"].margin)
    assert apart.interval[1] - apart.gain < 0.6 * same.sites["a"].margin


def test_no_site_trains_on_a_test_text_or_on_anothers_lines(real_data, monkeypatch):
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    data.check_present()
    assert not {*public_files()} & {
        *pinned_named(["quads/oats/coursera/", *(f"spans/dmaste/{name}/" for name in data.TRADES)])
    }
    sites, trades = data.one_trade(), data.other_trades()
    assert [len(site.train) for site in sites + trades] == [1400] * 5 + [150] * 4
    with_lists = data.with_own_lists([site.first(300) for site in sites])
    for site in sites + trades + with_lists:
        train, test = ({line.split("####")[0] for line in part} for part in (site.train, site.test))
        assert not train & test
    # A few short sentences, such as "Great course !", were written more than once.
    assert len({line for site in sites for line in site.train}) > 0.95 * 5 * 1400
    assert with_lists[0] == sites[0].first(300)
    assert [len(site.categories) for site in with_lists] == [30, 7, 11, 30, 14]


def test_every_way_starts_from_the_same_base(tmp_path):
    benchmark = Benchmark.plan([], {"preset": "best"}, None)
    folders = [tmp_path / name for name in "abc"]
    ways = {way: benchmark.settings(way, folders, 0) for way in WAYS}
    starts = {(run.preset, run.model.from_base, run.model.start_data) for run in ways.values()}
    assert starts == {("best", "yes", "public")}
    assert (ways["epsilon-8"].mode.name, ways["epsilon-8"].protection.epsilon) == ("secure", 8)


def test_faults_come_before_any_training(tmp_path):
    assert "Add --download" in command(*SETTING, "--out", tmp_path / "out").stderr
    assert "Run the other settings apart" in command(*SETTING, "--setting", "fl").stderr
    assert "Choose from one-trade" in command(*SETTING, "--study", "one").stderr
    assert "from base, secure" in command(*SETTING, "--study", "privacy", "--way", "alone").stderr
    assert "--setting small-sites" in command("reproduce", "--way", "alone").stderr
    config = write_config(tmp_path, {"epochs": 2})
    assert "sets epochs itself" in command(*SETTING, "--config", config).stderr
    assert not (tmp_path / "out").exists()
