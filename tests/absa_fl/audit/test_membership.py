"""The canaries' bound, and a whole audit with an epsilon and a page."""

import json
import re

import numpy as np
import pytest
from scipy.special import expit

from absa_fl.audit.membership import judge, lower_bound
from absa_fl.config import presets
from absa_fl.privacy.canaries import Canary
from tests.support.runs import command


def test_the_bound_without_delta_is_that_of_a_coin():
    assert expit(lower_bound(100, 100, 100, 0, 0.05)) ** 100 == pytest.approx(0.05, rel=0.01)
    assert (
        0 < lower_bound(75, 100, 1000, 1e-4, 0.05) < lower_bound(75, 100, 100, 0, 0.05) < np.log(3)
    )
    assert lower_bound(50, 100, 100, 0, 0.05) == lower_bound(0, 100, 100, 1e-5, 0.05) == 0


def test_the_bound_stays_below_the_epsilon_of_randomised_response_and_comes_near():
    random, bounds = np.random.default_rng(0), []
    for _ in range(20):
        planted = random.random(400) < 0.5
        told = planted ^ (random.random(400) > expit(1.5))
        canaries = [Canary("", 0, bool(one)) for one in planted]
        bounds.append(
            judge({"told": told + random.random(400) / 2}, canaries, 1e-5).epsilon_at_least
        )
    assert np.mean(np.greater(bounds, 1.5)) <= 0.05
    assert np.median(bounds) > 1


@pytest.fixture(scope="module")
def audited(encoder, topic_file, tmp_path_factory):
    page = tmp_path_factory.mktemp("audit") / "page.html"
    tiny = "--encoder", encoder, "--topics", topic_file, "--examples", 12, "--canaries", 100
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets.PRIVATE, "private_steps", 6)
        patch.setitem(presets.PRIVATE, "sampling_rate", 0.9)
        done = command("audit", *tiny, "--rank", 2, "--epsilon", 1, "--out", page, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr, page.read_text()


def test_canaries_catch_a_run_whose_noise_is_left_out_and_none_that_has_it(audited):
    result, said, _ = audited
    private, without = (result["membership"][key] for key in ("private", "without_noise"))
    assert private["epsilon_at_least"] < private["stated_epsilon"] <= 1
    assert without["epsilon_at_least"] > without["stated_epsilon"] + 0.5
    assert result["membership"].keys() == {"split", "secure", "private", "without_noise"}
    assert result["private"]["text"] == result["private"]["words"] == 0
    assert "private, noise left out" in said
    assert "cannot check it" not in said


def test_the_page_is_dated_and_quotes_nothing(audited):
    result, _, page = audited
    assert re.search(r"20\d\d-\d\d-\d\d \d\d:\d\d UTC", page)
    assert "epsilon 1 and delta 1e-05" in page
    assert f"{result['membership']['private']['right']} of " in page
    assert not any(one["text"] in page for one in result["split"]["examples"])
    assert "/tmp" not in page


def test_quoted_examples_stay_text(encoder, topic_file, tmp_path):
    rows = "".join(f"<script>soup {n}</script>,soup,positive\n" for n in range(20))
    (file := tmp_path / "site.csv").write_text(f"text,aspect,polarity\n{rows}")
    tiny = "audit", "--encoder", encoder, "--topics", topic_file, "--data", file, "--epochs", 1
    page = tmp_path / "page.html"
    assert command(*tiny, "--canaries", 0, "--out", page, "--quote-examples").returncode == 0
    assert "&lt;script&gt;soup" in page.read_text()
    assert "<script" not in page.read_text()
    for arguments, fault in [
        (["--out", page], "Add --overwrite"),
        (["--out", file], "end its name with .html"),
        (["--quote-examples"], "Add --out"),
        (["--canaries", 3], "--canaries is 0, or from"),
        (["--delta", 1e-6], "delta has no use"),
    ]:
        assert fault in command(*tiny, *arguments).stderr
