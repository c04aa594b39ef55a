"""Each way in which a text could spend more than its limit, with real servers and nodes."""

import json
import os
import shutil
import signal

import pytest

from absa_fl.data.pinned import SAMPLE
from absa_fl.privacy.accountant import NoisySteps, epsilon_of
from tests.support.machines import new_federation
from tests.support.runs import SITES, command, metrics, simulate, write_config

pytestmark = pytest.mark.slow

STEP = "Sending its noisy gradient"


@pytest.fixture
def owners(encoder, start, own_state, tmp_path):
    """A federation, and a function that starts its three nodes on one user's machine."""
    federation = new_federation(tmp_path / "federation")

    def nodes(*more, **data):
        usual = "--encoder", encoder, "--epsilon", 3, *more
        return [
            start("node", federation.invitation(n), "--data", data.get(n, SAMPLE / n), *usual)
            for n in SITES
        ]

    return federation, nodes


def server(federation, settings, out, *more):
    config = write_config(out.parent, settings)
    return command("server", federation.path, "--config", config, "--out", out, *more)


def alone(federation, data, *more):
    done = command("node", federation.invitation("films"), "--data", data, "--wait", 0, *more)
    return " ".join((done.stdout + done.stderr).split())


def test_a_trial_leaves_the_rest_and_no_other_export_or_flag_brings_it_back(
    planned, owners, tmp_path
):
    federation, nodes = owners
    export = shutil.copytree(SAMPLE / "films", tmp_path / "export")
    films, *_ = nodes(films=export)
    server(federation, planned, tmp_path / "trial", "--max-steps", 1)
    assert "This run takes 1 step," in films.ends()
    assert "which leaves 2, where a whole run has 3" in films.said
    assert metrics(tmp_path / "trial")["privacy"]["epsilon"] < 2.2

    last_month = export.rename(tmp_path / "last-month")
    shutil.copytree(SAMPLE / "spans/restaurants", export)  # Next month's, under the same path.
    alone(federation, export, "--epsilon", 3)
    assert "Add --epsilon 3" in alone(federation, last_month)

    films, *_ = nodes("--ledger", tmp_path / "another.json", films=last_month)
    server(federation, planned, tmp_path / "run")
    assert films.ends().count(STEP) == 2
    assert 2.95 < metrics(tmp_path / "run")["privacy"]["epsilon"] <= 3


def test_two_copies_that_start_together_share_one_limit(planned, owners, tmp_path):
    federation, nodes = owners
    copy = shutil.copytree(SAMPLE / "films", tmp_path / "copy")
    films, twin, _ = nodes(laptops=copy)
    server(federation, planned | {"private_steps": 4}, tmp_path / "run")
    steps = films.ends().count(STEP) + twin.ends().count(STEP)
    told = metrics(tmp_path / "run")["privacy"]["nodes"]["films"]
    assert steps == told["steps"] == 4
    assert epsilon_of((NoisySteps(0.25, told["noise_multiplier"], steps),), 1e-5) <= 3


def test_an_older_ledger_that_is_restored_in_mid_run_gives_no_step(
    planned, owners, own_state, start, tmp_path
):
    federation, nodes = owners
    settings, ledger = planned | {"private_steps": 6}, own_state / "ledger.json"
    films, *_ = nodes()
    arguments = "--config", write_config(tmp_path, settings), "--out", tmp_path / "run"
    first = start("server", federation.path, *arguments)
    films.until(STEP)
    older = ledger.read_bytes()
    for _ in range(2):
        films.until(STEP)
    first.signal(signal.SIGKILL)
    first.ends(-signal.SIGKILL)
    films.until("Cannot reach the server")
    ledger.write_bytes(older)
    server(federation, settings, tmp_path / "second")  # The same nodes, asked for 6 more.
    assert films.ends().count(STEP) <= 6
    stages = json.loads(ledger.read_text())["stages"]
    assert 16 <= sum(stage["taken"] for stage in stages) <= 18


def test_a_node_refuses_a_start_that_may_know_its_texts(exact, own_state, start, tmp_path):
    federation = new_federation(tmp_path / "federation")
    earlier = simulate(exact, data=[SAMPLE / "films"], max_steps=1, out=tmp_path / "earlier")
    arguments = "--data", SAMPLE / "films", "--epsilon", 1, "--encoder", earlier / "model"
    said = start("node", federation.invitation("films"), *arguments, env=os.environ).ends(1)
    assert ("--unrelated-start" in said, "Cannot reach" in said) == (True, False)
