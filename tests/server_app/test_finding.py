"""Runs with --find-aspects."""

import shutil

import numpy as np
import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds, records
from absa_fl.model.encoder import load_encoder
from client_app.app import app
from tests.support.files import site_folder
from tests.support.nodes import altering, failing_at
from tests.support.owned import own_node
from tests.support.runs import (
    SITES,
    assert_same_run,
    command,
    json_of,
    last_weights,
    metrics,
    simulate,
    write_config,
)
from tests.support.sites import Sites, serve
from tests.support.spans import write_lexicon_file

SPANS = {name: site_folder(name, spans=True) for name in SITES}
ON_A_CPU = {"device": "cpu", "precision": "fp32"}
MATCHES = "terms", "pairs", "triplets"


def test_the_samples_notice_gives_a_command_that_finds_aspects(finding_reference):
    assert metrics(finding_reference)["data"]["notice"].endswith("--find-aspects")


def test_a_resumed_run_equals_an_uninterrupted_one(finding, finding_reference, tmp_path):
    with pytest.raises(AbsaError, match="The run is saved after step 2"):
        simulate(finding, failing_at(kinds.TRAIN, 70), window=1, out=tmp_path)
    assert_same_run(simulate({"resume": True}, out=tmp_path), finding_reference)


def test_owners_nodes_learn_the_same_in_windows_of_8_and_across_a_restart(
    finding, finding_reference, tmp_path
):
    def restart(sites, name, kind, count):
        if (name, kind, count) == ("films", kinds.EVALUATE, 1):
            sites.restart(name)

    run = serve(Sites(restart, data=SPANS), finding, window=8, min_nodes=3, out=tmp_path)
    assert_same_run(run, finding_reference)


@pytest.mark.parametrize("mode", ["split", "secure"])
def test_the_runs_scores_are_those_of_extract(mode, lexicon_run, tmp_path):
    # The second half lacks some marks, so that the model is sometimes counted wrong.
    file = write_lexicon_file(tmp_path / "site.csv", 100, seed=1)
    second_half = write_lexicon_file(tmp_path / "more.csv", 100, 2, first_mark_only=True)
    file.write_bytes(file.read_bytes() + second_half.read_bytes().partition(b"\n")[2])
    given = {"start_from": lexicon_run, "mode": mode, "data": [file], "nodes": 3, "max_steps": 2}
    result = metrics(run := simulate(ON_A_CPU, **given, out=tmp_path / "run"))
    reported = result["datasets"]["site"]["test"]
    evaluated = json_of("evaluate", run, file, "--split", "test", "--precision=fp32")
    assert {key: evaluated[key] for key in reported} == reported
    assert reported["threshold"] == result["datasets"]["site"]["dev"]["threshold"]
    assert reported["pairs"]["f1"] > 0.3
    assert reported["triplets"]["f1"] < 1
    assert "without an aspect" in result["server_sees"]
    assert f"{100 * reported['pairs']['f1']:.2f}" in (run / "report.html").read_text()


def test_each_site_teaches_what_it_has(lexicon, lexicon_run, tmp_path):
    """The site that marks one target is much the largest, and would undo what the start knows."""
    files = [
        write_lexicon_file(tmp_path / "full.csv", 60, 1),
        write_lexicon_file(tmp_path / "plain.csv", 30, 2, opinions=False),
        write_lexicon_file(tmp_path / "single.csv", 400, 3, opinions=False, first_mark_only=True),
    ]
    given = {"start_from": lexicon_run, "data": files, "learning_rate": 1e-2, "max_steps": 20}
    reading = {"single": {"incomplete_marks": True}}
    results = metrics(simulate(ON_A_CPU, **given, reading=reading, out=tmp_path / "told"))
    scores = {name: one["test"] for name, one in results["datasets"].items()}
    assert [[bool(one[kind]) for kind in MATCHES] for one in scores.values()] == [
        [True, True, True],
        [True, True, False],
        [False, False, False],
    ]
    assert scores["full"]["pairs"]["f1"] > 0.95
    with pytest.raises(AbsaError, match=r"single\.csv.*add --incomplete-marks"):
        simulate(lexicon, data=files, out=tmp_path / "untold")


def test_a_line_of_a_few_words_needs_less_confidence(lexicon_run, tmp_path):
    manifest = Manifest.read(folder := shutil.copytree(lexicon_run / "model", tmp_path / "model"))
    strict = manifest.extraction.model_copy(update={"threshold": 1.0})
    manifest.model_copy(update={"extraction": strict}).write(folder)
    model, text = absa_fl.load(folder), "lovely soup\nthe waiter was rude today"
    assert [one["aspect"] for one in model.extract(text)[0]["aspects"]] == ["soup"]
    assert not model.extract(text, threshold=1.0)[0]["aspects"]


