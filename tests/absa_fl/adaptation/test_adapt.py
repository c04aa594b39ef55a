"""`absa-fl adapt`, on tiny encoders."""

import csv
import json
import shutil
import tomllib
from pathlib import Path

import pytest

import absa_fl
from absa_fl.adaptation.plan import plan
from absa_fl.config.manifest import Manifest, PrivateRun
from absa_fl.core import events, interrupt
from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.events import StepFinished
from tests.support.files import as_csv
from tests.support.runs import command, json_of, metrics, simulate, write_config
from tests.support.spans import write_lexicon_file
from tests.support.tiny import sample_examples

FILMS = SAMPLE / "films"


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    return ["--config", write_config(tmp_path_factory.mktemp("brief"), {"max_steps": 3})]


@pytest.fixture(scope="module")
def thorough(tmp_path_factory):
    given = {"epochs": 6, "learning_rate": 1e-2, "dropout": 0.0, "precision": "fp32"}
    return ["--config", write_config(tmp_path_factory.mktemp("thorough"), given)]


def test_a_member_is_scored_on_the_rows_that_the_run_held_out(reference, brief, tmp_path):
    done = command("adapt", reference, "--data", FILMS, "--out", tmp_path, *brief, "--json")
    result, test = json.loads(done.stdout), metrics(reference)["datasets"]["films"]["test"]
    assert result["details"]["shared"]["confusion"] == test["confusion"]
    assert result["scores"]["shared"] == pytest.approx(test["macro_f1"])
    assert all(0 <= result["scores"][name] <= 1 for name in ("alone", "adapted"))
    assert (result["examples"], result["verdict"]) == (25, "too few rows to tell")
    assert "rows would show a difference" in done.stderr
    assert result == json.loads((tmp_path / "adapt.json").read_text())
    assert result["kept"] == "shared"
    assert Manifest.read(tmp_path / "model") == Manifest.read(reference / "model")
    assert {file.name for file in tmp_path.iterdir()} <= {"model", "adapt.json", ".lock"}


