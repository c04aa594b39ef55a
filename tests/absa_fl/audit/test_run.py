"""`absa-fl audit`: two whole audits, and single runs that are made to leak."""

import json
import re
from html import unescape

import numpy as np
import pytest

from absa_fl.audit.results import AuditReport, RareWords, doubts, render
from absa_fl.audit.run import Auditor, plan_runs
from absa_fl.config import presets
from absa_fl.config.resolve import resolve_settings
from absa_fl.data.pinned import SAMPLE
from absa_fl.privacy.redaction import Redactor
from client_app.node import AuditedNode
from tests.support.opinions import CATEGORIES, write_opinion_file
from tests.support.runs import command


@pytest.fixture(scope="module")
def tiny(encoder, topic_file):
    return "audit", "--encoder", encoder, "--topics", topic_file, "--epochs", 1


@pytest.fixture(scope="module")
def terms(tmp_path_factory):
    file = tmp_path_factory.mktemp("terms") / "terms.txt"
    file.write_text("battery\nsoup\nthe plot\n")
    return file


@pytest.fixture(scope="module")
def done(tiny, terms):
    flags = "--redact-terms", terms, "--label-epsilon", 1, "--canaries", 0, "--json"
    flags += "--batch-size", 96, "--rank", 8
    return command(*tiny, *flags, "--out", terms.with_name("page.html"), "--quote-examples")


