"""Ray and `flwr run`, as real processes. They must learn what the embedded engine learns."""

import inspect
import os
import re
import signal
import socket
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
from flwr.app import Message

from absa_fl.config.flat import FlatSettings
from absa_fl.core.environment import NO_OUTSIDE_CONTACT
from absa_fl.federation import kinds, records
from absa_fl.federation.flower_private import begin_run, transmit
from tests.support.runs import ABSA_FL, ROOT, absa_fl, assert_same_run, code_blocks, write_config

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/training.md").read_text()


def test_ray_learns_the_same_weights_across_a_ctrl_c(longer, longer_reference, tmp_path):
    config = write_config(tmp_path, longer)
    command = [*ABSA_FL, "simulate", "--engine", "ray", "--config", config, "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as run:
        next(line for line in run.stdout if line.startswith("Epoch 1/"))
        os.killpg(run.pid, signal.SIGINT)  # A terminal signals the whole group.
        run.communicate(timeout=120)
    assert run.returncode == 130

    done = absa_fl("simulate", "--resume", "--window", "18", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "ray engine" in done.stdout
    assert "Resuming after step" in done.stdout
    assert_same_run(tmp_path, longer_reference)


def test_ray_learns_the_same_weights_in_secure_mode(secure, secure_reference, tmp_path):
    config = write_config(tmp_path, secure)
    done = absa_fl("simulate", "--engine", "ray", "--config", config, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert_same_run(tmp_path, secure_reference)


def test_ray_learns_to_find_the_same_aspects(finding, finding_reference, tmp_path):
    config = write_config(tmp_path, finding)
    done = absa_fl("simulate", "--engine", "ray", "--config", config, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert_same_run(tmp_path, finding_reference)


def test_a_failing_node_on_ray_ends_with_its_message(tmp_path):
    (tmp_path / "site.txt").write_text("".join(f"$T$ number {n}\nsoup\n1\n" for n in range(3)))
    done = absa_fl("simulate", "--engine", "ray", "--data", "site.txt", "--nodes", 2, cwd=tmp_path)
    assert done.returncode == 1
    assert "failed: site has too few sentences for 2 nodes" in done.stderr
    assert "Traceback" not in done.stderr


def test_each_simulation_of_a_program_has_a_token_of_its_own(exact, tmp_path):
    """Ray reads its token only once, and the program may have used Ray before."""
    code = """
import os, sys, absa_fl, ray
from ray._raylet import AuthenticationMode, get_authentication_mode
def report(when):
    asks = get_authentication_mode() == AuthenticationMode.TOKEN
    print("STATE", when, asks, os.environ.get("RAY_AUTH_TOKEN"))
report("outside")
for out in ("first", "second"):
    listener = lambda event: ray.is_initialized() and report("inside")
    absa_fl.train(config=sys.argv[1], engine="ray", max_steps=1, out=out, on_event=listener)
report("outside")
"""
    program = [sys.executable, "-c", code, write_config(tmp_path, exact)]
    said = subprocess.check_output(program, cwd=tmp_path, text=True, timeout=300)
    assert re.findall(r"STATE outside (.*)", said) == ["False None"] * 2
    first, second = set(re.findall(r"STATE inside (.*)", said))
    assert all(re.fullmatch("True [0-9a-f]{64}", state) for state in (first, second))


def test_the_manuals_flwr_run_recipe(exact, reference, tmp_path):
    (recipe,) = [block for block in code_blocks("docs/training.md", "sh") if "flwr" in block]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        recipe = recipe.replace("39091", str(probe.getsockname()[1]))
    recipe = recipe.replace('preset="quick"', f'config="{write_config(tmp_path, exact)}"')
    (tmp_path / "simulation").symlink_to(ROOT / "simulation")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-ec", recipe + "wait"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as shell:
        try:
            output, _ = shell.communicate(timeout=400)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
    assert shell.returncode == 0, output
    assert "window set by the round trip" in output
    assert_same_run(tmp_path / "runs/flwr", reference)


def test_the_manual_has_flowers_and_rays_switches_and_every_run_config_key():
    assert "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=0" in PAGE
    for name, value in NO_OUTSIDE_CONTACT.items():
        assert f"{name}={value}" in PAGE or not name.startswith(("FLWR", "RAY"))
    app = tomllib.loads((ROOT / "simulation/pyproject.toml").read_text())["tool"]["flwr"]["app"]
    for key in app["config"]:
        assert f"`{key}`" in PAGE
        assert key == "config" or key.replace("-", "_") in FlatSettings.model_fields


def test_the_product_sets_the_switches_itself(tmp_path):
    """This asks Flower and Ray what they would do, and starts neither."""
    code = """
import server_app.app, os
from absa_fl.core.environment import prepare_for_ray
from flwr.supercore import telemetry
from ray._common.usage import usage_lib
from ray._private import ray_constants
prepare_for_ray()
print(telemetry.FLWR_TELEMETRY_ENABLED, usage_lib.usage_stats_enabled())
print(ray_constants.ENABLE_RAY_CLUSTER)
print(os.path.exists(os.path.expanduser("~/ray_bootstrap_config.yaml")))
"""
    bare = {name: value for name, value in os.environ.items() if name not in NO_OUTSIDE_CONTACT}
    said = subprocess.check_output([sys.executable, "-c", code], env=bare | {"HOME": str(tmp_path)})
    assert said.split() == [b"0", b"False", b"False", b"True"]
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()


def test_flowers_private_names_stand_in_one_package():
    public = {"flwr.app", "flwr.clientapp", "flwr.clientapp.typing", "flwr.serverapp"}
    packages = ("absa_fl", "client_app", "server_app", "benchmarks")
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    used = {
        name
        for file in files
        if "flower_private" not in file.parts
        for name in re.findall(r"(?:from|import) (flwr[\w.]*)", file.read_text())
    }
    assert used == public | {"flwr.serverapp.strategy"}


def test_flowers_private_names_still_work():
    from flwr.simulation.run_simulation import _run_simulation

    assert {"server_app_context", "app_dir", "is_app"} <= set(
        inspect.signature(_run_simulation).parameters
    )
    begin_run(7)
    sent = Message(records.pack({"a": 1}), 9, kinds.HELLO)
    received = transmit(sent)
    assert received.content is not sent.content
    assert records.unpack(received.content) == ({"a": 1}, {})
    assert (received.metadata.run_id, received.metadata.dst_node_id) == (7, 9)
    assert received.metadata.message_id
