"""`absa-fl adapt`, on tiny encoders."""

import json
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import absa_fl
from absa_fl.adaptation.plan import plan
from absa_fl.adaptation.run import adapt
from absa_fl.config.manifest import Manifest
from absa_fl.core import events, interrupt
from absa_fl.data.pinned import SAMPLE
from absa_fl.runs.events import StepFinished
from tests.absa_fl.adaptation.lineage import after_a_private_run, with_lineage
from tests.support.files import as_csv
from tests.support.opinions import CATEGORIES, REVIEW, write_opinion_file
from tests.support.runs import command, json_of, metrics, simulate, write_config
from tests.support.spans import write_lexicon_file

FILMS = SAMPLE / "films"


@pytest.fixture(scope="module")
def brief(tmp_path_factory):
    config = {"max_steps": 3, "precision": "fp32"}
    return ["--config", write_config(tmp_path_factory.mktemp("brief"), config)]


@pytest.fixture(scope="module")
def member(reference, brief, tmp_path_factory):
    """The folder and the output of `adapt` for a site that took part in the model's run."""
    out = tmp_path_factory.mktemp("member")
    return out, command("adapt", reference, "--data", FILMS, "--out", out, *brief, "--json")


def test_a_member_is_scored_on_the_rows_that_the_run_held_out(member, reference):
    out, done = member
    result, test = json.loads(done.stdout), metrics(reference)["datasets"]["films"]["test"]
    assert result["details"]["shared"]["confusion"] == test["confusion"]
    assert result["scores"]["shared"] == pytest.approx(test["macro_f1"])
    assert all(0 <= result["scores"][name] <= 1 for name in ("alone", "adapted"))
    assert (result["examples"], result["verdict"]) == (25, "too few rows to tell")
    assert "rows would show a difference" in done.stderr
    assert result == json.loads((out / "adapt.json").read_text())
    assert result["kept"] == "shared"
    assert Manifest.read(out / "model") == Manifest.read(reference / "model")
    assert {file.name for file in out.iterdir()} <= {"model", "adapt.json", ".lock"}


def test_only_the_rows_that_a_node_held_out_judge_its_model(exact, brief, tmp_path):
    rows = [[f"Ask a{n}@example.org about soup {n}", "soup", n % 3 - 1] for n in range(150)]
    (file := tmp_path / "site.csv").write_text(as_csv([["text", "aspect", "label"], *rows]))
    run = simulate(exact, data=[file], redact=True, max_steps=2, out=tmp_path / "run")
    held_out = metrics(run)["datasets"]["site"]["test"]["confusion"]

    # Away from its run, the model does not know its encoder, and so nothing is trained alone.
    model = shutil.copytree(run / "model", tmp_path / "model")
    flags = "adapt", model, "--data", file, "--out", tmp_path / "out", *brief
    assert "with its --redact" in command(*flags).stderr
    assert "Drop --folds" in command(*flags, "--redact", "--folds", 2).stderr
    result = json_of(*flags, "--redact")
    assert result["details"]["shared"]["confusion"] == held_out
    assert (result["scores"]["alone"], result["verdict"]) == (None, "not compared")
    assert "--encoder" in result["warnings"][0]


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
def test_a_model_that_is_really_better_is_kept(folds, lexicon_run, tmp_path):
    """Here the soup is bad and the waiter good, unlike in all that the shared model has seen."""
    (site := tmp_path / "site").mkdir()
    for seed, (name, texts) in enumerate({"train.csv": 110, "test.csv": 40}.items()):
        file = write_lexicon_file(site / name, texts, seed=8 + seed)
        swapped = file.read_text().replace("positive", "?").replace("negative", "positive")
        file.write_text(swapped.replace("?", "negative"))
    thorough = {"epochs": 4, "learning_rate": 1e-2, "dropout": 0.0, "precision": "fp32"}
    config = write_config(tmp_path, thorough, dev_share=0)
    # With folds, only the fine-tuned model competes, as the copy does not know its encoder.
    model = shutil.copytree(lexicon_run / "model", tmp_path / "model") if folds else lexicon_run
    flags = "--data", site, "--out", tmp_path / "out", "--config", config, *folds
    result = json_of("adapt", model, *flags)
    assert result["kept"] != "shared"
    assert result["scores"][result["kept"]] == max(filter(None, result["scores"].values()))
    assert absa_fl.load(tmp_path / "out").evaluate(site)["pairs"]["f1"] > 0.7
    assert Manifest.read(tmp_path / "out/model").base_encoder is None  # That would be a path.
    card = (tmp_path / "out/model/README.md").read_text()
    assert card.count("- Split mode") == {"alone": 1, "adapted": 2}[result["kept"]]
    assert str(tmp_path) not in card


