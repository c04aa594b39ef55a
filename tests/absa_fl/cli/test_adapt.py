"""`absa-fl adapt`, on tiny encoders."""

import csv
import json
import shutil

import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.events import StepFinished
from absa_fl.runtime import events, interrupt
from tests.support.runs import command, json_of, metrics, simulate, write_config
from tests.support.spans import write_lexicon_file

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

    def confusion(*flags):
        flags = "--data", file, "--out", tmp_path / "out", "--overwrite", *brief, *flags
        return json_of("adapt", run, *flags)["details"]["shared"]["confusion"]

    assert confusion("--redact") == held_out != confusion()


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


def test_folds_on_a_file_that_the_model_has_learnt_are_warned_of(exact, tmp_path):
    file, brief = (
        FILMS / "train.txt",
        ["--config", write_config(tmp_path, {"max_steps": 1, "dev_share": 0})],
    )
    run = simulate(exact, data=[file], epochs=25, dev_share=0, out=tmp_path / "run")
    result = json_of("adapt", run, "--data", file, "--out", tmp_path / "out", "--folds", 2, *brief)
    assert "probably learnt from this file" in result["warnings"][0]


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
