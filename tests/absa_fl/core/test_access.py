"""Who can read an output, and what a killed command leaves."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from absa_fl.core.files import private_as, replacing, write_text
from absa_fl.data.splits import FRAMES
from tests.support.runs import ROOT, command, simulate, write_config
from tests.support.spans import write_lexicon_file


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(*places):
    files = [file for place in places for file in (place, *place.rglob("*")) if file.is_file()]
    return {file.stat().st_mode & 0o777 for file in files if file.name != ".lock"}


@pytest.fixture
def reviews(tmp_path):
    (file := shutil.copyfile(ROOT / "examples/laptops.csv", tmp_path / "mine.csv")).chmod(0o600)
    return file


@pytest.mark.parametrize(
    "line",
    [
        "predict MODEL FILE --out OUT/a.csv",
        "predict MODEL FILE --aspects screen --out OUT/a.json --summary OUT/b.csv",
        "extract MODEL FILE --out OUT/a.jsonl",
        "insights MODEL FILE --aspects screen --out OUT/a.html --reviews OUT/a.csv",
        "data suggest MODEL FILE --count 3 --out OUT",
        "topics train FILE --topics 3 --epochs 1 --out OUT/a.safetensors",
        "simulate --config CONFIG --data FILE --max-steps 1 --folds 2 --out OUT",
        "adapt MODEL --data OTHER --unmarked skip --config SHORT --out OUT",
    ],
)
def test_no_output_is_more_readable_than_its_input(
    line, finding_reference, exact, reviews, tmp_path
):
    (short := tmp_path / "short.toml").write_text("max-steps = 1")
    names = {"MODEL": finding_reference, "FILE": reviews, "SHORT": short}
    names["OTHER"] = write_lexicon_file(tmp_path / "other.csv", 100, seed=0)
    names["OTHER"].chmod(0o600)
    names["CONFIG"] = write_config(tmp_path, exact)
    words = [names.get(word, word.replace("OUT", str(tmp_path / "out"))) for word in line.split()]
    done = command(*words)
    assert done.returncode == 0, done.stderr
    assert modes(tmp_path / "out") == {0o600}


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        (0o644, None, 0o644),
        (0o640, None, 0o640),
        (0o400, None, 0o600),
        (0o644, 0o600, 0o600),
        (0o644, 0o664, 0o664),
        (0o600, 0o644, 0o600),  # Nobody chose that mode.
    ],
)
def test_a_file_keeps_the_mode_that_its_user_has_set(source, before, after, reviews, tmp_path):
    reviews.chmod(source)
    if before:
        (tmp_path / "out").touch()
        (tmp_path / "out").chmod(before)
    with private_as([reviews]):
        write_text(tmp_path / "out", "new")
    assert modes(tmp_path / "out") == {after}


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file any group")
def test_another_group_does_not_gain_access(reviews, tmp_path):
    reviews.chmod(0o640)
    os.chown(reviews, -1, 4321)
    with private_as([reviews]):
        write_text(tmp_path / "out", "new")
    assert modes(tmp_path / "out") == {0o600}
    write_text(reviews, "new")
    assert (modes(reviews), reviews.stat().st_gid) == ({0o640}, 4321)


def test_an_overwritten_run_stays_private(exact, tmp_path):
    run = simulate(exact, max_steps=1, out=tmp_path)
    assert modes(run) == {0o644}
    (run / "report.html").chmod(0o600)
    assert modes(simulate(exact, max_steps=1, overwrite=True, out=tmp_path)) == {0o600}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_what_a_killed_command_has_left_goes_with_the_next_write(number, tmp_path):
    program = f"""
import os, pathlib, signal, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from absa_fl.runtime import interrupt
from absa_fl.storage.files import replacing
interrupt.listen()
with replacing(pathlib.Path("a.csv")) as partial:
    partial.write_text("a review")
    os.kill(os.getpid(), {int(number)})
    time.sleep(60)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert len([*tmp_path.glob("*.partial/a.csv")]) == (number == signal.SIGKILL)
    (mine := tmp_path / "notes.12345678.partial").mkdir()
    (mine / "draft.txt").write_text("mine")
    with replacing(tmp_path / "b.csv") as in_use:
        write_text(tmp_path / "c.csv", "")
        assert in_use.exists()
    assert {file.name for file in tmp_path.iterdir()} == {mine.name, "b.csv", "c.csv"}


def test_the_next_run_removes_the_data_frames_of_one_that_was_killed(exact, tmp_path):
    (tmp_path / FRAMES / "north").mkdir(parents=True)
    (tmp_path / FRAMES / "north/train.jsonl").write_text("a review")
    simulate(exact, max_steps=1, out=tmp_path)
    assert not (tmp_path / FRAMES).exists()
