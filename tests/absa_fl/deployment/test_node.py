"""What `absa-fl node` makes of its flags, and of a server that misbehaves or restarts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from absa_fl import __version__
from absa_fl.core.errors import AbsaError
from absa_fl.deployment import connection, node, wire
from absa_fl.deployment.invitation import Invitation
from absa_fl.federation import kinds, records
from client_app.config import NodeConfig
from server_app.nodes.transport import Transport
from tests.absa_fl.deployment.clients import eventually, listening
from tests.support.files import site_folder
from tests.support.machines import PATIENCE
from tests.support.runs import SITES, command
from tests.support.trades import trade_rows, write_trade


@pytest.fixture
def start_node(federation):
    """Starts the node north on a thread, and returns its future."""
    invitation = Invitation.read(federation.invitation("north"))
    config = {"data": str(site_folder(SITES[0])), "mode": "split"}
    with ThreadPoolExecutor(1) as pool:
        yield lambda wait=0: pool.submit(node.take_part, invitation, config, wait)


def ask(link, kind, content):
    """Send a message to the one node, once it has joined."""
    (transport := Transport(link.grid)).ask(*eventually(link.grid.get_node_ids), kind, content)
    return transport


def test_every_flag_reaches_the_node(federation, monkeypatch):
    configs = []
    monkeypatch.setattr(node, "take_part", lambda _, config, *rest: configs.append(config))
    flags = "--data a:b.csv --redact --epsilon 2 --min-peers 3 --peer-key x.pub --peer-key y.pub"
    command("node", federation.invitation("north"), *flags.split(), "--hidden-rows", "--wait=1")
    command("node", federation.invitation("north"), "--data=a.csv")
    config = NodeConfig.read(configs[0] | {"key": "node.key"})
    assert (str(config.data), config.epsilon, config.min_peers) == ("a:b.csv", 2, 3)
    assert (config.redact, config.options.hidden_rows, config.share_scores) == (True, True, False)
    assert [*map(str, config.peer_key)] == ["x.pub", "y.pub"]
    assert configs[1] == {"data": "a.csv"}


def test_a_site_without_aspects_may_connect_and_a_faulty_list_shows_first(federation, tmp_path):
    rows = [[text, "NULL", "", "", *rest] for text, _, _, _, *rest in trade_rows("airline")]
    site = write_trade(tmp_path, "airline", rows)

    def said():
        done = command("node", federation.invitation("north"), "--data", site, "--wait", 0)
        return " ".join((done.stdout + done.stderr).split())

    connecting = said()
    for words in ("can only join a --find-aspects run", "no name of a category is sent", "Gave up"):
        assert words in connecting
    (site / "categories.toml").write_text("Fees")
    assert "categories.toml is not valid TOML" in said()


def test_the_bundle_is_the_same_on_every_machine():
    assert wire.bundle_hash() == "f512fa14d15c8e744baf3afda1c9b7978e9b6dee472f87bdf1bbac779d6bdfe0"


def test_a_node_runs_nothing_for_another_bundle(start_node, serve):
    link, running = serve(wire.build_bundle() + b"more"), start_node()
    ((_, _, reply),) = eventually(ask(link, kinds.HELLO, records.pack()).collect)
    assert f"has pinned {wire.bundle_hash()[:16]}" in reply.error.reason
    with pytest.raises(AbsaError, match="so it ran nothing"):
        running.result(PATIENCE)


def test_a_node_stops_at_an_unknown_kind_of_message(start_node, serve):
    link, running = serve(), start_node()
    ask(link, "query.files", records.pack())
    with pytest.raises(AbsaError, match="an unknown kind of message"):
        running.result(PATIENCE)


def test_a_server_that_names_no_release_is_refused(start_node, serve):
    link, running, hello = serve(), start_node(), records.pack()
    del hello["absa-fl"]["release"]
    ((_, _, reply),) = eventually(ask(link, kinds.HELLO, hello).collect)
    assert "from another release" in reply.error.reason
    assert f"runs absa-fl {__version__}" in reply.error.reason
    assert str(running.exception(PATIENCE)) == reply.error.reason
    assert command("--version").stdout == f"absa-fl {__version__}\n"


def test_a_node_that_computes_while_the_server_restarts_joins_again(
    federation, start_node, monkeypatch
):
    computing, restarted, app = threading.Event(), threading.Event(), node.app

    def slow_app(message, context):
        computing.set()
        restarted.wait(PATIENCE)
        return app(message, context)

    monkeypatch.setattr(wire, "HOLD_SECONDS", 0.05)
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(node, "app", slow_app)
    with listening(federation) as link:
        running = start_node(wait=20)
        ask(link, kinds.HELLO, records.pack())
        assert computing.wait(PATIENCE)
    with listening(federation) as link:
        restarted.set()
        eventually(lambda: running.done() or link.grid.get_node_ids())
        assert not running.done(), running.exception()
        ask(link, kinds.SHUTDOWN, records.pack({"finished": True, "text": "Done."}))
        running.result(PATIENCE)
