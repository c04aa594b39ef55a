"""Runs that were killed, files that are damaged, odd paths, and output that nobody reads."""

import json
import os
import pty
import shutil
import subprocess

import pytest

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics
from absa_fl.runs.report import write_results
from absa_fl.runs.terminal import show_results
from tests.support.machines import PATIENCE
from tests.support.runs import (
    ABSA_FL,
    ROOT,
    assert_same_run,
    command,
    metrics,
    simulate,
    write_config,
)
from tests.support.sites import Sites, serve


@pytest.fixture
def run(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


def error_of(*arguments):
    done = command(*arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


@pytest.mark.parametrize(
    "step", ["topic_model.topics.Topics.save", "server_app.nodes.deployed.save_members"]
)
def test_a_server_killed_at_the_very_start_resumes(step, exact, reference, tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            serve(Sites(), exact, out=tmp_path)
    assert_same_run(serve(Sites(), {"resume": True}, out=tmp_path), reference)


def test_what_the_first_release_left_when_killed_there_blocks_no_start(exact, tmp_path):
    for file in serve(Sites(), exact, max_steps=1, out=tmp_path / "whole").iterdir():
        if file.name in ("topics.safetensors", "nodes.json"):
            shutil.copy(file, tmp_path)
    assert metrics(serve(Sites(), exact, max_steps=1, out=tmp_path))["nodes"]


@pytest.mark.parametrize("gone", ["model", "model/head.safetensors"])
@pytest.mark.processes
def test_resume_notices_a_lost_model_and_its_advice_works(gone, run, reference):
    subprocess.run(["rm", "-r", run / gone], check=True)
    assert "To write it again, remove" in error_of("simulate", "--resume", "--out", run)
    shutil.rmtree(run / "model", ignore_errors=True)
    (run / "metrics.json").unlink()
    assert_same_run(simulate({"resume": True}, out=run), reference)


@pytest.mark.parametrize("lines", [0, 3, 20])
def test_resume_takes_no_defaults_for_settings_that_are_cut_off(lines, run):
    file = run / "settings.toml"
    file.write_text("\n".join(file.read_text().splitlines()[:lines]))
    assert "settings.toml is damaged" in error_of("simulate", "--resume", "--out", run)


@pytest.mark.parametrize(
    "change", [{"max_length": 0}, {"max_length": 10**9}, {"sha256": {}}, {"sha256": {"../x": ""}}]
)
def test_a_model_json_that_cannot_be_right_is_named(change, run):
    file = run / "model/model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert "damaged" in error_of("predict", run, "--text", "Hot soup.", "--aspect", "soup")


def key_paths(value, above=()):
    """Of a list, only the first item is looked into."""
    items = value.items() if isinstance(value, dict) else [(0, value[0])] if value else []
    for key, item in items:
        yield from [(*above, key)] * isinstance(key, str)
        yield from key_paths(item, (*above, key)) if isinstance(item, dict | list) else ()


def test_a_metrics_file_without_any_one_key_is_read_or_named(run):

    folder, whole, refused = RunFolder(run), (run / "metrics.json").read_text(), 0
    for *above, key in key_paths(json.loads(whole)):
        if {"laptops", "restaurants", "node-2", "node-3"} & {*above}:
            continue
        damaged = inner = json.loads(whole)
        for step in above:
            inner = inner[step]
        del inner[key]
        folder.metrics.write_text(json.dumps(damaged))
        try:
            read = Metrics.read(folder.metrics)
        except AbsaError as error:
            refused += "metrics.json is damaged" in str(error)
        else:
            write_results(folder, read)
            show_results(read, folder)
    assert refused > 50


def test_python_gets_one_class_of_error(tmp_path):
    with pytest.raises(AbsaError, match=r"missing\.toml: No such file"):
        absa_fl.train(config=tmp_path / "missing.toml")
    with pytest.raises(FileNotFoundError):  # As programs for the first release catch it.
        absa_fl.train(config=tmp_path / "missing.toml")


@pytest.mark.parametrize(
    "line",
    [
        "simulate --config config.toml --out BAD/run",
        "simulate --config config.toml --data BAD/r.csv",
        "simulate --config config.toml --encoder BAD/model/encoder",
        "simulate --config config.toml --memory-class BAD/gate.py:Gate",
        "simulate --config BAD/config.toml",
        "simulate --start-from BAD/model",
        "predict BAD/model r.csv",
        "predict model BAD/r.csv --out BAD/o.csv",
        "evaluate model BAD/r.csv --split all --json",
        "export model --out BAD/m.onnx",
        "data check BAD/r.csv BAD",
        "topics train r.csv --out BAD/t.safetensors",
        "topics train BAD --epochs 1 --topics 2",
        "topics show BAD/model",
        "federation init BAD/federation --address 127.0.0.1:9092 --node north",
        "audit --data BAD/r.csv",
    ],
)
def test_a_path_that_is_not_utf8_works_or_is_named(line, exact, reference, tmp_path, monkeypatch):
    bad = os.fsdecode(b"caf\xe9")
    for folder in (tmp_path, tmp_path / bad):
        shutil.copytree(reference / "model", folder / "model")
        shutil.copy(ROOT / "examples/films.csv", folder / "r.csv")
        (folder / "gate.py").write_text("from absa_fl import TopicMemory as Gate\n")
        write_config(folder, exact, max_steps=1)
    if line.endswith((" BAD", "--topics 2")):
        shutil.rmtree(tmp_path / bad / "model")
        shutil.copy(tmp_path / "r.csv", tmp_path / bad / "train.csv")
    monkeypatch.chdir(tmp_path)
    done = command(*line.replace("BAD", bad).split())
    assert done.returncode == 0 or "is not valid UTF-8" in done.stderr, done.stderr
    (done.stdout + done.stderr).encode()


@pytest.mark.processes
def test_a_run_goes_on_when_its_reader_has_left(exact, reference, tmp_path):
    arguments = ["simulate", "--config", write_config(tmp_path, exact), "--out", tmp_path / "run"]
    with subprocess.Popen([*ABSA_FL, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
    assert_same_run(tmp_path / "run", reference)


@pytest.mark.processes
def test_a_prediction_whose_reader_has_left_saves_no_partial_summary(reference, tmp_path):
    arguments = ["predict", reference, "--text", "The soup was hot. " * 3, "--aspects", "soup"]
    arguments += ["--summary", tmp_path / "summary.csv"]
    with subprocess.Popen([*ABSA_FL, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        status = process.wait(PATIENCE)
    assert (status, (tmp_path / "summary.csv").exists()) == (1, False)


@pytest.mark.processes
def test_csv_keeps_escape_codes_from_a_terminal_only(reference):
    arguments = ["predict", reference, "--text", "Hot \x1b[2J soup.", "--aspect", "soup", "--csv"]
    assert "\x1b[2J" in command(*arguments).stdout
    screen, terminal = pty.openpty()
    subprocess.run([*ABSA_FL, *map(str, arguments)], stdout=terminal, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert "Hot \ufffd[2J soup." in shown


def test_explaining_a_long_review_shows_its_progress(reference, tmp_path):
    arguments = ["--text", "The soup was hot. " * 3, "--aspects", "soup", "--explain"]
    done = command("predict", reference, *arguments, "--out", tmp_path / "o.json")
    assert "Explaining 1/3" in done.stdout
    assert "Explaining 3/3" in done.stdout
