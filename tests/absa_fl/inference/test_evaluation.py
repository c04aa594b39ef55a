"""`evaluate` gives a run's own scores, and scores no row that the model has learnt from."""

import json
import random
import shutil
from itertools import product
from types import SimpleNamespace

import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.document import POLARITIES
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import short_digest
from tests.support.files import CASES, as_csv
from tests.support.runs import ROOT, command, json_of, metrics, simulate, write_config
from tests.support.sites import Sites, serve
from tests.support.tiny import sample_examples

HEADER = ("text", "aspect", "label")
# The labels are drawn at random, so a model can only learn them by heart.
_SOURCE = random.Random(0)
ROWS = [(one.text, one.aspect, _SOURCE.choice(POLARITIES)) for one in sample_examples()[:250]]


def saved(folder, rows):
    (file := folder / "site.csv").write_text(as_csv([HEADER, *rows]))
    return file


@pytest.fixture(scope="module")
def run(exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    changes = {"data": [saved(folder, ROWS)], "epochs": 10, "precision": "fp32", "dev_share": 0}
    return simulate(exact | changes, batch_size=48, learning_rate=1e-2, out=folder / "run")


def test_its_training_file_gives_the_runs_test_scores(run, tmp_path):
    moved = shutil.copytree(run / "model", tmp_path / "model")
    scores = json_of("evaluate", moved, file := saved(tmp_path, ROWS), "--precision=fp32")
    assert scores.items() >= metrics(run)["datasets"]["site"]["test"].items()
    assert (scores["split"], "has learnt from these rows" in scores["warnings"][0]) == (
        "test",
        True,
    )
    every_row = json_of("evaluate", moved, file, "--split", "all")
    assert every_row["examples"] == len(ROWS)
    assert every_row["accuracy"] > scores["accuracy"] + 0.2


@pytest.fixture(scope="module")
def untrained(exact, tmp_path_factory):
    """A run of one step, which teaches too little for its answers to give the file away."""
    folder = tmp_path_factory.mktemp("untrained")
    file = saved(folder, [*ROWS, ("Foul soup", "soup", "awful")])
    done = command(
        "simulate",
        "--config",
        write_config(folder, exact, max_steps=1),
        "--data",
        file,
        "--out",
        folder / "run",
    )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(file=file, run=folder / "run", printed=" ".join(done.stdout.split()))


def test_the_record_knows_it_sorted_or_edited(untrained):
    model = absa_fl.load(untrained.run)
    for rows in (sorted(ROWS), [("Fine new tea", "tea", "positive"), *ROWS[:90], *ROWS[95:]]):
        records = [dict(zip(HEADER, row, strict=True)) for row in rows]
        assert model.evaluate(records)["split"] == "test"
    others = [record | {"text": f"{record['text']} Again."} for record in records]
    assert model.evaluate(others)["split"] == "all"


def test_a_model_without_a_record_shows_it_by_its_answers(run, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    Manifest.read(model).model_copy(update={"training_files": []}).write(model)
    assert json_of("evaluate", model, saved(tmp_path, ROWS))["split"] == "test"


def test_the_record_has_no_digest_of_one_text_and_a_private_model_has_none(run, private, tmp_path):
    (record,) = json.loads((run / "model/model.json").read_text())["training_files"]
    assert len(record["digests"]) <= 9
    assert not {one[:10] for one in record["digests"]} & {short_digest(row[0]) for row in ROWS}
    with_epsilon = simulate(private, private_steps=1, epsilon=0.2, out=tmp_path)
    assert Manifest.read(with_epsilon / "model").training_files == []


def test_a_folders_train_file_gives_its_dev_scores(reference):
    scores = json_of("evaluate", reference, SAMPLE / "films/train.txt", "--precision=fp32")
    assert scores.items() >= metrics(reference)["datasets"]["films"]["dev"].items()


def test_a_file_without_unseen_rows_is_refused(exact, tmp_path):
    run = simulate(exact, data=[SAMPLE / "films"], dev_share=0, max_steps=1, out=tmp_path)
    done = command("evaluate", run, SAMPLE / "films/train.txt")
    assert (done.returncode, "--split all" in done.stderr) == (1, True)


def test_an_owners_node_keeps_the_record_on_its_own_machine(exact, tmp_path):
    file, model = saved(tmp_path, ROWS), tmp_path / "model"
    sites = Sites(data={"north": file}, names=["north"], config=lambda name: {"out": str(model)})
    serve(sites, exact, max_steps=1, out=tmp_path / "run")
    assert Manifest.read(model).training_files == []
    assert json_of("evaluate", model, file)["split"] == "test"


def test_evaluate_gives_the_runs_scores(reference):
    scored = json_of("evaluate", reference, SAMPLE / "films", "--precision=fp32")
    assert scored.items() >= metrics(reference)["datasets"]["films"]["test"].items()
    whole = json_of("evaluate", reference, ROOT / "examples/laptops.csv", "--split", "all")
    assert (whole["examples"], whole["skipped"]) == (131, {"conflict": 1, "no aspect": 1})


def test_evaluation_scores_absent_aspects_and_says_so(model):
    scores = model.evaluate(
        [{"text": "Hot soup", "aspect": a, "label": "pos"} for a in ("soup", "tea")]
    )
    assert scores["examples"] == 2
    assert "not in its text in 1 of" in scores["warnings"][0]


def test_evaluation_reads_the_same_context_as_prediction(reference, model):
    file = CASES / "long-review.csv"
    (alone, _), errors = model.predict(file), {}
    for context in ("auto", "text"):
        errors[context] = json_of("evaluate", reference, file, "--context", context)
    confidence = max(alone["probabilities"].values())
    expected = abs((alone["polarity"] == "positive") - confidence)
    assert errors["auto"]["calibration_error"] == pytest.approx(expected, abs=1e-6)
    assert errors["text"]["calibration_error"] != pytest.approx(expected, abs=1e-6)
    assert "Choose from auto" in command("evaluate", reference, file, "--context", "all").stderr


def test_evaluation_finds_the_splits_of_the_models_own_rule(untrained, exact, tmp_path, capsys):
    by_count = simulate(
        exact, data=[untrained.file], hold_out="by-count", max_steps=1, out=tmp_path
    )
    assert "adding rows" in " ".join(capsys.readouterr().out.split())
    assert "adding rows" not in untrained.printed
    for run, split in product((untrained.run, by_count), ("dev", "test")):
        scores = absa_fl.load(run, precision="fp32").evaluate(untrained.file, split=split)
        assert scores["confusion"] == metrics(run)["datasets"]["site"][split]["confusion"]


def test_training_and_evaluation_name_the_labels_that_they_skip(untrained):
    (warning,) = absa_fl.load(untrained.run).evaluate(untrained.file, split="all")["warnings"]
    assert "awful" in warning
    assert "--labels" in warning
    assert "awful" in untrained.printed


def test_a_model_that_finds_aspects_gets_its_runs_scores(finding_reference):
    scores = json_of("evaluate", finding_reference, SAMPLE / "spans/films", "--precision=fp32")
    expected = metrics(finding_reference)["datasets"]["films"]["test"]
    assert expected["terms"]["right"]
    assert {key: scores[key] for key in expected} == expected
