"""Fixtures and checks for the tests of what commands write, and of what they refuse to."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.runs import ROOT, command, write_config


@pytest.fixture
def workspace(reference, topic_file, exact, tmp_path, monkeypatch):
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
    """Every file under the working folder, with its bytes."""
    files = (Path(folder, name) for folder, _, names in os.walk(".") for name in names)
    return {
        file: file.read_bytes() for file in files if file.name != ".lock" or file.stat().st_size
    }


def refusal(line):
    """The error of a command that must fail, and must change no file."""
    before, done = contents(), command(*line.split())
    assert done.returncode == 1, done.stdout
    assert contents() == before
    return done.stderr


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(*places):
    """The modes of all files in these places."""
    files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
    return {file.stat().st_mode & 0o777 for file in files if file.name != ".lock"}
