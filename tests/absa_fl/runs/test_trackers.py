"""`--track`, read back with TensorBoard's and MLflow's own libraries from local files."""

import os
import shutil
import sys

import pytest

import absa_fl
from absa_fl.events import StepFinished
from tests.support.runs import ROOT, command, metrics, write_config
from tests.support.sites import Sites, serve

STEPS = 5


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        if name != "MLFLOW_DISABLE_TELEMETRY":
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    """Making MLflow's tables takes seconds, so it is done once."""
    from mlflow import MlflowClient

    MlflowClient(f"sqlite:///{(file := tmp_path_factory.mktemp('store') / 'mlflow.db')}")
    return file


@pytest.fixture
def store(empty_store, tmp_path):
    from mlflow import MlflowClient

    return MlflowClient(f"sqlite:///{shutil.copy(empty_store, tmp_path)}")


def runs_in(store, experiment="absa-fl"):
    return store.search_runs([store.get_experiment_by_name(experiment).experiment_id])


def scalars(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    read = EventAccumulator(str(run / "tensorboard")).Reload()
    return {key: [(e.step, e.value) for e in read.Scalars(key)] for key in read.Tags()["scalars"]}


def kill_in_step_4(exact, out, track):
    """Leave a run whose checkpoint is of step 2, and whose tracker has had step 4."""
    sites = [ROOT / "examples/laptops.csv", ROOT / "examples/films.csv"]

    def stop(event):
        if isinstance(event, StepFinished) and event.step == 3:
            shutil.copy(out / "checkpoint.safetensors", out / "older")
        if isinstance(event, StepFinished) and event.step == 4:
            raise LookupError

    given = {"data": sites, "max_steps": STEPS, "checkpoint_seconds": 0, "track": track}
    with pytest.raises(LookupError):
        absa_fl.train(**exact, **given, out=out, on_event=stop)
    (out / "older").replace(out / "checkpoint.safetensors")


def assert_nothing_private(tracked, tmp_path):
    assert "learning-rate" in tracked
    assert not [
        word for word in ("laptops", "films", ROOT, tmp_path.parent) if str(word) in tracked
    ]


def test_tensorboard_continues_a_killed_run_and_forgets_a_replaced_one(exact, tmp_path):
    kill_in_step_4(exact, out := tmp_path / "run", "tensorboard")
    results = absa_fl.train(resume=True, compare_alone=True, out=out)
    logged, laptops = scalars(out), results["datasets"]["laptops"]
    assert [step for step, _ in logged["train/loss"]] == [*range(1, STEPS + 1)]
    for key, value in {
        "train/loss": results["history"][-1]["loss"],
        "dev/mean_f1": results["history"][-1]["mean_dev_f1"],
        "test/dataset-2/macro_f1": laptops["test"]["macro_f1"],
        "test-alone/dataset-2/accuracy": laptops["alone"]["test"]["accuracy"],
    }.items():
        assert logged[key][-1] == (STEPS, pytest.approx(value))
    written = b"".join(file.read_bytes() for file in (out / "tensorboard").iterdir())
    assert_nothing_private(written.decode(errors="replace"), tmp_path)

    (mine := out / "tensorboard/notes.txt").write_text("mine")
    config = write_config(tmp_path, exact, max_steps=1)
    command("simulate", "--config", config, "--out", out, "--overwrite", "--track", "TensorBoard")
    assert {key.split("/")[1] for key in scalars(out) if "test" in key} == {
        *("films", "laptops", "restaurants", "mean_f1")
    }
    assert (len(scalars(out)["train/loss"]), mine.read_text()) == (1, "mine")


def test_mlflow_continues_a_killed_run_from_any_folder(exact, store, tmp_path, monkeypatch):
    kill_in_step_4(exact, out := tmp_path / "run", "mlflow")
    assert [run.info.status for run in runs_in(store)] == ["KILLED"]
    monkeypatch.chdir(out)
    results = absa_fl.train(resume=True, out=out)
    absa_fl.train(resume=True, out=out)
    (run,) = runs_in(store)
    assert (run.info.status, run.info.run_name, run.data.params["seed"]) == ("FINISHED", "run", "5")
    losses = store.get_metric_history(run.info.run_id, "train/loss")
    assert sorted(loss.step for loss in losses) == [*range(1, STEPS + 1)]
    (tested,) = store.get_metric_history(run.info.run_id, "test/dataset-1/macro_f1")
    assert tested.value == results["datasets"]["films"]["test"]["macro_f1"]
    assert_nothing_private(str(run.data.to_dictionary()), tmp_path)

    store.delete_run(run.info.run_id)
    assert "a new one begins" in " ".join(
        command("simulate", "--resume", "--out", out).stdout.split()
    )
    assert runs_in(store)[0].info.run_id != run.info.run_id


def test_a_server_tracks_only_means_in_the_store_that_is_named(exact, store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    out = serve(Sites(), exact, max_steps=1, track="mlflow", out="run")
    (run,) = runs_in(store, "ours")
    assert run.data.metrics.keys() == {"train/loss", "train/epoch", "dev/mean_f1", "test/mean_f1"}
    assert run.data.metrics["dev/mean_f1"] == metrics(out)["history"][0]["mean_dev_f1"]
    assert os.listdir() == ["run"]  # noqa: PTH208


def test_a_tracker_that_fails_later_costs_the_run_nothing(exact, tmp_path, capsys):
    (tmp_path / "tensorboard").write_text("mine")
    assert absa_fl.train(**exact, max_steps=1, track="tensorboard", out=tmp_path)["datasets"]
    assert capsys.readouterr().out.count("Tracking has failed") == 1
    assert (tmp_path / "tensorboard").read_text() == "mine"


@pytest.mark.parametrize("track", ["tensorboard", "mlflow"])
def test_a_missing_extra_stops_the_run_before_it_begins(track, exact, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, track, None)
    done = command("simulate", "--config", write_config(tmp_path, exact), "--track", track)
    assert (done.returncode, f"pip install '.[{track}]'" in done.stderr) == (1, True)
    assert not (tmp_path / "runs").exists()


def test_so_does_a_store_that_cannot_be_used(exact, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown://store")
    with pytest.raises(absa_fl.AbsaError, match="Check MLFLOW_TRACKING_URI"):
        absa_fl.train(**exact, track="mlflow")
    assert not (tmp_path / "runs").exists()
