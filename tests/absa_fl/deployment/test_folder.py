"""`absa-fl federation`, and what `server` and `node` refuse before they open a socket."""

import inspect
import json
import re
import shutil
import socket

import pytest

from absa_fl.core import events
from absa_fl.core.address import Address
from absa_fl.deployment.coordinator_commands import server
from absa_fl.deployment.invitation import Invitation
from absa_fl.simulation.command import simulate
from tests.support.machines import node_arguments
from tests.support.runs import command, json_of


def fault(*arguments):
    done = command(*arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_secrets_are_private_and_an_invitation_has_only_its_own(tmp_path):
    folder = tmp_path / "new/federation"
    command("federation", "init", folder, "--address=fl.example.org:9092", "--node=a", "--node=ü")
    secrets = {file: text for file, text in files(folder).items() if b"PRIVATE KEY" in text}
    assert sorted(file.relative_to(folder).as_posix() for file in secrets) == [
        "ca.key",
        "invitations/a/node.key",
        "invitations/ü/node.key",
        "server.key",
    ]
    assert len(set(secrets.values())) == 4
    assert {file.stat().st_mode & 0o777 for file in secrets} == {0o600}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (" HTTPS://FL.Example.org:443/ ", "fl.example.org:443"),
        ("192.0.2.7:9092", "192.0.2.7:9092"),
        ("[2001:db8::7]:1", "[2001:db8::7]:1"),
    ],
)
def test_an_address_as_people_write_it(written, read):
    assert str(Address.parse(written, "")) == read


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--address=example.org"], "is not HOST:PORT"),
        (["--address=example.org:99999"], "is not HOST:PORT"),
        (["--address=192.0.2.300:1"], "is not HOST:PORT"),
        (["--address=0.0.0.0:9092"], "Nodes cannot connect"),
        (["--address=a:1", "--node=ok", "--node=../up"], "cannot name a node"),
        (["--address=a:1", "--node=two words"], "cannot name a node"),
        (["--address=a:1", "--node=North", "--node=north"], "already invited"),
    ],
)
def test_a_refused_init_leaves_nothing(flags, message, tmp_path):
    assert message in fault("federation", "init", tmp_path / "new", *flags)
    assert not list(tmp_path.iterdir())


def test_a_federation_is_never_made_over_another(federation):
    before = files(federation.path)
    assert "is not empty" in fault("federation", "init", federation.path, "--address=a:1")
    assert files(federation.path) == before


def test_an_owner_may_keep_the_private_half(federation, tmp_path):
    key, add = tmp_path / "west.key", ["federation", "add", federation.path]
    command("federation", "key", key)
    assert key.stat().st_mode & 0o777 == 0o600
    assert "never replaced" in fault("federation", "key", key)
    assert "is a private key" in fault(*add, "west", "--public-key", key)
    public = tmp_path / "west.key.pub"
    public.write_text(f"\n {public.read_text().strip()} owner@west\r\n", encoding="utf-16")
    assert command(*add, "west", "--public-key", public).returncode == 0
    assert not any(b"PRIVATE" in text for text in files(federation.invitation("west")).values())
    assert Invitation.read(federation.invitation("west"), key).name == "west"
    assert "with --key FILE" in fault(*node_arguments(federation, "west"))
    assert "not the key that north" in fault(*node_arguments(federation, "north", "--key", key))

    command("federation", "revoke", federation.path, "west")
    assert "has been used for west" in fault(*add, "east", "--public-key", public)
    assert "It has north, south" in fault("federation", "revoke", federation.path, "west")
    listed = json_of("federation", "list", federation.path)
    assert (listed["nodes"], listed["revoked"]) == (["north", "south"], ["west"])


def test_an_invitation_survives_the_post(federation, tmp_path):
    posted = shutil.copytree(federation.invitation("north"), tmp_path / "posted")
    for file, text in files(posted).items():
        file.write_text(text.decode(), encoding="utf-8-sig", newline="\r\n")
        file.chmod(0o644)
    with events.listening((heard := []).append):
        sent, received = map(Invitation.read, (federation.invitation("north"), posted))
    assert (sent.address, sent.authority) == (received.address, received.authority)
    assert "Other users can read" in heard[0].text


@pytest.mark.parametrize("name", ["federation.json", "invitations/north/invitation.json"])
def test_a_later_format_and_a_damaged_file_are_named(name, federation):
    file = federation.path / name
    use = node_arguments(federation, "north") if "/" in name else ["server", federation.path]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    assert "has format version 99" in fault(*use)
    file.write_text('{"version": 1,\n}')
    assert re.search(f"{file.name} is damaged .*line [12]", fault(*use))
    file.write_text('{"version": "1"}')
    assert "is damaged (version: Input should be a valid integer)" in fault(*use)


def test_files_of_version_1_have_no_receivers(federation):
    invitation = federation.invitation("north") / "invitation.json"
    for file, key in ((federation.file, "receivers"), (invitation, "receive_only")):
        stored = json.loads(file.read_text()) | {"version": 1}
        for later in {key, "level", "awaited", "used", "single_use"} & stored.keys():
            del stored[later]
        file.write_text(json.dumps(stored))
    assert federation.roster().contributors == ["north", "south"]
    assert not Invitation.read(invitation).receive_only
    command("federation", "add", federation.path, "shop", "--receive-only")
    assert federation.roster().receivers == ["shop"]
    for name in ("north", "shop"):  # Its invitations have no level, and keep their keys.
        invited = Invitation.read(federation.invitation(name))
        assert (invited.level, invited.key_file.name) == (None, "node.key")


def test_a_node_checks_its_side_first(federation, tmp_path):
    invitation = federation.invitation("north")
    assert command("node", invitation).returncode == 2
    assert "'split' or 'secure'" in fault("node", invitation, "--data=a", "--mode=sekure")
    (tmp_path / "stars.csv").write_text("text,aspect,label\nGood soup,soup,5\n")
    assert "--labels" in fault("node", invitation, "--data", tmp_path / "stars.csv", "--mode=split")
    assert "never replaced" in fault(*node_arguments(federation, "north", "--out", tmp_path))


def test_a_server_checks_its_side_first(federation, tmp_path):
    start = ["server", federation.path, "--mode=split", "--out", tmp_path / "run"]
    assert "has invited 2" in fault(*start, "--nodes=3")
    assert "--min-nodes is above" in fault(*start, "--min-nodes=3")
    assert "give them to `absa-fl node`" in fault(*start, "--data=a.csv")
    assert "federation init" in fault("server", tmp_path)
    assert "is `absa-fl server`" in fault("simulate", "--engine=deployed")
    with socket.create_server(("127.0.0.1", federation.address().port)):
        assert "the port is taken" in fault(*start)


def test_the_server_has_every_flag_of_simulate_but_the_nodes_own():
    ours, theirs = (set(inspect.signature(each).parameters) for each in (server, simulate))
    protections = {"redact", "redact_terms", "label_epsilon", "delta"}
    protections |= {"epsilon_runs", "unrelated_start", "shared_noise"}
    data = {
        "benchmark",
        "dev_share",
        "folds",
        "partition",
        "columns",
        "labels",
        "encoding",
        "sheet",
    }
    assert theirs - ours == {
        "engine",
        "hidden_rows",
        "incomplete_marks",
        "unmarked",
        *data,
        *protections,
    }
