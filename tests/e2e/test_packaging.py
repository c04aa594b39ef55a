import json
import os
import signal
import subprocess
import sys
import tomllib
import venv
import zipfile

import httpx
import pytest

from tests.support.machines import Process, free_port
from tests.support.opinions import some_reviews, write_reviews
from tests.support.runs import ROOT, absa_fl, json_of

pytestmark = pytest.mark.slow


def test_the_wheel_runs_the_main_job_outside_the_checkout(encoder, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    unpacked = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}

    for package in ("absa_fl", "client_app", "server_app", "topic_model"):
        where = [sys.executable, "-c", f"import {package}; print({package}.__file__)"]
        assert subprocess.check_output(where, text=True, **unpacked).startswith(str(tmp_path))
    done = absa_fl("simulate", "--encoder", encoder, "--max-steps", "2", "--json", **unpacked)
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["datasets"]) == 3


def test_the_light_distribution_runs_its_jobs_and_names_what_it_lacks(opinion_run, tmp_path):
    venv.create(tmp_path / "env")
    python, program = tmp_path / "env/bin/python", [tmp_path / "env/bin/absa-fl"]
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", ROOT / "light"]
    alone = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    subprocess.run(install, check=True, **alone)
    files = (file for file in (tmp_path / "env").rglob("*") if file.is_file())
    assert sum(file.lstat().st_size for file in files) < 350e6

    def light(*arguments):
        return subprocess.run([*program, *arguments], capture_output=True, text=True, **alone)

    reviews = write_reviews(tmp_path / "reviews.csv", some_reviews(50))
    found = json.loads(light("extract", opinion_run, reviews, "--json").stdout)
    assert found == json_of("extract", opinion_run, reviews)
    for arguments in (
        ["--help"],
        ["predict", opinion_run, reviews, "--aspects=soup"],
        ["evaluate", opinion_run, opinion_run.parent / "site.csv"],
        ["insights", opinion_run, reviews, "--by=stars"],
    ):
        assert (done := light(*arguments)).returncode == 0, done.stderr
    service = Process(
        ["serve", opinion_run, port := f"--port={free_port()}"], program=program, **alone
    )
    try:
        service.until("Serving")
        answer = httpx.post(
            f"http://127.0.0.1:{port[7:]}/extract",
            json={"texts": [found[0]["text"]]},
            trust_env=False,
        )
        assert answer.json()["results"][0]["opinions"] == found[0]["opinions"]
    finally:
        service.signal(signal.SIGKILL)

    older, full = ROOT / "tests/release/v2/finder", "absa-fl-light && pip install ."
    for arguments, remedy in (
        (["extract", opinion_run, reviews, "--out=o.parquet"], "light[parquet]"),
        (["extract", opinion_run, reviews, "--out=o.csv", "--engine=ray"], "light[ray]"),
        (["extract", older, reviews], "absa-fl optimize"),
        (["node", "site.invitation", "--data", reviews], "light[node]"),
        (["simulate"], full),
        (["base", "--corpus-only"], full),
        (["optimize", older], full),
        (["export", opinion_run], full),
    ):
        (line,) = light(*arguments).stderr.splitlines()
        assert remedy in line


def test_both_distributions_ask_for_the_same_versions():
    full, light = (
        tomllib.loads((ROOT / name).read_text())["project"]
        for name in ("pyproject.toml", "light/pyproject.toml")
    )

    def needs(project):
        lists = project["dependencies"], *project["optional-dependencies"].values()
        return {need.split(";")[0].replace("[simulation]", "") for part in lists for need in part}

    assert needs(light) <= needs(full)
    assert light["requires-python"] == full["requires-python"]
