"""The commands as a user runs them: real processes, exit statuses and signals."""

import json
import signal
import subprocess
import sys
import time

import pytest

from absa_fl.data.pinned import SAMPLE
from tests.support.runs import (
    ABSA_FL,
    ROOT,
    absa_fl,
    assert_same_run,
    command,
    metrics,
    simulate,
    write_config,
)


@pytest.mark.slow
def test_the_main_job_on_the_sample_then_a_prediction(encoder, tmp_path):
    line = [sys.executable, ROOT / "run_simulation.py", "--nodes", "3", "--encoder", encoder]
    done = subprocess.run([*line, "--json"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result == metrics(tmp_path / "runs/paper")
    assert list(result["datasets"]) == ["films", "laptops", "restaurants"]
    assert "paper" not in result
    assert 0.3 < result["topics"]["word_coverage"] < result["topics"]["example_coverage"] <= 1
    for told in (done.stderr, result["data"]["notice"]):
        assert "model-written and model-labelled" in told
        assert "--download" in told
    for words in ("can read every sentence", "They cover", "0:00:00 left", "test macro-F1"):
        assert words in done.stderr
    assert "\x1b" not in done.stderr

    asked = ["--text", "Hot soup, [bold]rude staff", "--aspect", "Soup", "--aspect", "[/price]"]
    asked.append("--absent-aspects")
    predicted = absa_fl("predict", "runs/paper/model", *asked, "--json", cwd=tmp_path)
    soup, price = json.loads(predicted.stdout)
    assert (soup["aspect"], price["aspect"]) == ("Soup", "[/price]")
    assert soup["polarity"] == max(soup["probabilities"], key=soup["probabilities"].get)
    assert sum(soup["probabilities"].values()) == pytest.approx(1)
    assert predicted.stderr == "Warning: '[/price]': aspect not in its text.\n"


def test_own_topics_and_own_data(exact, tmp_path):
    file = tmp_path / "mine.safetensors"
    train = ["topics", "train", SAMPLE / "unlabelled", "--topics", "4", "--out", file]
    trained = json.loads(command(*train, "--epochs", "20", "--json").stdout)
    assert [len(words) for words in trained["top_words"]] == [10] * 4
    assert trained["top_words"][0][0] in command("topics", "show", file).stdout
    assert "--overwrite" in command(*train).stderr

    data = ["--data", SAMPLE / "films", "--data", SAMPLE / "laptops/train.txt"]
    config = write_config(tmp_path, exact, max_steps=2)
    done = command("simulate", "--config", config, *data, "--topics", file, "--out", tmp_path)
    assert str(file) in done.stdout
    assert metrics(tmp_path)["topics"]["topics"] == 4
    assert list(metrics(tmp_path)["datasets"]) == ["films", "train"]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(sent, longer, longer_reference, tmp_path):
    killed = sent == signal.SIGKILL  # It has to do with a periodic checkpoint.
    config = write_config(tmp_path, longer, checkpoint_seconds=0 if killed else 240)
    line = [*ABSA_FL, "simulate", "--config", config, "--out", tmp_path]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        next(said for said in run.stdout if said.startswith("Epoch 1/"))
        time.sleep(0.05)
        run.send_signal(sent)
        _, said = run.communicate(timeout=120)
    if not killed:
        assert run.returncode == 130
        assert f"--resume --out {tmp_path}" in said
    assert (tmp_path / "checkpoint.safetensors").exists()
    assert not (tmp_path / "metrics.json").exists()
    assert_same_run(simulate({"resume": True, "out": tmp_path}), longer_reference)
    # A kill can leave a scratch folder that is still empty, which no later run dares to remove.
    assert {file.name for file in tmp_path.glob("*.partial/*")} <= {".lock"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate --nodes 0", "nodes: Input should be greater"),
        ("simulate --preset fast", "Choose from paper"),
        ("simulate --config none.toml", "none.toml: No such file"),
        ("simulate --config junk", "junk is not valid TOML"),
        ("simulate --out junk", "is a file"),
        ("simulate --data none.txt", "none.txt does not exist"),
        ("simulate --encoder no/such-model", "Cannot load the encoder no/such-model"),
        ("topics show junk", "junk is damaged"),
        ("topics train junk", "Add text"),
        ("predict . --text a --aspect a", "not a model folder"),
        ("predict . --text= --aspect a", "--text is empty"),
    ],
)
def test_a_fault_ends_with_a_short_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk").write_text("some junk here")
    done = command(*arguments.split())
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) <= 2