@pytest.fixture(scope="module")
def result(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_split_mode_gives_everything_away(result, done):
    split = result["split"]
    assert (result["examples"], split["text"], split["labels"]) == (283, 1, 1)
    assert split["redactable_recovered"] == split["redactable"] > 10
    assert split["examples"][0]["text_read"] in done.stderr
    assert "Finding nothing is no proof" in done.stderr


def test_protections_keep_what_they_promise(result):
    protected = result["split_protected"]
    assert protected["labels_expected"] == pytest.approx(np.e / (np.e + 2))
    assert protected["labels"] == pytest.approx(protected["labels_expected"], abs=0.08)
    assert protected["redactable"] == result["split"]["redactable"]
    shown = [
        [one["text"] for one in result[row]["examples"]] for row in ("split", "split_protected")
    ]
    assert shown[0] == shown[1]
    assert protected["redactable_recovered"] == 0


def test_secure_mode_gives_no_more_than_guessing_and_the_control_does(result):
    secure = result["secure"]
    assert secure["text"] == 0
    assert secure["labels"] <= result["labels_by_guessing"] < 0.5
    assert secure["words"] <= secure["words_by_guessing"] < result["split"]["words"] == 1
    assert not RareWords(**secure["rare_words"]).beyond_guessing
    assert RareWords(**result["control"]["rare_words"]).beyond_guessing
    assert result["control"]["text_by_attack"]["changed rows"] == 1


@pytest.fixture
def leak_of(encoder, topic_file, tmp_path):
    """Records and attacks only the named one of an audit's runs."""

    def leak_of(name, examples, **values):
        values |= {"encoder": str(encoder), "topics": topic_file, "epochs": 1}
        settings = plan_runs(values, tmp_path)[name]
        auditor = Auditor(settings, examples, canaries=0, delta=1e-5)
        return auditor.leak(auditor.record(name, settings))

    return leak_of


def test_a_redaction_that_fails_is_found(leak_of, terms, monkeypatch):
    monkeypatch.setattr(Redactor, "__call__", lambda self, mention: mention)
    leak = leak_of("split_protected", 30, data=[SAMPLE / "laptops"], redact_terms=terms)
    assert leak.redactable_recovered > 0


def test_without_masks_a_lone_example_gives_its_label_away(leak_of):
    lone = {"examples": 3, "batch_size": 3, "round_steps": 1, "rank": 2, "dev_share": 0}
    assert leak_of("small_sums", **lone).labels_by_attack["the head's bias"] == 1
    assert leak_of("secure", **lone).labels < 1


def test_split_mode_gives_away_the_categories_and_secure_mode_sends_none(lexicon, tmp_path):
    file, page = write_opinion_file(tmp_path / "site.csv", 200, seed=0), tmp_path / "page.html"
    flags = "--find-aspects", "--data", file, "--encoder", lexicon["encoder"], "--epochs", 1
    flags += "--examples", 20, "--canaries", 0, "--rank", 2, "--out", page, "--json"
    done = command("audit", *flags)
    assert done.returncode == 0, done.stderr
    split, secure = (json.loads(done.stdout)[mode] for mode in ("split", "secure"))
    read = split["categories"]
    assert read["names_read"] == read["names"] == len(CATEGORIES)
    assert read["labels_read"] == read["labels"] > 20
    assert split["labels"] == 1  # That includes the complaints that name no aspect.
    assert secure["categories"] == read | {"names_read": 0, "labels_read": 0}
    for shown in (done.stderr, page.read_text()):
        assert f"{read['labels']} of {read['labels']}" in shown
    assert not any(name in page.read_text() for name in CATEGORIES)


def test_a_redacted_name_is_counted_and_never_sent(leak_of, tmp_path):
    (terms := tmp_path / "terms.txt").write_text("staff")
    given = {"data": [write_opinion_file(tmp_path / "site.csv", 200, seed=0)], "find_aspects": True}
    leak = leak_of("split_protected", 20, redact_terms=terms, **given)
    assert leak.redactable > leak.redactable_recovered == 0
    assert leak.categories.names_read == len(CATEGORIES) - 1


def test_a_node_that_tells_its_list_of_categories_is_found(leak_of, tmp_path, monkeypatch):
    monkeypatch.setattr(AuditedNode, "reports_private_metrics", True)
    file = write_opinion_file(tmp_path / "site.csv", 200, seed=0)
    read = leak_of("secure", 20, data=[file], find_aspects=True, rank=2).categories
    assert (read.names_read, read.labels_read) == (len(CATEGORIES), 0)


def test_quoted_examples_stay_text(result, terms, exact):
    report = AuditReport(**result)
    assert report.split.examples[0].text_read in unescape(terms.with_name("page.html").read_text())
    report.split.examples[0].text = "<script>soup</script>"
    page = render(report, resolve_settings(exact), "own", quote=True)
    assert "&lt;script&gt;soup" in page
    assert "<script" not in page


def test_a_failed_control_and_a_leak_in_secure_mode_are_warned_of(result):
    def warns(phrase, **changes):
        return phrase in " ".join(doubts(AuditReport(**result | changes)))

    for phrase, changes in {
        "failed on the control": {"control": result["secure"]},
        "gave away words": {"secure": result["control"]},
    }.items():
        assert warns(phrase, **changes)
        assert not warns(phrase)


@pytest.fixture(scope="module")
def audited(tiny, tmp_path_factory):
    page = tmp_path_factory.mktemp("audit") / "page.html"
    flags = "--examples", 6, "--canaries", 100, "--rank", 2, "--epsilon", 1
    flags += "--batch-size", 128
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets.PRIVATE, "sampling_rate", 0.9)  # So an epoch takes two steps.
        done = command(*tiny, *flags, "--out", page, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr, page.read_text()


@pytest.mark.slow
def test_canaries_catch_a_run_whose_noise_is_left_out_and_none_that_has_it(audited):
    result, said, _ = audited
    private, without = (result["membership"][key] for key in ("private", "without_noise"))
    assert private["epsilon_at_least"] < private["stated_epsilon"] <= 1
    assert without["epsilon_at_least"] > without["stated_epsilon"]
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


def test_a_fault_is_named_before_any_run(tiny, tmp_path):
    (file := tmp_path / "site.csv").write_text("a,b\n1,2\n")
    (page := tmp_path / "page.html").touch()
    for arguments, fault in [
        (["--data", file], "site.csv"),
        (["--examples", 0], "--examples is from 1"),
        (["--out", page], "Add --overwrite"),
        (["--out", file], "end its name with .html"),
        (["--quote-examples"], "Add --out"),
        (["--canaries", 3], "--canaries is 0, or from"),
        (["--delta", 1e-6], "delta has no use"),
    ]:
        refused = command(*tiny, *arguments)
        assert (refused.returncode, fault in refused.stderr) == (1, True)
