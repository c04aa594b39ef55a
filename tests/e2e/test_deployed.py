"""A real server and real nodes, each a process, over TLS."""

import json
import os
import re
import shutil
import signal
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import absa_fl
from absa_fl.config.manifest import Manifest
from absa_fl.data.pinned import SAMPLE
from absa_fl.deployment.levels import Level
from benchmarks import hosts
from tests.support import machines
from tests.support.files import site_folder
from tests.support.machines import free_port, node_arguments
from tests.support.runs import (
    AS_THE_SAMPLE,
    SITES,
    assert_same_run,
    code_blocks,
    command,
    distance,
    last_weights,
    metrics,
    simulate,
    write_config,
)
from tests.support.trades import TRADES, write_trade

pytestmark = pytest.mark.slow

PAGE = "docs/deployment.md"

new_federation = partial(machines.new_federation, level=Level())  # As `federation init` makes it.


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    """Nodes keep their models and records in the folder in which they start."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def consortium(start, tmp_path):
    """Takes the owners' names and flags for `federation init`, and runs that and the server.

    It returns the server, and a function that starts an owner's node. Each has a folder and a state
    of its own, and where this machine allows that, a network namespace.
    """
    network = hosts.Hosts(["server", *SITES], delay=0.002) if hosts.available() else None

    def on(name):
        (home := tmp_path / name).mkdir(exist_ok=True)
        own = {f"XDG_{kind}_HOME": str(home / f".{kind.lower()}") for kind in ("STATE", "CACHE")}
        return {"on": network.on(name) if network else (), "cwd": home, "env": os.environ | own}

    def node(name):
        return start("node", "invitation", "--data", site_folder(name), **on(name))

    def consortium(names, settings, *flags):
        address = f"{network.ips['server']}:9092" if network else f"127.0.0.1:{free_port()}"
        folder, invited = tmp_path / "federation", [f"--node={name}" for name in names]
        command("federation", "init", folder, "--address", address, *invited, *flags)
        tiny = {key: value for key, value in settings.items() if key != "mode"}
        config = write_config(tmp_path, tiny, out=str(tmp_path / "run"))
        for name in names:
            shutil.copytree(folder / "invitations" / name, tmp_path / name / "invitation")
        return start("server", folder, "--config", config, **on("server")), node

    with network.running() if network else nullcontext():
        yield consortium


def results_of(home):
    """Return an owner's one model, and the record of their node's last start."""
    (run,) = (home / "runs").iterdir()
    return run / "model", max((run / "record").iterdir())


def test_three_machines_learn_what_one_does(exact, reference, start, tmp_path):
    federation, run = new_federation(tmp_path / "federation"), tmp_path / "run"
    config = write_config(tmp_path, exact | AS_THE_SAMPLE)
    server = start("server", federation.path, "--config", config, "--out", run)
    nodes = [start(*node_arguments(federation, name)) for name in SITES[1:]]
    server.until(r"has connected \(2 of 3\)")
    assert server.listens_on() == {federation.address().port}
    assert nodes[0].listens_on() == set()
    films = start(*node_arguments(federation, "films", "--out", tmp_path / "copy"))

    assert "films has the model" in server.ends()
    assert not server.kill_group()
    assert all("The run has finished" in node.ends() for node in [films, *nodes])
    assert_same_run(run, reference)
    assert "the server can read all that is used" in films.said
    assert "Sending the text of 25 test examples" in films.said
    own = absa_fl.load(tmp_path / "copy", precision="fp32").evaluate(SAMPLE / "films")
    assert own["confusion"] == metrics(reference)["datasets"]["films"]["test"]["confusion"]
    assert f"macro-F1 is {100 * own['macro_f1']:.2f}" in films.said

    # An owner who asks for the model afterwards.
    late = start(*node_arguments(federation, "laptops", "--out", tmp_path / "late"))
    late.until("nothing listens there")
    again = command("server", federation.path, "--resume", "--node-timeout", 6, "--out", run)
    assert "already finished" in again.stdout
    late.ends()
    assert (tmp_path / "late/model.json").read_text() == (run / "model/model.json").read_text()


def test_three_owners_get_a_model_from_one_command_each_across_a_killed_node(
    secure, consortium, tmp_path
):
    server, node = consortium(
        SITES, secure | {"epochs": 3, "learning_rate": 0.01, "update_bits": 4}
    )
    films, laptops, restaurants = map(node, SITES)
    server.until("Epoch 1/")
    films.until("shares of its keys")
    films.signal(signal.SIGKILL)
    films = node("films")

    assert "films is back in the run" in server.ends()
    assert server.said.count("signs with a key of its own") == 3
    result, codes = metrics(tmp_path / "run"), set()
    for name, said in zip(SITES, (films.ends(), laptops.ends(), restaurants.ends()), strict=True):
        assert "your text and labels stay here" in said
        assert "Sending its masked part" in said
        assert "Sending the text" not in said
        model, record = results_of(tmp_path / name)
        peers = json.loads((record / "record.json").read_text())["peers"]
        assert {*peers["signed_by"]} == {peers["members"][peer] for peer in {*SITES} - {name}}
        codes |= {peers["code"], *re.findall(r"^Code +(\S+):", said, re.MULTILINE)}
    assert len(codes) == 1
    assert result["history"][-1]["loss"] < result["history"][0]["loss"] - 0.05
    assert not any(one["missed"]["train_examples"] for one in result["nodes"].values())
    own = absa_fl.load(model, precision="fp32").evaluate(SAMPLE / "restaurants")
    told = (record / "told.txt").read_text()
    assert f"test labels, macro-F1 is {100 * own['macro_f1']:.2f}" in told
    assert [*result["datasets"]] == ["all nodes"]


@pytest.mark.parametrize("protection", [(), ("--epsilon", 3)])
def test_nodes_that_mark_opinions_get_the_base_and_a_verdict_and_one_gets_it_again(
    protection, planned, start, tmp_path, own_state
):
    federation, run = new_federation(tmp_path / "federation"), tmp_path / "run"
    given = {name: planned[name] for name in planned.keys() - {"start_from", "topics"}}
    given |= {"batch_size": 12, "round_steps": 1}
    config = write_config(tmp_path, given, private_steps=8, max_steps=5)  # The base is as short.
    server = start("server", federation.path, "--config", config, "--out", run)
    data = {name: write_trade(tmp_path, trade) for name, trade in zip(SITES, TRADES, strict=True)}

    def node(name, machine):
        own = os.environ | {"XDG_CACHE_HOME": str(tmp_path / machine)}
        flags = "--data", data[name], *protection
        return start("node", federation.invitation(name), *flags, env=own)

    films, *others = (node(name, name) for name in SITES)
    films.until("the shares that unmask the sum")
    films.signal(signal.SIGKILL)
    films = node("films", "replaced")

    said = server.ends()
    assert [said.count(f"Sending the start's weights to {name}") for name in SITES] == [2, 1, 1]
    assert all("The encoder matches the server's" in one.ends() for one in (films, *others))
    assert all("Against the run's start" in one.said for one in (films, *others))
    assert Manifest.read(run / "model").lineage[0].base_data
    assert bool(metrics(run).get("privacy")) == bool(protection)


def test_two_partners_train_privately_from_one_command_each(planned, consortium, tmp_path):
    partners, run = SITES[:2], tmp_path / "run"
    server, node = consortium(partners, planned, "--privacy", "private")
    films, laptops = map(node, partners)
    assert "sizes withheld" in server.ends()
    assert all("the run's model is kept" in one.ends() for one in (films, laptops))
    assert "DEBUG" not in films.said
    assert [*metrics(run)["privacy"]["nodes"]] == partners
    assert 7.9 < metrics(run)["privacy"]["epsilon"] <= 8
    assert all(Manifest.read(results_of(tmp_path / name)[0]) for name in partners)

    _, record = results_of(tmp_path / "films")
    assert "Verdict" in (record / "told.txt").read_text()
    assert (record / "consent.txt").read_text().splitlines()[0] in films.said
    summary = json.loads((record / "record.json").read_text())
    assert summary["epsilon_spent"] == metrics(run)["privacy"]["epsilon"]
    assert summary["run_settings"]["private"] == {
        "steps": 3,
        "sampling_rate": 0.25,
        "max_steps": None,
    }
    assert (summary["node_settings"]["epsilon"], summary["versions"]["flwr"][:4]) == (8, "1.42")
    assert len(summary["peers"]["ids"]) == len(summary["peers"]["signed_by"]) == 1
    sent = [json.loads(line) for line in (record / "sent.jsonl").read_text().splitlines()]
    assert [one["what"] for one in sent].count("its noisy gradient, under masks") == 3
    assert sum(one["bytes"] for one in sent) == metrics(run)["nodes"]["films"]["bytes_sent"]


def test_a_killed_node_and_a_killed_server_change_nothing(
    longer, longer_reference, start, tmp_path
):
    federation, run = new_federation(tmp_path / "federation"), tmp_path / "run"
    config = write_config(tmp_path, longer | AS_THE_SAMPLE, checkpoint_seconds=0.3)
    server = start("server", federation.path, "--config", config, "--out", run)
    films, *others = (start(*node_arguments(federation, name)) for name in SITES)
    server.until("Epoch 1/")
    films.signal(signal.SIGKILL)
    films = start(*node_arguments(federation, "films"))
    server.until("films is back in the run")
    server.until("Epoch")
    server.signal(signal.SIGKILL)
    server.ends(-signal.SIGKILL)
    assert not server.kill_group()
    assert not (run / "metrics.json").exists()

    server = start("server", federation.path, "--resume", "--out", run)
    assert "Resuming after step" in server.ends()
    assert all("Cannot reach the server" in node.ends() for node in [films, *others])
    assert_same_run(run, longer_reference)


@pytest.mark.skipif(not hosts.available(), reason="Test hosts need root, iproute2 and /dev/net/tun")
def test_a_partition_heals_and_only_the_fleet_api_answers(exact, start, tmp_path):
    with hosts.Hosts(["server", *SITES], delay=0.002).running() as network:
        federation = new_federation(tmp_path / "federation", host=network.ips["server"], port=9092)
        config = write_config(tmp_path, exact, epochs=8, node_timeout=4)
        arguments = ["server", federation.path, "--config", config, "--out", tmp_path / "run"]
        server = start(*arguments, on=network.on("server"))
        nodes = [start(*node_arguments(federation, n), on=network.on(n)) for n in SITES]
        server.until("Epoch 1/")
        network.cut = {"films"}
        server.until("films gave no answer in 4 s")
        server.until("Epoch")
        network.cut = {"films", "laptops"}  # One is too few, so the run waits.

        flwr = f"""
