"""No command destroys a user's file, however its path is spelt."""

import os
import shutil
from pathlib import Path

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart
from absa_fl.data.pinned import SAMPLE
from tests.support.machines import new_federation
from tests.support.runs import ROOT, command, metrics, simulate, write_config


@pytest.fixture(autouse=True)
def here(reference, topic_file, exact, tmp_path, monkeypatch):
    """A working folder with a run, a model, reviews, topics and a config."""
    shutil.copytree(reference, tmp_path / "run")
    shutil.copytree(reference / "model", tmp_path / "m")
    (tmp_path / "proj/model").mkdir(parents=True)
    for name in ("r.csv", "proj/model/train.csv", "run/mine.csv"):
        shutil.copy(ROOT / "examples/films.csv", tmp_path / name)
    shutil.copy(topic_file, tmp_path / "topics.safetensors")
    (tmp_path / "link").symlink_to(tmp_path)
    (tmp_path / "hard.csv").hardlink_to(tmp_path / "r.csv")
    (tmp_path / "gate.py").write_text("from absa_fl import TopicMemory as Gate\n")
    write_config(tmp_path, exact, max_steps=1)
    monkeypatch.chdir(tmp_path)


def contents():
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {
        file: file.read_bytes() for file in files if file.name != ".lock" or file.stat().st_size
    }


def refusal(line):
    before, done = contents(), command(*line.split())
    assert done.returncode == 1, done.stdout
    assert contents() == before
    return done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "simulate --config config.toml --data proj/model/train.csv --out proj",
        "simulate --config config.toml --data link/proj/model --out run/../proj",
        "simulate --config config.toml --topics topics.safetensors --memory random --out .",
        "simulate --config config.toml --topics run/topics.safetensors --out link/run",
        "simulate --config run/settings.toml --out run",
        "simulate --start-from m --out m",
        "simulate --start-from run --out link/run",
        "simulate --config config.toml --out m/encoder",
        "distill m --text proj/model/train.csv --out proj",
        "distill run --text r.csv --out link/run",
        "distill m --text r.csv --out m/encoder",
        "topics train r.csv --out r.csv",
        "topics train r.csv --out hard.csv",
        "topics train r.csv --out new/../r.csv",
        "topics train proj --out link/proj/model/train.csv",
        "predict m r.csv --out link/r.csv",
        "predict m r.csv --aspects plot --summary hard.csv",
        "predict m r.csv --out m/model.json",
        "predict run r.csv --out run/model/encoder/config.json",
        "predict m r.csv --aspects plot --out o.csv --summary link/o.csv",
        "predict m r.csv --aspects plot --out o.csv --summary proj/../O.csv",
        "export m --out m/head.safetensors",
        "export m --out gate.py --memory-class gate.py:Gate",
    ],
)
@pytest.mark.parametrize("flag", ["", "--overwrite"])
def test_an_output_is_never_an_input_or_another_output(line, flag):
    assert "--overwrite" not in refusal(f"{line} {flag}")


@pytest.mark.parametrize("flags", ["--secret r.csv", "--out new --secret new/secret.json"])
def test_nor_is_a_nodes(flags):
    invitation = new_federation(Path("federation")).invitation("films")
    said = refusal(f"node {invitation} --data r.csv --mode split --label-epsilon 1 {flags}")
    assert "is the input" in said or "overwrite each other" in said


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
def test_overwrite_removes_nothing_that_a_run_did_not_write(name):
    Path("run", name).parent.mkdir(exist_ok=True)
    Path("run", name).write_text('{"version": 1, "mine": true}')
    assert f"run/{name}" in refusal("simulate --config config.toml --out run --overwrite")


def test_nor_a_model_or_topics_that_were_put_there():
    Path("m").rename("model")
    assert "model, which" in refusal("simulate --config config.toml --out . --overwrite")
    Path("model").rename("m")
    said = refusal("simulate --config config.toml --memory random --out . --overwrite")
    assert "topics.safetensors, which" in said


def test_a_users_files_beside_a_run_stay(exact):
    for name in ("model.partial/notes.txt", "checkpoint.safetensors.20261228.partial/notes.txt"):
        Path("run", name).parent.mkdir()
        Path("run", name).write_text("mine")
    before = {file for file in contents() if file.name in ("notes.txt", "mine.csv")}
    run = simulate(exact, data=["run/mine.csv"], max_steps=1, overwrite=True, out="run")
    assert [*metrics(run)["datasets"]] == ["mine"]
    assert before <= contents().keys()

    topics = Path("topics.safetensors").read_bytes()
    for _ in range(2):
        simulate(exact, memory="off", topics=None, max_steps=1, overwrite=True, out=".")
    assert Path("topics.safetensors").read_bytes() == topics


def test_revoke_and_add_leave_what_else_lies_in_an_invitation():
    federation = new_federation(Path("federation"))
    shutil.copy(SAMPLE / "films/train.txt", kept := federation.invitation("films") / "train.txt")
    assert command("federation", "revoke", "federation", "films").returncode == 0
    assert [*kept.parent.iterdir()] == [kept]
    assert command("federation", "add", "federation", "films").returncode == 0
    assert kept.exists()


def test_a_link_inside_an_output_and_a_loop_of_links():
    Path("proj/elsewhere.csv").symlink_to(Path("r.csv").absolute())
    with pytest.raises(AbsaError, match="would remove the input"):
        check_apart([Path("proj")], [Path("proj/elsewhere.csv")])
    Path("loop").symlink_to("loop")
    check_apart([Path("loop/out.csv")], [Path("r.csv")])


def test_a_result_goes_through_a_link_to_its_target():
    Path("kept.csv").write_text("old")
    Path("latest.csv").symlink_to("kept.csv")
    assert command("predict", "m", "r.csv", "--out", "latest.csv", "--overwrite").returncode == 0
    assert Path("latest.csv").is_symlink()
    assert "polarity" in Path("kept.csv").read_text()
