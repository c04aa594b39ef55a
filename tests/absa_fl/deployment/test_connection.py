"""Slow lines, lost heartbeats and proxies. Every time limit is scaled down to about a second."""

import os
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pytest
from flwr.app import Message

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.deployment import connection
from absa_fl.deployment import server as listener
from absa_fl.deployment.connection import proxy_for
from absa_fl.federation import kinds, records
from benchmarks.relay import Relay
from benchmarks.slow_line import route_through
from server_app.nodes.deployed import DeployedNodes
from server_app.nodes.members import NodeRules
from server_app.nodes.transport import NodeFailure, Transport
from tests.absa_fl.deployment.clients import eventually, joined, refusal


def manager_of(link, node, seconds):
    settings = resolve_settings(
        {"mode": "split", "node_timeout": seconds, "wait": seconds}, invited=1
    )
    manager = DeployedNodes(link.grid, settings.federation, NodeRules("split"), ["north"], "")
    manager.set_address(node.id, "north")
    manager.present, manager.members = {"north"}, {"north": None}
    manager._needed = {"north"}
    return manager


class NarrowRelay(Relay):
    """Has small buffers, so that a transfer of a few megabytes does not vanish into them."""

    def _connect(self, client):
        super()._connect(with_small_buffers(client))


def with_small_buffers(end):
    for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        end.setsockopt(socket.SOL_SOCKET, buffer, 2**16)
    return end


def test_transfers_outlast_every_time_limit_while_they_move(federation, serve, monkeypatch):
    """6 MB take 2 s each way."""
    connect = socket.create_connection
    monkeypatch.setattr(
        socket, "create_connection", lambda *to, **how: with_small_buffers(connect(*to, **how))
    )
    monkeypatch.setattr(connection, "_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(connection, "_SLOWEST_BYTES_PER_SECOND", 12e6)
    monkeypatch.setattr(listener, "_KEEP_ALIVE_SECONDS", 0.5)
    monkeypatch.setattr("asyncio.constants.SSL_SHUTDOWN_TIMEOUT", 0.7)
    link, arrays = serve(), {"weights": np.random.default_rng(0).random(750_000)}
    with NarrowRelay(federation.address().port, 24e6).running() as relay:
        route_through(relay, federation.invitation("north"))
        with joined(federation, "north") as node, ThreadPoolExecutor() as pool:
            manager = manager_of(link, node, 1.5)
            manager.push([Message(records.pack(arrays=arrays), node.id, kinds.SCORE)])
            replies = pool.submit(manager.pull)
            message = node.receive()
            node.send(Message(message.content, reply_to=message))
            (reply,) = replies.result()
    assert (records.unpack(reply.content)[1]["weights"] == arrays["weights"]).all()
    assert all(6e6 < way.carried < 7e6 for way in (relay.up, relay.down))


def test_silence_still_ends_a_wait(federation, serve):
    link = serve()
    with joined(federation, "north") as node:
        manager = manager_of(link, node, 0.2)
        manager.push([Message(records.pack({"text": "x" * 10**5}), node.id, kinds.SCORE)])
        node.receive()
        with pytest.raises(NodeFailure, match="north to answer"):
            manager.pull()


def test_a_transfer_that_keeps_breaking_stops_counting(federation, serve, monkeypatch):
    monkeypatch.setattr("server_app.nodes.transport._RESEND_SECONDS", 0)
    link = serve()
    with joined(federation, "north") as node:
        transport, counted = Transport(link.grid), []
        transport.ask(node.id, kinds.SCORE, records.pack({"text": "x" * 10**5}))
        for _ in range(5):
            eventually(lambda: transport.collect() or node.receive())
            counted.append(transport.moved_at(node.id) > 0)
    assert counted == [True, True, True, True, False]


def test_a_failed_heartbeat_is_sent_again(federation, serve, monkeypatch):
    monkeypatch.setattr("flwr.supercore.heartbeat.HEARTBEAT_DEFAULT_INTERVAL", 10**6)
    beats, send = [], connection._Transport.handle_request

    def losing_the_first(self, request):
        if request.url.path.endswith("heartbeat"):
            beats.append(time.monotonic())
            if len(beats) == 1:
                raise httpx.ReadError("lost")
        return send(self, request)

    monkeypatch.setattr(connection._Transport, "handle_request", losing_the_first)
    serve()
    with joined(federation, "north"):
        eventually(lambda: len(beats) == 2)


def test_a_node_that_flower_counts_as_gone_can_still_answer(federation, serve):
    link = serve()
    with joined(federation, "north") as node:
        transport = Transport(link.grid)
        transport.ask(node.id, kinds.HELLO, records.pack())
        message = node.receive()
        link.allow_rejoin(node.id)
        assert not transport.collect()
        node.send(Message(records.pack({"n": 1}), reply_to=message))
        assert len(transport.collect()) == 1


@pytest.fixture
def proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return lambda **values: [monkeypatch.setenv(*pair) for pair in values.items()]


@pytest.mark.parametrize(
    ("exempt", "address", "direct"),
    [
        ("localhost,fd00::/8,::1", "[fd00::7]:9092", True),
        ("fd00::/8", "fl.example.org:9092", False),
        ("[::1], 10.0.0.0/8", "10.1.2.3:9092", True),
        ("10.0.0.0/8", "192.0.2.7:9092", False),
        (".Example.org", "fl.example.org:9092", True),
        ("ample.org,", "example.org:9092", False),
        ("example.org:9092", "example.org:9092", True),
        ("*", "example.org:9092", True),
    ],
)
def test_no_proxy_takes_names_and_ranges(exempt, address, direct, proxies):
    proxies(HTTPS_PROXY="127.0.0.1:1", NO_PROXY=exempt)
    assert (proxy_for(Address.parse(address, "")) is None) == direct


def test_a_proxy_of_an_unknown_kind_is_named_without_its_password(proxies):
    proxies(ALL_PROXY="socks4://jo:hunter2@127.0.0.1:1")
    with pytest.raises(AbsaError, match="ALL_PROXY is not") as refused:
        proxy_for(Address("example.org", 9092))
    assert "hunter2" not in str(refused.value)


class Socks(Relay):
    """Greets as a SOCKS5 proxy does, and then connects to its one target."""

    def _connect(self, client):
        for answer in (b"\5\0", b"\5\0\0\1" + bytes(6)):
            client.recv(300)
            client.sendall(answer)
        super()._connect(client)


def test_a_node_joins_through_a_socks_proxy(federation, serve, proxies):
    with Socks(federation.address().port, 1e9).running() as proxy:
        proxies(ALL_PROXY=f"socks5://127.0.0.1:{proxy.port}", NO_PROXY="fd00::/8")
        link = serve()
        with joined(federation, "north") as node:
            assert link.grid.get_node_ids() == {node.id}
    assert proxy.up.carried


def test_a_proxy_that_hangs_up_or_is_absent_is_named(federation, proxies):
    def hang_up():
        with suppress(OSError), port.accept()[0] as client:
            client.recv(300)

    with socket.create_server(("127.0.0.1", 0)) as port:
        proxies(ALL_PROXY=f"socks5://127.0.0.1:{port.getsockname()[1]}")
        threading.Thread(target=hang_up).start()
        assert "the SOCKS proxy gave no usable answer" in refusal(federation)
    assert "no way through the proxy at 127.0.0.1" in refusal(federation)