import httpx, ssl
from flwr.proto.control_pb2 import ListRunsRequest
from flwr.supercore.control.control_http_client import ControlHttpClient
tls = ssl.create_default_context(cafile={str(federation.certificates.authority)!r})
try:
    ControlHttpClient("https://{federation.address()}", verify=tls).ListRuns(ListRunsRequest())
except httpx.HTTPStatusError as error:
    print(error.response.status_code, error.response.text)
"""
        control = start("-c", flwr, program=[sys.executable], on=network.on("restaurants"))
        assert control.ends().startswith("403")
        assert "Only Flower's Fleet API answers here" in control.said
        assert server.listens_on() == {9092}

        network.cut = {"laptops"}
        server.until("films is back in the run")
        network.cut = set()
        server.ends()
        assert "The run has finished" in nodes[0].ends()
    missed = metrics(tmp_path / "run")["nodes"]["films"]["missed"]
    assert missed["train_examples"] > 0 or missed["dev_epochs"]
    assert 8 not in missed["dev_epochs"]
    assert not missed["test"]
    assert "films was away, and missed" in server.said


def test_three_machines_learn_to_find_aspects(finding, finding_reference, start, tmp_path):
    federation, run = new_federation(tmp_path / "federation"), tmp_path / "run"
    nodes = [
        start(
            "node",
            federation.invitation(name),
            "--data",
            site_folder(name, spans=True),
            "--mode=split",
        )
        for name in SITES
    ]
    config = write_config(tmp_path, finding | AS_THE_SAMPLE)
    assert command("server", federation.path, "--config", config, "--out", run).returncode == 0
    assert_same_run(run, finding_reference)
    before_connecting = " ".join(nodes[0].ends().partition("Connected to")[0].split())
    assert "your texts without an aspect are used too" in before_connecting


def test_a_gradient_that_is_not_finite_is_refused(exact, start, tmp_path):
    federation, run = new_federation(tmp_path / "federation", SITES[:2]), tmp_path / "run"
    faulty = """