def test_redaction_finds_the_rows_that_a_redacting_node_held_out(exact, brief, tmp_path):
    rows = [[f"Ask a{n}@example.org about soup {n}", "soup", n % 3 - 1] for n in range(150)]
    with (file := tmp_path / "site.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["text", "aspect", "label"], *rows])
    run = simulate(exact, data=[file], redact=True, max_steps=2, out=tmp_path / "run")
    held_out = metrics(run)["datasets"]["site"]["test"]["confusion"]

    flags = "adapt", run, "--data", file, "--out", tmp_path / "out", *brief
    assert "with its --redact" in command(*flags).stderr
    assert json_of(*flags, "--redact")["details"]["shared"]["confusion"] == held_out


def test_joining_pays_where_a_site_cannot_learn_alone(lexicon_run, brief, tmp_path):
    file = write_lexicon_file(tmp_path / "site.csv", 60, seed=7)
    flags = "--data", file, "--out", tmp_path / "out", "--folds", 2, *brief
    done = command("adapt", lexicon_run, *flags)
    assert "Joining pays" in done.stdout
    result = json.loads((tmp_path / "out/adapt.json").read_text())
    assert (result["measure"], result["verdict"], result["kept"]) == ("pair F1", "better", "shared")
    whole = absa_fl.load(lexicon_run).evaluate(file)
    assert (result["examples"], result["warnings"]) == (whole["examples"], [])
    assert result["details"]["shared"]["pairs"] == whole["pairs"]


@pytest.mark.parametrize("folds", [[], ["--folds", 2]], ids=["held-out", "folds"])
def test_a_model_that_is_really_better_is_kept(folds, lexicon_run, thorough, tmp_path):
    """Here the soup is bad and the waiter good, unlike in all that the shared model has seen."""
    file = write_lexicon_file(tmp_path / "site.csv", 450, seed=8)
    swapped = file.read_text().replace("positive", "?").replace("negative", "positive")
    file.write_text(swapped.replace("?", "negative"))
    result = json_of(
        "adapt", lexicon_run, "--data", file, "--out", tmp_path / "out", *thorough, *folds
    )
    assert result["kept"] != "shared"
    assert result["scores"][result["kept"]] == max(result["scores"].values())
    assert absa_fl.load(tmp_path / "out").evaluate(file, split="test")["pairs"]["f1"] > 0.7
    assert Manifest.read(tmp_path / "out/model").base_encoder is None  # That would be a path.
    card = (tmp_path / "out/model/README.md").read_text()
    assert card.count("- Split mode") == {"alone": 1, "adapted": 2}[result["kept"]]
    assert str(tmp_path) not in card


def test_folds_on_a_file_that_the_model_has_learnt_are_refused(exact, tmp_path):
    file, brief = (
        FILMS / "train.txt",
        ["--config", write_config(tmp_path, {"max_steps": 1, "dev_share": 0})],
    )
    run = simulate(exact, data=[file], epochs=25, dev_share=0, out=tmp_path / "run")
    done = command("adapt", run, "--data", file, "--out", tmp_path / "out", "--folds", 2, *brief)
    assert (done.returncode, "has learnt from this file" in done.stderr) == (1, True)


def with_lineage(model, folder, change):
    copy = shutil.copytree(model, folder / "model")
    manifest = Manifest.read(copy)
    manifest.model_copy(update={"lineage": change(manifest.lineage[-1])}).write(copy)
    return copy


def after_a_private_run(start):
    privacy = PrivateRun(epsilon=3, delta=1e-5, by_person=False, every_node=True, start=start)
    return lambda run: [run.model_copy(update={"privacy": privacy, "sample": False})]


def test_training_alone_has_a_private_runs_public_start(
    reference, encoder, real_data, tmp_path, monkeypatch
):
    model = with_lineage(reference / "model", tmp_path, after_a_private_run("public"))
    given = model, {"data": [FILMS]}, None, str(encoder)
    assert "Add --download" in plan(*given).why_not_alone
    monkeypatch.setenv("ABSA_FL_DATA", str(real_data))
    assert plan(*given).alone.public_start


def test_training_alone_begins_with_the_sample_if_the_shared_model_did(
    reference, encoder, brief, tmp_path, monkeypatch
):
    model = with_lineage(reference / "model", tmp_path, after_a_private_run("sample"))
    monkeypatch.setattr("absa_fl.simulation.trials.Trials.remove", lambda self: None)
    json_of(
        "adapt", model, "--data", FILMS, "--encoder", encoder, "--out", tmp_path / "out", *brief
    )
    trials = [tomllib.loads(one.read_text()) for one in tmp_path.glob("out/.*/*/settings.toml")]
    (first,) = (one for one in trials if "start-from" not in one)
    assert [Path(path).parent for path in first["data"]] == [SAMPLE / "spans"] * 3
    assert sum(".absa-fl-trials" in one.get("start-from", "") for one in trials) == 1


def test_the_benchmarks_gain_does_not_pass_for_that_of_joining(reference, encoder, tmp_path):
    def began_with_them(run):
        return [run.model_copy(update={"benchmarks": ["LAP14"], "sample": False}), run]

    model = with_lineage(reference / "model", tmp_path, began_with_them)
    assert plan(model, {"data": [FILMS]}, None, str(encoder)).alone is None
    assert plan(model, {"data": [FILMS]}, None, str(reference)).alone


def test_a_file_of_one_class_keeps_the_shared_model(reference, thorough, tmp_path):
    rows = [
        [f"{one.text} ({n})", one.aspect, "positive"] for n in "ab" for one in sample_examples()
    ]
    (file := tmp_path / "site.csv").write_text(as_csv([["text", "aspect", "label"], *rows]))
    done = command("adapt", reference, "--data", file, "--out", tmp_path / "out", *thorough)
    result = json.loads((tmp_path / "out/adapt.json").read_text())
    assert result["scores"]["adapted"] == 1 > result["scores"]["shared"]
    assert (result["kept"], result["verdict"]) == ("shared", "too few rows to tell")
    assert "one answer to everything" in " ".join(done.stdout.split())


def test_without_the_pretrained_encoder_the_rest_is_done(reference, encoder, brief, tmp_path):
    model = shutil.copytree(reference / "model", tmp_path / "model")
    flags = "--data", FILMS, "--out", tmp_path / "out", "--overwrite", *brief
    result = json_of("adapt", model, *flags)
    assert (result["scores"]["alone"], result["verdict"]) == (None, "not compared")
    assert "--encoder" in result["warnings"][0]
    assert json_of("adapt", model, *flags, "--encoder", encoder)["scores"]["alone"] is not None
    assert "add --download" in command("adapt", model, *flags, "--encoder", "no/such").stderr


def test_it_goes_on_where_it_was_stopped(reference, brief, tmp_path):
    flags = reference, "--data", FILMS, *brief, "--out"
    steps = []

    def stop(event):
        steps.extend([event] * isinstance(event, StepFinished))
        if len(steps) == 4:
            interrupt.request()

    with events.listening(stop):
        stopped = command("adapt", *flags, tmp_path / "cut")
    assert (stopped.returncode, "The same command" in stopped.stderr) == (130, True)
    again = command("adapt", *flags, tmp_path / "cut", "--json")
    assert "Training alone" not in again.stderr
    whole = json_of("adapt", *flags, tmp_path / "whole")
    assert json.loads(again.stdout)["details"] == whole["details"]


def test_nothing_of_the_owners_is_replaced(reference, brief, tmp_path):
    def refusal(model, out, *flags):
        done = command("adapt", model, "--data", FILMS, "--out", out, *brief, *flags)
        assert done.returncode == 1
        return done.stderr

    run = shutil.copytree(reference, tmp_path / "run")
    assert "would remove the input" in refusal(run, run, "--overwrite")
    assert "which `adapt` did not write" in refusal(reference, run, "--overwrite")
    assert "is a model" in refusal(reference, run / "model" / "inner")
    json_of("adapt", run, "--data", FILMS, "--out", out := tmp_path / "out", *brief)
    assert "already holds a result" in refusal(run, out)
    (out / "model/notes.txt").write_text("mine")
    assert "notes.txt" in refusal(run, out, "--overwrite")
    assert "--folds is from 2 to 20" in refusal(run, tmp_path / "new", "--folds", 1)
    config = write_config(tmp_path, {"mode": "secure"})
    assert "no use for mode" in refusal(run, tmp_path / "new", "--config", config)
    assert not (tmp_path / "new").exists()
