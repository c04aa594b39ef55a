"""Starting runs, in this process or another, and comparing what they leave."""

import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import typer.main
from safetensors.numpy import load_file

from absa_fl import cli
from absa_fl.cli import main
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import interrupt
from absa_fl.simulation.engines import run_embedded
from client_app.app import app as client_app

ROOT = Path(__file__).parents[2]
ABSA_FL = [sys.executable, "-m", "absa_fl"]
SITES = ["films", "laptops", "restaurants"]  # The sample's data sets.
# For a run in split mode whose nodes hold those as their own files.
AS_THE_SAMPLE = {"train_word_tables": True}

# Otherwise Typer builds every command anew for each call of `command`.
cli.create_app = cache(cli.create_app)
typer.main.get_command = cache(typer.main.get_command)


def simulate(base, node_app=client_app, **changes):
    settings = resolve_settings(base | changes)
    run_embedded(settings, node_app)
    return settings.output.out


def absa_fl(*arguments, **options):
    command = [*ABSA_FL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def command(*arguments):
    """As `absa_fl`, but in this process, which spares importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        interrupt.listening(),
        pytest.raises(SystemExit) as ended,
    ):
        main(list(map(str, arguments)))
    return subprocess.CompletedProcess(arguments, ended.value.code, out.getvalue(), err.getvalue())


def json_of(*arguments):
    done = command(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def write_config(folder, base, **changes):
    file = folder / "config.toml"
    file.write_text(tomli_w.dumps(base | changes))
    return file


def metrics(run):
    return json.loads((run / "metrics.json").read_text())


def last_weights(run):
    stored = load_file(run / "checkpoint.safetensors")
    return {key[6:]: stored[key] for key in stored if key.startswith("model/")}


def distance(first, second):
    assert first.keys() == second.keys()
    names = [name for name in first if not name.endswith("sha256")]
    assert all(first[name].dtype == np.float64 for name in names)
    return max(np.abs(first[name] - second[name]).max() for name in names)


def assert_same_run(run, reference):
    assert distance(last_weights(run), last_weights(reference)) < 1e-8
    for file in ("model/head.safetensors", "model/encoder/model.safetensors"):
        assert distance(load_file(run / file), load_file(reference / file)) < 1e-8
    ours, theirs = metrics(run), metrics(reference)
    assert ours["datasets"] == theirs["datasets"]
    assert ours["calibration"] == pytest.approx(theirs["calibration"], abs=1e-8)
    for curve in ("history", "losses"):
        losses = [[point["loss"] for point in one[curve]] for one in (ours, theirs)]
        np.testing.assert_allclose(*losses, rtol=0, atol=1e-8)
