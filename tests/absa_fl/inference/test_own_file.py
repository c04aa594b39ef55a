"""`evaluate` on a file that the model has learnt from scores only what training held out."""

import json
import random
import shutil

import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.document import POLARITIES
from absa_fl.data.pinned import SAMPLE
from absa_fl.data.splits import short_digest
from tests.support.files import as_csv
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.sites import Sites, serve
from tests.support.tiny import sample_examples

HEADER = ("text", "aspect", "label")
# The labels are drawn at random, so a model can only learn them by heart.
_SOURCE = random.Random(0)
ROWS = [(one.text, one.aspect, _SOURCE.choice(POLARITIES)) for one in sample_examples()]


def saved(folder, rows):
    (file := folder / "site.csv").write_text(as_csv([HEADER, *rows]))
    return file


@pytest.fixture(scope="module")
def run(exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    changes = {"data": [saved(folder, ROWS)], "epochs": 20, "precision": "fp32", "dev_share": 0}
    return simulate(exact | changes, out=folder / "run")


def test_its_training_file_gives_the_runs_test_scores(run, tmp_path):
    moved = shutil.copytree(run / "model", tmp_path / "model")
    scores = json_of("evaluate", moved, file := saved(tmp_path, ROWS))
    assert scores.items() >= metrics(run)["datasets"]["site"]["test"].items()
    assert (scores["split"], "has learnt from these rows" in scores["warnings"][0]) == (
        "test",
        True,
    )
    every_row = json_of("evaluate", moved, file, "--split", "all")
    assert every_row["examples"] == len(ROWS)
    assert every_row["accuracy"] > scores["accuracy"] + 0.2


@pytest.mark.parametrize(
    "rows", [sorted(ROWS), [("Fine new tea", "tea", "positive"), *ROWS[:90], *ROWS[95:]]]
)
def test_the_record_knows_it_sorted_or_edited(rows, exact, tmp_path):
    untrained = simulate(exact, data=[saved(tmp_path, ROWS)], max_steps=1, out=tmp_path / "run")
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    assert absa_fl.load(untrained).evaluate(records)["split"] == "test"
    others = [record | {"text": f"{record['text']} Again."} for record in records]
    assert absa_fl.load(untrained).evaluate(others)["split"] == "all"


def test_a_model_without_a_record_shows_it_by_its_answers(run, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "model")
    Manifest.read(model).model_copy(update={"training_files": []}).write(model)
    assert json_of("evaluate", model, saved(tmp_path, ROWS))["split"] == "test"


def test_the_record_has_no_digest_of_one_text_and_a_private_model_has_none(run, private, tmp_path):
    (record,) = json.loads((run / "model/model.json").read_text())["training_files"]
    assert len(record["digests"]) <= 9
    assert not {one[:10] for one in record["digests"]} & {short_digest(row[0]) for row in ROWS}
    with_epsilon = simulate(private, private_steps=1, out=tmp_path)
    assert Manifest.read(with_epsilon / "model").training_files == []


def test_a_folders_train_file_gives_its_dev_scores(reference):
    scores = json_of("evaluate", reference, SAMPLE / "films/train.txt")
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
