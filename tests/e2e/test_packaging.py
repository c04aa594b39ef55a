import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.runs import ROOT, absa_fl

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
