"""`extract --resume` ends with the very file that an unbroken run writes."""

import shutil
import signal
import subprocess
import time

import pytest
from filelock import FileLock

from absa_fl.inference import command_io, resume
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.ray_engine import RayEngine
from benchmarks.commands import ABSA_FL
from tests.support.opinions import some_reviews, write_reviews
from tests.support.runs import command

TEXTS = some_reviews(700)
OUTPUTS = "out.csv", "out.json", "out.jsonl.gz", "out.parquet"


@pytest.fixture
def extract(opinion_run, tmp_path, monkeypatch):
    """Runs the command, and keeps in `read` the reviews that have reached the model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(resume, "_SAVE_SECONDS", 0)
    answer = AspectFinder._answer

    def run(source, out, *flags, model=opinion_run):
        run.read = []
        return command("extract", model, source, "--out", out, *flags)

    monkeypatch.setattr(
        AspectFinder, "_answer", lambda self, rows: run.read.extend(rows) or answer(self, rows)
    )
    return run


def unbroken(extract, source, name, folder):
    assert extract(source, f"whole/{name}").returncode == 0
    return (folder / "whole" / name).read_bytes()


def stop_after_a_piece(extract, monkeypatch, *arguments):
    add = resume.ResumableFile.add

    def add_and_fail(self, rows, piece):
        add(self, rows, piece)
        self._stream.write(b"half of the next piece")
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr(resume.ResumableFile, "add", add_and_fail)
        assert "No space left" in extract(*arguments).stderr


@pytest.mark.parametrize("name", OUTPUTS)
def test_after_a_stop_and_after_growth(name, extract, tmp_path, monkeypatch):
    write_reviews(file := tmp_path / "in.csv", TEXTS[:400])
    stop_after_a_piece(extract, monkeypatch, file, name)
    assert not (tmp_path / name).exists()
    assert "Add --resume" in extract(file, name).stderr
    assert "256 rows have results" in extract(file, name, "--resume").stdout
    assert len(extract.read) == 400 - 256

    earlier = (tmp_path / name).read_bytes()
    assert (extract(file, name, "--resume").returncode, extract.read) == (0, [])
    write_reviews(file, TEXTS)
    stop_after_a_piece(extract, monkeypatch, file, name, "--resume")
    assert (tmp_path / name).read_bytes() == earlier
    extract(file, name, "--resume")
    assert len(extract.read) == 700 - 400 - 256
    assert (tmp_path / name).read_bytes() == unbroken(extract, file, name, tmp_path)
    assert not (tmp_path / f".{name}.resume/body").exists()


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_input_that_had_no_rows_yet(name, extract, tmp_path):
    (file := tmp_path / "in.csv").write_text("text\n")
    assert extract(file, name, "--resume").returncode == 0
    file.write_text("\n".join(["text", *(f'"{text}"' for text in TEXTS[:5])]))
    assert extract(file, name, "--resume").returncode == 0
    assert (tmp_path / name).read_bytes() == unbroken(extract, file, name, tmp_path)


def test_a_folder_that_gains_and_loses_files(extract, tmp_path):
    (folder := tmp_path / "in").mkdir()
    write_reviews(folder / "2.csv", TEXTS[:5])
    write_reviews(folder / "3.csv", TEXTS[5:10])
    extract("in", "out.jsonl")
    assert "read before, as in/2.csv" in extract(folder, "out.jsonl", "--resume").stderr
    write_reviews(folder / "1.csv", [TEXTS[5], *TEXTS[11:15]])  # It begins as 3.csv did.
    write_reviews(folder / "2.csv", TEXTS[:5] + TEXTS[15:20])
    (folder / "3.csv").unlink()
    assert extract("in", "out.jsonl", "--resume").returncode == 0
    assert [row.text for row in extract.read] == [TEXTS[5], *TEXTS[11:20]]
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 20


def test_it_refuses_to_mix_results(extract, opinion_run, lexicon_run, tmp_path):
    write_reviews(file := tmp_path / "in.csv", TEXTS[:20])
    extract(file, "out.csv", "--categories=none")
    before = (out := tmp_path / "out.csv").read_bytes()

    def refusal(*flags, **model):
        done = extract(file, "out.csv", "--resume", "--categories=none", *flags, **model)
        assert (done.returncode, out.read_bytes()) == (1, before)
        return done.stderr

    assert "change in the model" in refusal(model=lexicon_run)
    assert "change in the categories" in refusal("--categories=Food")
    assert "change in the threshold" in refusal("--threshold=0.9")
    assert "change in the precision" in refusal("--precision=fp32")
    assert "no --overwrite" in refusal("--overwrite")
    with FileLock(tmp_path / ".out.csv.resume/.lock"):
        assert "Another run" in refusal()
    for changed in (TEXTS[1:30], TEXTS[:19], [*TEXTS[:19], "it rained"]):
        write_reviews(file, changed)
        assert "first 20 rows of the input are no longer" in refusal()

    write_reviews(file, TEXTS[:30])
    out.write_bytes(before := before + b"a note of the user's")
    assert "has been changed" in refusal()
    shutil.rmtree(tmp_path / ".out.csv.resume")
    assert "does not say what it holds" in refusal()


def test_auto_on_a_gpu_does_not_go_on_from_a_cpus_int8(extract, tmp_path, monkeypatch):
    write_reviews(file := tmp_path / "in.csv", TEXTS[:20])
    extract(file, "out.csv", "--device=cpu")
    monkeypatch.setattr(command_io, "has_gpu", lambda: True)
    for device in ("auto", "cuda"):
        done = extract(file, "out.csv", "--resume", f"--device={device}")
        assert "change in the precision" in done.stderr
    monkeypatch.setattr(RayEngine, "__call__", lambda *_: iter([]))  # There are no new rows.
    for on_a_cpu in ("--device=cpu", "--precision=int8", "--engine=ray"):
        assert extract(file, "out.csv", "--resume", on_a_cpu).returncode == 0


def test_the_model_may_move_and_the_results_may_be_taken_away(extract, opinion_run, tmp_path):
    write_reviews(file := tmp_path / "in.csv", TEXTS[:20])
    extract(file, "out.csv")
    moved = shutil.copytree(opinion_run / "model", tmp_path / "moved")
    assert (extract(file, "out.csv", "--resume", model=moved).returncode, extract.read) == (0, [])
    (tmp_path / "out.csv").unlink()
    extract(file, "out.csv", "--resume")
    assert len(extract.read) == 20


def test_no_other_user_can_read_unfinished_results(extract, tmp_path, monkeypatch):
    write_reviews(file := tmp_path / "in.csv", TEXTS[:300]).chmod(0o600)
    stop_after_a_piece(extract, monkeypatch, file, "out.csv")
    assert (tmp_path / ".out.csv.resume").stat().st_mode & 0o077 == 0
    extract(file, "out.csv", "--resume")
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0


@pytest.mark.slow
def test_after_kill_9(extract, opinion_run, tmp_path):
    write_reviews(file := tmp_path / "in.csv", some_reviews(40_000))
    with subprocess.Popen([*ABSA_FL, "extract", opinion_run, file, "--out=out.parquet"]) as process:
        while (
            process.poll() is None and not (tmp_path / ".out.parquet.resume/progress.json").exists()
        ):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert extract(file, "out.parquet", "--resume").returncode == 0
    assert 0 < len(extract.read) < 40_000
    assert (tmp_path / "out.parquet").read_bytes() == unbroken(
        extract, file, "out.parquet", tmp_path
    )
