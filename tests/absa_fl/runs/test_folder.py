"""What a run does with the files in its folder, and with what a killed run has left there."""

import shutil
from pathlib import Path

import pytest

from absa_fl.data.splits import FRAMES
from tests.absa_fl.core.outputs import (  # noqa: F401
    contents,
    modes,
    refusal,
    usual_umask,
    workspace,
)
from tests.support.runs import ROOT, assert_same_run, metrics, simulate
from tests.support.sites import Sites, serve

in_workspace = pytest.mark.usefixtures("workspace", "usual_umask")


@pytest.mark.parametrize(
    "name",
    [
        "model/notes.txt",
        "model/encoder/notes.txt",
        "alone-checkpoint/0.safetensors",
        *("metrics.json", "predictions.json", "nodes.json", "report.html", "settings.toml"),
        *("checkpoint.safetensors", "topics.safetensors", ".lock"),
    ],
)
@in_workspace
def test_overwrite_removes_nothing_that_a_run_did_not_write(name):
    Path("run", name).parent.mkdir(exist_ok=True)
    Path("run", name).write_text('{"version": 1, "mine": true}')
    assert f"run/{name}" in refusal("simulate --config config.toml --out run --overwrite")


@in_workspace
def test_overwrite_removes_no_model_or_topics_that_were_put_there():
    Path("m").rename("model")
    assert "model, which" in refusal("simulate --config config.toml --out . --overwrite")
    Path("model").rename("m")
    said = refusal("simulate --config config.toml --memory random --out . --overwrite")
    assert "topics.safetensors, which" in said


@in_workspace
def test_a_new_run_keeps_a_users_files_and_privacy_and_removes_leftovers(exact):
    for name in ("model.partial/notes.txt", "checkpoint.safetensors.20261228.partial/notes.txt"):
        Path("run", name).parent.mkdir()
        Path("run", name).write_text("mine")
    mine = {file for file in contents() if file.name in ("notes.txt", "mine.csv")}
    leftovers = [Path("run", FRAMES), Path("run/.absa-fl-model.abcd1234.partial")]
    for folder in leftovers:
        (folder / "model").mkdir(parents=True)
        (folder / "model/file").write_text("From a run that was killed")
    Path("run/report.html").chmod(0o600)
    run = simulate(exact, data=["run/mine.csv"], max_steps=1, overwrite=True, out="run")
    assert [*metrics(run)["datasets"]] == ["mine"]
    assert mine <= contents().keys()
    assert not any(folder.exists() for folder in leftovers)
    assert modes(*(file for file in contents() if "run" in file.parts and file not in mine)) == {
        0o600
    }


@in_workspace
def test_a_run_without_a_memory_leaves_a_users_topics_in_its_folder(exact):
    topics, without = Path("topics.safetensors").read_bytes(), {"memory": "off", "topics": None}
    for _ in range(2):
        simulate(exact, **without, data=["r.csv"], max_steps=1, overwrite=True, out=".")
    assert Path("topics.safetensors").read_bytes() == topics
    assert modes(Path("model"), Path("metrics.json")) == {0o644}


def test_nodes_and_topics_without_settings_block_no_new_run(exact, topic_file, tmp_path):
    shutil.copy(next((ROOT / "tests/release/v1").glob("*/nodes.json")), tmp_path)
    shutil.copy(topic_file, tmp_path)
    assert metrics(simulate(exact, max_steps=1, out=tmp_path))["datasets"]


def test_a_server_killed_at_the_very_start_resumes(exact, reference, tmp_path, monkeypatch):
    for write, settings in [
        ("topic_model.topics.Topics.save", exact),
        ("server_app.nodes.deployed.save_members", {"resume": True}),
    ]:
        with monkeypatch.context() as killed:
            killed.setattr(write, lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                serve(Sites(), settings, out=tmp_path)
    assert_same_run(serve(Sites(), {"resume": True}, out=tmp_path), reference)


@in_workspace
def test_resume_notices_a_lost_model_and_its_advice_works(reference):
    Path("run/model/head.safetensors").unlink()
    assert "To write it again, remove" in refusal("simulate --resume --out run")
    shutil.rmtree("run/model")
    assert "To write it again, remove" in refusal("simulate --resume --out run")
    Path("run/metrics.json").unlink()
    assert_same_run(simulate({"resume": True}, out="run"), reference)