def test_without_opinions_it_gives_none_and_without_complete_marks_it_refuses(lexicon, tmp_path):
    file = write_lexicon_file(tmp_path / "site.csv", 100, 1, opinions=False)
    run = simulate(lexicon, data=[file], out=tmp_path / "run")
    (result,) = absa_fl.load(run).extract("the soup was lovely")
    assert [(one["aspect"], one["opinions"]) for one in result["aspects"]] == [("soup", [])]
    with pytest.raises(AbsaError, match="Every data set has incomplete marks"):
        simulate(lexicon, data=[file], incomplete_marks=True, out=tmp_path / "other")


def test_it_starts_from_either_kind_of_model(reference, lexicon_run, tmp_path):
    few = {"max_steps": 2, "learning_rate": 1e-6}
    run = simulate(few, start_from=reference, find_aspects=True, out=tmp_path / "first")
    before, after = last_weights(reference), last_weights(run)
    assert np.abs(after["head.weight"] - before["head.weight"]).max() < 1e-4
    assert absa_fl.load(run).extract("Hot soup")[0]["text"] == "Hot soup"

    file = write_lexicon_file(tmp_path / "site.csv", 60, 1, opinions=False)
    given = {"start_from": lexicon_run, "data": [file], "incomplete_marks": True}
    (result,) = absa_fl.load(simulate(few, **given, out=tmp_path / "second")).extract("lovely soup")
    assert result["aspects"][0]["opinions"][0]["text"] == "lovely"
    with pytest.raises(AbsaError, match="find-aspects: start-from takes it"):
        resolve_settings(given | {"find_aspects": False})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"label_epsilon": 2}, "label-epsilon cannot go with find-aspects"),
        ({"pooling": "sentence"}, "needs aspect pooling"),
        ({"benchmark": "twitter"}, "has the benchmarks LAP14 and REST14"),
    ],
)
def test_settings_that_cannot_hold_are_refused(given, message):
    with pytest.raises(AbsaError, match=message):
        resolve_settings({"find_aspects": True} | given)


def test_an_owners_node_with_label_noise_sends_nothing(capsys):
    ask, finding = own_node(**{"label-epsilon": 2}), {"find_aspects": True}
    assert ask(kinds.HELLO, finding).error.code == kinds.NOT_READY
    assert "label-epsilon cannot go with find-aspects" in capsys.readouterr().out
    featurizer = {"tokenizer_json": "", "topic_vocab": [], "max_length": 16}
    assert ask(kinds.ENCODE, finding | featurizer).error.reason.startswith("label-epsilon cannot")


def test_only_a_run_that_finds_aspects_uses_the_texts_without_one(capsys):
    def rows(find_aspects, **config):
        reply = own_node(data=str(SPANS["films"]), **config)(
            kinds.HELLO, {"find_aspects": find_aspects}
        )
        return records.unpack(reply.content).fields["datasets"]["node"]["test"]

    assert (rows(True), rows(True, **{"incomplete-marks": True})) == (24, 20)
    assert "120 of this node's sentences, of which 20" in capsys.readouterr().out
    assert rows(False) == 26


def test_redaction_covers_texts_without_an_aspect(finding, encoder, tmp_path):
    (terms := tmp_path / "terms.txt").write_text("sister\nsoup\n")
    vocabulary, sent = load_encoder(str(encoder)).tokenizer.vocab, set()

    def tap(message, context):
        reply = app(message, context)
        sent.update(records.unpack(reply.content).arrays.get("tokens", ()))
        return reply

    simulate(finding, tap, epochs=1, batch_size=128, redact_terms=terms, out=tmp_path / "run")
    assert vocabulary["waiter"] in sent
    assert not sent & {vocabulary["sister"], vocabulary["soup"]}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("heads", lambda heads: heads + 8),
        ("partners", lambda spans: spans + 60),
        ("confusion", lambda counts: counts + 1),
    ],
)
def test_an_impossible_answer_is_refused(name, change, finding, tmp_path):
    with pytest.raises(AbsaError, match=f"sent .*`{name}`"):
        simulate(finding, altering(name, change), nodes=1, max_steps=1, out=tmp_path)


def test_the_audit_reads_every_text_and_label_in_split_mode(encoder, topic_file):
    tiny = "--encoder", encoder, "--topics", topic_file, "--epochs", 1, "--canaries", 10
    tiny += "--batch-size", 64, "--rank", 2
    result = json_of("audit", "--find-aspects", "--redact", "--examples", 20, *tiny)
    assert result["examples"] == 3 * 20
    assert result["split"]["labels"] == 1
    assert result["split"]["text"] > 0.97
    assert result["secure"]["text"] < 0.1 < result["control"]["text"]


def test_a_data_folder_with_only_the_polarity_benchmarks_says_what_it_lacks(
    finding, small_benchmarks, monkeypatch, tmp_path
):
    small_benchmarks(monkeypatch)
    monkeypatch.setattr("absa_fl.data.datasets.is_present", lambda group, _: group == "benchmarks")
    done = command(
        "simulate", "--config", write_config(tmp_path, finding), "--out", tmp_path / "run"
    )
    assert (done.returncode, "Add --download" in done.stderr) == (1, True)