def test_the_kept_model_remembers_the_sites_categories(opinion_run, brief, tmp_path):
    file = write_opinion_file(tmp_path / "site.csv", 100, seed=1)
    file.write_text(file.read_text().replace("Food", "Good food"))
    result = json_of("adapt", opinion_run, "--data", file, "--out", tmp_path / "out", *brief)
    assert result["kept"] == "shared"
    assert all(scores["categories"]["gold"] for scores in result["details"].values())
    (review,) = absa_fl.load(tmp_path / "out").extract(REVIEW)
    assert [one["category"] for one in review["opinions"]] == ["Good food", "Weather", "Leaving"]


def test_a_site_that_cannot_train_alone_still_fine_tunes(opinion_run, brief, tmp_path):
    file = write_opinion_file(tmp_path / "site.csv", 100, seed=1)
    flags = "--data", file, "--incomplete-marks", "--out", tmp_path / "out", *brief
    result = json_of("adapt", opinion_run, *flags)
    assert (result["measure"], result["verdict"]) == ("category F1", "not compared")
    assert "no text has all its aspects marked" in result["warnings"][0]


def test_a_shared_model_that_reads_no_categories_gives_way(lexicon_run, brief, tmp_path):
    file = write_opinion_file(tmp_path / "site.csv", 100, seed=1)
    done = command("adapt", lexicon_run, "--data", file, "--out", tmp_path / "out", *brief)
    assert "since it reads your categories" in " ".join(done.stdout.split())
    details = json.loads((tmp_path / "out/adapt.json").read_text())["details"]
    assert details["shared"]["categories"] is None is details["shared"]["quads"]
    learnt = Manifest.read(tmp_path / "out/model").extraction
    assert [category.name for category in learnt.categories] == CATEGORIES


def test_a_model_that_can_do_less_than_the_shared_one_is_not_kept(opinion_run, tmp_path):
    """Alone, a site with other aspects wins, but never learns of complaints or categories."""
    (site := tmp_path / "site").mkdir()
    for seed, (name, texts) in enumerate({"train.csv": 200, "test.csv": 60}.items()):
        write_lexicon_file(site / name, texts, seed)
    thorough = {"epochs": 4, "learning_rate": 1e-2, "dropout": 0.0, "precision": "fp32"}
    settings = plan(opinion_run, {"data": [site]}, write_config(tmp_path, thorough, dev_share=0))
    settings = replace(settings, adapted=settings.adapted.updated(max_steps=1))
    result = adapt(settings, None, tmp_path / "out")
    assert (result.verdict, result.kept) == ("worse", "shared")
    assert "scores best, but cannot find opinions that name no aspect" in result.warnings[0]
    assert Manifest.read(tmp_path / "out/model") == Manifest.read(opinion_run / "model")


def test_training_alone_begins_with_the_sample_if_the_shared_model_did(
    reference, encoder, brief, tmp_path, monkeypatch
):
    model = with_lineage(reference / "model", tmp_path, after_a_private_run("sample"))
    monkeypatch.setattr("absa_fl.simulation.trials.Trials.remove", lambda self: None)
    json_of(
        "adapt", model, "--data", FILMS, "--encoder", encoder, "--out", tmp_path / "out", *brief
    )
    trials = [tomllib.loads(file.read_text()) for file in tmp_path.glob("out/.*/*/settings.toml")]
    (first,) = (trial for trial in trials if "start-from" not in trial)
    assert [Path(path).parent for path in first["data"]] == [SAMPLE / "spans"] * 3
    assert sum(".absa-fl-trials" in trial.get("start-from", "") for trial in trials) == 1


def test_it_goes_on_where_it_was_stopped(member, reference, brief, tmp_path):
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
    assert json.loads(again.stdout)["details"] == json.loads(member[1].stdout)["details"]


def test_nothing_of_the_owners_is_replaced(member, reference, brief, tmp_path):
    def refusal(model, out, *flags):
        done = command("adapt", model, "--data", FILMS, "--out", out, *brief, *flags)
        assert done.returncode == 1
        return done.stderr

    run = shutil.copytree(reference, tmp_path / "run")
    assert "would remove the input" in refusal(run, run, "--overwrite")
    assert "which `adapt` did not write" in refusal(reference, run, "--overwrite")
    assert "is a model" in refusal(reference, run / "model" / "inner")
    out = shutil.copytree(member[0], tmp_path / "out")
    assert "already holds a result" in refusal(run, out)
    (out / "model/notes.txt").write_text("mine")
    assert "notes.txt" in refusal(run, out, "--overwrite")
    assert "--folds is from 2 to 20" in refusal(run, tmp_path / "new", "--folds", 1)
    config = write_config(tmp_path, {"mode": "secure"})
    assert "no use for mode" in refusal(run, tmp_path / "new", "--config", config)
    assert not (tmp_path / "new").exists()
