"""`extract --engine ray` writes the file of the plain command, even if a node dies."""

import os
import signal
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from benchmarks import hosts
from tests.support.machines import Process, free_port
from tests.support.opinions import some_reviews, write_reviews
from tests.support.runs import absa_fl, command

pytestmark = pytest.mark.slow

RAY_START = [
    sys.executable,
    "-m",
    "ray.scripts.scripts",
    "start",
    "--block",
    "--disable-usage-stats",
]


def plain_run(model, folder, count):
    reviews = write_reviews(folder / "in.csv", ["", *some_reviews(count)])
    said = command("extract", model, reviews, "--out", folder / "plain.parquet").stdout
    return (
        reviews,
        (folder / "plain.parquet").read_bytes(),
        said[said.index("Warning") : said.index("Saved")],
    )


def kill_with_children(pid):
    with suppress(psutil.NoSuchProcess):
        for process in [node := psutil.Process(pid), *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


def test_on_a_ray_of_its_own(opinion_run, tmp_path):
    reviews, expected, summary = plain_run(opinion_run, tmp_path, 3000)
    done = absa_fl(
        "extract", opinion_run, reviews, "--engine=ray", "--out", out := tmp_path / "ray.parquet"
    )
    assert done.returncode == 0, done.stderr
    assert out.read_bytes() == expected
    assert summary in done.stdout


def test_a_cluster_that_is_not_there(opinion_run, tmp_path):
    reviews = write_reviews(tmp_path / "in.csv", some_reviews(3))
    flags = "--engine=ray", f"--ray-address=127.0.0.1:{free_port()}", f"--out={tmp_path}/o.parquet"
    assert "No Ray cluster answers" in command("extract", opinion_run, reviews, *flags).stderr


@pytest.mark.skipif(not hosts.available(), reason="needs network namespaces")
def test_two_nodes_of_which_one_is_killed(opinion_run, tmp_path):
    reviews, expected, summary = plain_run(opinion_run, tmp_path, 40_000)
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # Ray then asks no cloud who it is.
    changes = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    changes |= {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
    with ExitStack() as stack:
        machines = stack.enter_context(hosts.Hosts(["head", "worker"], delay=0).running())
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory()
        )  # A socket's path must be short.
        address = f"{machines.ips['head']}:6379"

        def node(name, *flags):
            flags += (
                f"--node-ip-address={machines.ips[name]}",
                "--num-cpus=1",
                "--object-store-memory=200000000",
            )
            process = Process(flags, machines.on(name), RAY_START, env=os.environ | changes)
            stack.callback(kill_with_children, process.pid)
            process.until("Ray runtime started")
            return process

        node("head", "--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={scratch}")
        worker = node("worker", f"--address={address}")
        flags = "--engine=ray", f"--ray-address={address}", f"--out={tmp_path / 'ray.parquet'}"
        run = Process(["extract", opinion_run, reviews, *flags], machines.on("head"))
        stack.callback(kill_with_children, run.pid)

        def is_answering():
            for process in psutil.Process(worker.pid).children(recursive=True):
                with suppress(psutil.Error, OSError):
                    if "model.safetensors" in Path(f"/proc/{process.pid}/maps").read_text():
                        return "Map" in " ".join(process.cmdline())
            return False

        deadline = time.monotonic() + 120
        while not is_answering():
            assert time.monotonic() < deadline, run.said
            time.sleep(0.01)
        kill_with_children(worker.pid)
        assert not (tmp_path / "ray.parquet").exists()
        run.ends()
    assert (tmp_path / "ray.parquet").read_bytes() == expected
    assert summary in run.said