from absa_fl.tasks.base import Task
true_loss = Task.loss
Task.loss = lambda task, logits, *rest: true_loss(task, logits * float("nan"), *rest)
import absa_fl.__main__
"""
    films = start(*node_arguments(federation, "films"), program=[sys.executable, "-c", faulty])
    laptops = start(*node_arguments(federation, "laptops"))
    config = write_config(tmp_path, exact, wait=60)
    done = command("server", federation.path, "--config", config, "--out", run)
    fault = "films sent `gradient` with a value that is not finite"
    assert (done.returncode, fault in done.stdout) == (0, True)
    assert f"The server has left this node out: {fault}" in films.ends(1)
    laptops.ends()
    assert all(np.isfinite(weight).all() for weight in last_weights(run).values())
    left_out = metrics(run)["nodes"]["films"]
    assert left_out["missed"]["train_examples"] == 2 * left_out["examples"]["films"]["train"] > 0


def test_the_manuals_plain_supernode_is_a_federation_of_one(exact, start, tmp_path):
    (recipe,) = [block for block in code_blocks(PAGE, "sh") if "flower-supernode" in block]
    federation = new_federation(tmp_path / "federation", ["north"])
    (tmp_path / "north").symlink_to(federation.invitation("north"))
    (tmp_path / "reviews.csv").symlink_to(SAMPLE.parents[2] / "examples/films.csv")
    recipe = recipe.replace("fl.example.org:9092", str(federation.address()))
    recipe = recipe.replace("9094", str(free_port()))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    node = start(recipe, program=["bash", "-ec"], cwd=tmp_path, env=os.environ | {"PATH": path})
    given, run = exact | {"max_steps": 3}, tmp_path / "run"
    done = command(
        "server", federation.path, "--config", write_config(tmp_path, given), "--out", run
    )
    assert done.returncode == 0, done.stderr + node.said
    node.until("The server says: The run has finished")
    alone = simulate(given, data=[tmp_path / "reviews.csv"], out=tmp_path / "alone")
    assert distance(last_weights(run), last_weights(alone)) < 1e-8


def test_the_server_exits_with_the_runs_fault(start, tmp_path):
    federation, run = new_federation(tmp_path / "federation", ["north"]), tmp_path / "run"
    done = command("server", federation.path, "--mode=split", "--wait", 0.1, "--out", run)
    assert done.returncode == 1
    assert "Too few nodes: waited 0.1 s for north to join" in done.stderr
    start(*node_arguments(federation, "north"))
    done = command(
        "server", federation.path, "--mode=split", "--encoder", "./nowhere", "--out", run
    )
    assert done.returncode == 1
    assert "Cannot load the encoder" in done.stderr


def test_a_stopped_server_names_the_command_that_resumes_it(longer, start, tmp_path):
    federation, run = new_federation(tmp_path / "my federation", ["films"]), tmp_path / "run"
    listen = f"--listen {federation.address()}"
    config = write_config(tmp_path, longer, epochs=500)
    server = start("server", federation.path, "--config", config, "--out", run, *listen.split())
    start(*node_arguments(federation, "films"))
    server.until("Epoch 1/")
    server.signal(signal.SIGINT)
    assert f"absa-fl server '{federation.path}' {listen} --resume --out {run}" in server.ends(130)


@pytest.mark.parametrize(
    ("mode", "warnings"),
    [
        ("split", ["the server can read all that is used"]),
        ("secure", ["Every node can work out each sum", "at least 0.1 (--min-weight)"]),
    ],
)
def test_owners_are_told_what_a_mode_shows_before_they_connect(mode, warnings, tmp_path):
    made = command(
        "federation", "init", tmp_path / "f", "--address", f"127.0.0.1:{free_port()}", "--node", "a"
    )
    assert "the server can read every sentence" in made.stdout
    arguments = ["--data", SAMPLE / "films", "--mode", mode, "--wait", 0]
    said = " ".join(command("node", tmp_path / "f/invitations/a", *arguments).stdout.split())
    assert all(warning in said for warning in warnings)


def test_owners_adapt_the_model_and_a_site_without_labels_receives_it(
    exact, encoder, start, tmp_path
):
    federation, run = new_federation(tmp_path / "federation"), tmp_path / "run"
    command("federation", "add", federation.path, "shop", "--receive-only")
    shop = start(
        "node", federation.invitation("shop"), "--receive-only", "--out", tmp_path / "shop"
    )
    config = write_config(tmp_path, exact | AS_THE_SAMPLE)
    server = start("server", federation.path, "--config", config, "--out", run)
    adapting = "--adapt", "--encoder", encoder, "--out", tmp_path / "copy"
    films = start(*node_arguments(federation, "films", *adapting))
    others = [start(*node_arguments(federation, name)) for name in SITES[1:]]

    assert "shop has the model" in server.ends()
    assert [*metrics(run)["nodes"]] == SITES
    assert "macro-F1" not in shop.ends()
    assert (tmp_path / "shop/model.json").read_text() == (run / "model/model.json").read_text()
    assert str(encoder) not in (run / "model/model.json").read_text()
    assert all("on 2" in node.ends() for node in others)  # Each has between 20 and 29 test rows.
    assert "too few rows to tell whether joining pays" in films.ends()
    result = json.loads((tmp_path / "copy-adapted/adapt.json").read_text())
    held_out = metrics(run)["datasets"]["films"]["test"]
    assert result["details"]["shared"]["confusion"] == held_out["confusion"]
    assert result["scores"]["alone"] is not None
