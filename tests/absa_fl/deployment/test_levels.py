"""What the level of `federation init` makes of a server and of a node, before either connects."""

import json
import shutil
from pathlib import Path

import pytest

from absa_fl.config.resolve import settings_text
from absa_fl.data.pinned import SAMPLE
from absa_fl.deployment import node as node_module
from absa_fl.deployment import server as server_module
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.invitation import Invitation
from tests.support.machines import free_port
from tests.support.runs import command, json_of

FOLDER = Path("federation")


@pytest.fixture(autouse=True)
def at_home(own_state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def said(*arguments):
    done = command(*arguments)
    return " ".join((done.stdout + done.stderr).split())


def init(flags="", names="north south hills", folder=FOLDER):
    nodes = [f"--node={name}" for name in names.split()]
    address = f"--address=127.0.0.1:{free_port()}"
    return said("federation", "init", folder, address, *nodes, *flags.split())


def node(flags="", folder=FOLDER, data=SAMPLE / "films"):
    """Start a node that finds no server."""
    return said("node", folder / "invitations/north", "--data", data, "--wait=0", *flags.split())


@pytest.fixture
def server(monkeypatch):
    """Takes flags, and returns the settings with which the server starts, or else its error."""

    def server(flags=""):
        started = []
        monkeypatch.setattr(server_module, "serve", lambda _, *given: started.extend(given) or {})
        output = said("server", FOLDER, *flags.split())
        return started[0] if started else output

    return server


@pytest.mark.parametrize(
    ("flags", "privacy", "mode", "epsilon"),
    [
        ("", "secure", "secure", None),
        ("--privacy secure", "secure", "secure", None),
        ("--privacy Private", "private", "secure", 8),
        ("--epsilon 3", "private", "secure", 3),
        ("--privacy open", "open", "split", None),
    ],
)
def test_the_server_and_every_invitation_follow_the_level(flags, privacy, mode, epsilon, server):
    init(flags)
    command("federation", "add", FOLDER, "west")
    assert json_of("federation", "list", FOLDER)["level"]["privacy"] == privacy
    for name in ("north", "west"):
        level = Invitation.read(FederationFolder(FOLDER).invitation(name)).level
        assert (level.privacy, level.epsilon) == (privacy, epsilon)
    settings = server()
    assert (settings.mode.name, settings.protection.epsilon) == (mode, epsilon)
    settings.output.out.mkdir(parents=True)
    (settings.output.out / "settings.toml").write_text(settings_text(settings))
    resumed = server("--resume")
    assert (resumed.mode.name, resumed.protection.epsilon) == (mode, epsilon)


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ("--privacy secret", "'secure', 'private' or 'open'"),
        ("--privacy open --epsilon 3", "epsilon is for the level private"),
        ("--epsilon 0", "greater than or equal to 0.1"),
    ],
)
def test_a_level_that_makes_no_sense_leaves_nothing(flags, fault):
    assert fault in init(flags)
    assert not FOLDER.exists()


def test_split_mode_on_both_sides_needs_a_level_that_was_not_named(server):
    init()
    assert server("--mode split").mode.name == "split"
    assert "the server can read all that is used" in node("--mode split")


@pytest.mark.parametrize("level", ["secure", "private"])
def test_neither_side_goes_below_a_named_level(level, server):
    init(f"--privacy {level}")
    Path("split.toml").write_text('mode = "Split"')
    refusals = [server("--mode split"), server("--config split.toml"), node("--mode SPLIT")]
    if level == "private":
        weaker = "--lift-epsilon", "--share-scores", "--delta 0.001", "--label-epsilon 9"
        refusals += [server("--epsilon 9"), *map(node, weaker)]
        assert server("--epsilon 2").protection.epsilon == 2
    assert all("is weaker than this federation's level" in refusal for refusal in refusals)
    assert not Path("runs").exists()


def test_an_open_federation_needs_the_owners_own_word():
    assert "--data FILE --mode split" in init("--privacy open")
    refusal = node()
    assert ("add --mode split" in refusal, "Cannot reach" in refusal) == (True, False)
    assert "Cannot reach" in node("--mode split")


@pytest.mark.parametrize(("flags", "holds"), [("", 5), ("--epsilon 2", 2), ("--epsilon 9", 5)])
def test_the_lower_of_two_epsilons_holds(flags, holds):
    init("--epsilon 5")
    assert f"at epsilon {holds} and delta 1e-05" in node(flags)


def test_an_invitation_never_raises_the_limit_that_texts_have():
    init("--epsilon 5")
    init("--epsilon 7", folder=(other := Path("other")))
    node("--epsilon 2 --delta 1e-6")
    assert "at epsilon 2 and delta 1e-06. That holds" in node(folder=other)
    assert "at epsilon 6 and delta 1e-05. That holds" in node("--epsilon 6", folder=other)


def test_two_partners_are_told_what_to_do(server):
    assert "repeat this command with --privacy private" in init(names="north south")
    assert "if the server and both owners give --epsilon" in server()
    assert server("--epsilon 3").federation.nodes == 2
    assert "only in a sum with those of at least 2 other nodes" in node()
    assert "also joins a sum with only one other" in node("--epsilon 3")
    assert "only with at least 2 others" in node("--epsilon 3 --min-peers 2")


def test_an_invitation_with_next_to_no_noise_takes_no_peer_away():
    assert "only if its owner gives --epsilon too" in init("--epsilon 100", names="north south")
    assert "only with at least 2 others" in node()
    assert "also joins a sum with only one other" in node("--epsilon 100")


def test_a_run_keeps_its_place_and_the_next_gets_another(monkeypatch):
    init()
    data = Path(shutil.copytree(SAMPLE / "films", "reviews"))
    (data / "train.txt").chmod(0o600)
    node(data=data), node(data=data)  # Neither start has finished the run.
    (first,) = Path("runs").iterdir()
    assert first.stat().st_mode & 0o777 == 0o700
    records = [json.loads(file.read_text()) for file in first.glob("record/*/record.json")]
    assert [record["node_settings"]["out"] for record in records] == 2 * [
        str(first.absolute() / "model")
    ]
    assert all("Gave up" in file.read_text() for file in first.glob("record/*/told.txt"))

    with monkeypatch.context() as patch:
        patch.setattr(node_module, "stay_connected", lambda *_: None)
        assert f"{first}/record" in node("--out elsewhere")
    second = first.with_name(first.name[:-1] + "2")
    assert f"{second}/model" in node()
    (second / "model").mkdir()  # As if the node was killed just after the model had come.
    assert f"{first.name[:-1]}3/model" in node()


def test_a_node_that_cannot_write_where_it_starts_uses_its_state_folder(own_state):
    init()
    Path("runs").write_text("mine")
    assert f"Model {own_state}/runs/north-" in node()


def test_an_invitations_name_leads_nowhere_else():
    init()
    file = FOLDER / "invitations/north/invitation.json"
    file.write_text(file.read_text().replace('"north"', '"../north"'))
    assert "is damaged (name:" in node()
