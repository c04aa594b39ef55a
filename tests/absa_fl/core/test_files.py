"""No command destroys a user's file or makes it more readable, however its path is spelt."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_apart, private_as, replacing, write_text
from absa_fl.data.pinned import SAMPLE
from tests.absa_fl.core.outputs import modes, refusal, usual_umask, workspace  # noqa: F401
from tests.support.machines import new_federation
from tests.support.runs import ROOT, command, write_config

pytestmark = pytest.mark.usefixtures("usual_umask")
in_workspace = pytest.mark.usefixtures("workspace")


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
@in_workspace
def test_an_output_is_never_an_input_or_another_output(line):
    assert "--overwrite" not in refusal(line)
    refusal(f"{line} --overwrite")


@pytest.mark.parametrize("flags", ["--secret r.csv", "--out new --secret new/secret.json"])
@in_workspace
def test_a_nodes_outputs_are_kept_apart_too(flags):
    invitation = new_federation(Path("federation")).invitation("films")
    said = refusal(f"node {invitation} --data r.csv --mode split --label-epsilon 1 {flags}")
    assert "is the input" in said or "overwrite each other" in said


@in_workspace
def test_revoke_and_add_leave_what_else_lies_in_an_invitation():
    federation = new_federation(Path("federation"))
    shutil.copy(SAMPLE / "films/train.txt", kept := federation.invitation("films") / "train.txt")
    assert command("federation", "revoke", "federation", "films").returncode == 0
    assert [*kept.parent.iterdir()] == [kept]
    assert command("federation", "add", "federation", "films").returncode == 0
    assert kept.exists()


@in_workspace
def test_a_link_inside_an_output_and_a_loop_of_links():
    Path("proj/elsewhere.csv").symlink_to(Path("r.csv").absolute())
    with pytest.raises(AbsaError, match="would remove the input"):
        check_apart([Path("proj")], [Path("proj/elsewhere.csv")])
    Path("loop").symlink_to("loop")
    check_apart([Path("loop/out.csv")], [Path("r.csv")])


@in_workspace
def test_a_result_goes_through_a_link_to_its_target():
    Path("kept.csv").write_text("old")
    Path("latest.csv").symlink_to("kept.csv")
    assert command("predict", "m", "r.csv", "--out", "latest.csv", "--overwrite").returncode == 0
    assert Path("latest.csv").is_symlink()
    assert "polarity" in Path("kept.csv").read_text()


@pytest.fixture
def reviews(tmp_path):
    (file := shutil.copyfile(ROOT / "examples/films.csv", tmp_path / "mine.csv")).chmod(0o600)
    return file


@pytest.mark.parametrize(
    "line",
    [
        "predict MODEL FILE --out OUT/a.csv",
        "predict MODEL FILE --aspects plot --out OUT/a.json --summary OUT/b.csv",
        "extract MODEL FILE --out OUT/a.jsonl",
        "insights MODEL FILE --aspects plot --out OUT/a.html --reviews OUT/a.csv",
        "data suggest MODEL FILE --count 3 --out OUT",
        "topics train FILE --topics 3 --epochs 1 --out OUT/a.safetensors",
    ],
)
def test_no_output_is_more_readable_than_its_input(line, finding_reference, reviews, tmp_path):
    """Those of `simulate` and `adapt` are checked where their runs are trained, in runs/."""
    names = {"MODEL": finding_reference, "FILE": reviews}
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


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_what_a_killed_command_has_left_goes_with_the_next_write(number, tmp_path):
    program = f"""
import os, pathlib, signal, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)
from absa_fl.core import interrupt
from absa_fl.core.files import replacing
interrupt.listen()
with replacing(pathlib.Path("a.csv")) as partial:
    partial.write_text("a review")
    os.kill(os.getpid(), {int(number)})
    time.sleep(60)
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert ended.returncode in (-signal.SIGKILL, -signal.SIGINT), ended.stderr
    assert len([*tmp_path.glob("*.partial/a.csv")]) == (number == signal.SIGKILL)
    (mine := tmp_path / "notes.12345678.partial").mkdir()
    (mine / "draft.txt").write_text("mine")
    with replacing(tmp_path / "b.csv") as in_use:
        write_text(tmp_path / "c.csv", "")
        assert in_use.exists()
    assert {file.name for file in tmp_path.iterdir()} == {mine.name, "b.csv", "c.csv"}


def test_the_work_of_comparing_paths_grows_only_with_their_number(tmp_path, monkeypatch):
    resolved, realpath = [], os.path.realpath
    monkeypatch.setattr(os.path, "realpath", lambda path: resolved.append(path) or realpath(path))

    def work(count):
        resolved.clear()
        check_apart(*([tmp_path / f"{kind}{n}" for n in range(count)] for kind in ("out", "in")))
        return len(resolved)

    assert 0 < work(40) <= 4 * work(10)


@pytest.mark.parametrize(
    "names", [("a", "a"), ("a", "a/b"), ("new/b", "New"), ("a", "b", "c/../a")]
)
def test_outputs_that_are_the_same_or_nested_are_refused(names, tmp_path):
    with pytest.raises(AbsaError, match="overwrite each other"):
        check_apart([tmp_path / name for name in names], [])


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
        "topics train r.csv --epochs 1 --topics 2 --out BAD/t.safetensors",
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
