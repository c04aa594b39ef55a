"""Progress, and output that nobody reads or that goes to a terminal."""

import os
import pty
import subprocess

import pytest

from tests.support.machines import PATIENCE
from tests.support.runs import ABSA_FL, command, metrics, write_config


def test_explaining_a_long_review_shows_its_progress(reference, tmp_path):
    arguments = ["--text", "The soup was hot. " * 3, "--aspects", "soup", "--explain"]
    done = command("predict", reference, *arguments, "--out", tmp_path / "o.json")
    assert "Explaining 1/3" in done.stdout
    assert "Explaining 3/3" in done.stdout


@pytest.mark.slow
def test_a_run_goes_on_when_its_reader_has_left(exact, tmp_path):
    config = write_config(tmp_path, exact, max_steps=2)
    arguments = ["simulate", "--config", config, "--out", tmp_path / "run"]
    with subprocess.Popen([*ABSA_FL, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(PATIENCE) == 0
    assert metrics(tmp_path / "run")["training"]["steps"] == 2


@pytest.mark.slow
def test_a_prediction_whose_reader_has_left_saves_no_partial_summary(reference, tmp_path):
    arguments = ["predict", reference, "--text", "The soup was hot. " * 3, "--aspects", "soup"]
    arguments += ["--summary", tmp_path / "summary.csv"]
    with subprocess.Popen([*ABSA_FL, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        status = process.wait(PATIENCE)
    assert (status, (tmp_path / "summary.csv").exists()) == (1, False)


@pytest.mark.slow
def test_csv_keeps_escape_codes_from_a_terminal_only(reference):
    arguments = ["predict", reference, "--text", "Hot \x1b[2J soup.", "--aspect", "soup", "--csv"]
    assert "\x1b[2J" in command(*arguments).stdout
    screen, terminal = pty.openpty()
    subprocess.run([*ABSA_FL, *map(str, arguments)], stdout=terminal, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert "Hot \ufffd[2J soup." in shown
