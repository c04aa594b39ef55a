"""Who is refused, and what they are told. The SuperLink is real, and no ServerApp runs."""

import json
import re
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import HTTPServer

import httpx
import pytest
from flwr.app import Message
from flwr.proto.message_pb2 import (
    ConfirmMessageReceivedRequest,
    PullObjectRequest,
    PushObjectRequest,
)

from absa_fl import __version__
from absa_fl.core.address import Address
from absa_fl.core.errors import AbsaError
from absa_fl.deployment import certificates, wire
from absa_fl.deployment.connection import http_client, temporary_cause
from absa_fl.deployment.invitation import Invitation, write_invitation
from absa_fl.federation import keys, kinds, records
from absa_fl.federation.flower_private.supernode import SuperNode
from absa_fl.federation.records import ProtocolError
from server_app.nodes.transport import Transport
from tests.absa_fl.deployment.clients import eventually, joined, refusal
from tests.support.machines import new_federation, node_arguments
from tests.support.runs import command


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def _not_tls(connection, *_):
    connection.recv(2**16)
    connection.send(b"HTTP/1.1 400 Bad Request")


def test_an_unknown_key(federation, serve):
    link, authority = serve(), federation.certificates.read_authority()
    write_invitation(
        federation.invitation("x"), "north", federation.address(), authority, keys.new_key()
    )
    assert "The key is unknown to this federation" in refusal(federation, "x")
    assert not link.grid.get_node_ids()


@pytest.mark.slow
def test_a_running_server_follows_revoke_and_add(federation, serve, start):
    link, node = serve(), start(*node_arguments(federation, "north"))
    node.until("Connected")
    assert command("federation", "revoke", federation.path, "north").returncode == 0
    assert "The key of north has been revoked" in node.ends(1)
    assert not link.grid.get_node_ids()

    command("federation", "add", federation.path, "north")
    with joined(federation, "north"):
        assert [node.name for node in link.grid.get_nodes()] == ["north"]
    assert not link.grid.get_node_ids()


@pytest.mark.parametrize(("skew", "words"), [(90, "(89|90) s ahead of"), (-3600, "3,60. s behind")])
def test_a_skewed_clock(skew, words, federation, serve, monkeypatch):
    serve()
    monkeypatch.setattr(
        "flwr.supernode.node_auth_http_interceptor.now",
        lambda: datetime.now(UTC) + timedelta(seconds=skew),
    )
    assert re.search(f"The clock of north is {words} the server's", refusal(federation))


def test_a_certificate_from_another_time(federation, serve, monkeypatch):
    monkeypatch.setattr(certificates, "_BACKDATED", timedelta(days=-1))
    federation.certificates.server.unlink()
    federation.certificates.renew_if_needed(federation.address())
    serve()
    assert "is not valid at this machine's time" in refusal(federation)


def test_a_wrong_address_or_certificate(federation, serve, tmp_path):
    port = federation.address().port
    assert "nothing listens there" in refusal(federation)
    with HTTPServer(("127.0.0.1", port), _not_tls) as other:
        threading.Thread(target=other.handle_request).start()
        assert "is not an absa-fl server" in refusal(federation)
    serve()
    other = new_federation(tmp_path / "other", ["north"], port=port)
    assert "is not from this invitation's authority" in refusal(other)
    edit(federation.invitation("north") / "invitation.json", address=f"localhost:{port}")
    assert "is for another host" in refusal(federation)


def test_a_moved_server_needs_no_new_invitations(federation, serve):
    moved = Address("localhost", federation.address().port)
    assert not federation.certificates.renew_if_needed(federation.address())
    for file in (federation.file, federation.invitation("north") / "invitation.json"):
        edit(file, address=str(moved))
    assert federation.certificates.renew_if_needed(moved)
    link = serve()
    with joined(federation, "north") as node:
        assert link.grid.get_node_ids() == {node.id}


def test_nothing_else_answers(federation, serve):
    serve()
    statuses = {
        "POST /v1/control/start-run": 403,
        "POST /v1/control/register-node": 403,
        "POST /v1/runtime/acquire-task": 403,
        "POST /v1/fleet/%2e%2e/control/list-runs": 403,
        "GET /docs": 403,
        "POST /v1/fleet/pull-messages": 401,
    }
    with http_client(Invitation.read(federation.invitation("north")), "") as http:
        for request, status in statuses.items():
            method, path = request.split()
            response = http.request(method, f"https://{federation.address()}{path}")
            assert response.status_code == status, request
            with pytest.raises(httpx.TransportError):
                http.request(method, f"http://{federation.address()}{path}")


def test_a_node_sends_only_its_own_replies(federation, serve):
    link = serve()
    with joined(federation, "north") as north, joined(federation, "south") as south:
        Transport(link.grid).ask(south.id, kinds.HELLO, records.pack())
        for_south = Message(records.pack(), reply_to=south.receive())
        as_server = Message(records.pack(), south.id, kinds.INPUTS)
        for message in (for_south, as_server):
            with pytest.raises(httpx.HTTPStatusError) as refused:
                north.send(message)
            assert "nothing but its own replies" in refused.value.response.text
        assert south.receive() is None


def test_a_lost_message_and_half_a_reply_are_asked_for_again(federation, serve, monkeypatch):
    monkeypatch.setattr("server_app.nodes.transport._RESEND_SECONDS", 0)
    link = serve()
    with joined(federation, "north") as node:
        transport = Transport(link.grid)
        transport.ask(node.id, kinds.HELLO, records.pack({"n": 1}))

        def next_message():
            return eventually(lambda: transport.collect() or node.receive())

        next_message()  # Never answered.
        with monkeypatch.context() as cut:
            cut.setattr(
                "flwr.supercore.inflatable.inflatable_utils.push_objects", lambda *_, **__: 0
            )
            node.send(Message(records.pack({"n": 2}), reply_to=next_message()))
        node.send(Message(records.pack({"n": 3}), reply_to=next_message()))
    ((_, _, reply),) = transport.collect()
    assert records.unpack(reply.content)[0] == {"n": 3}
    assert len(link.grid.state.object_store) == 0
    assert not link.grid._replies


def test_each_side_refuses_what_is_too_large(federation, serve, monkeypatch):
    link = serve()
    monkeypatch.setattr(wire, "MAX_BODY_BYTES", 5000)
    large = {"text": "x" * 5000}
    with joined(federation, "north") as node:
        Transport(link.grid).ask(node.id, kinds.HELLO, records.pack())
        with pytest.raises(httpx.HTTPStatusError, match="412"):
            node.send(Message(records.pack(large), reply_to=node.receive()))
        Transport(link.grid).ask(node.id, kinds.HELLO, records.pack(large))
        with pytest.raises(ProtocolError, match="or over"):
            node.receive()


def test_the_later_of_two_processes_has_the_invitation(federation, serve):
    link, invitation = serve(), Invitation.read(federation.invitation("north"))

    def join_again():
        """The first one's heartbeat can cross the attempt, which a node then repeats."""
        try:
            return stack.enter_context(joined(federation, "north", "another"))
        except httpx.HTTPStatusError as error:
            temporary_cause(error, invitation)  # It raises if a node would give up.

    with joined(federation, "north") as first, ExitStack() as stack:
        second = eventually(join_again)
        Transport(link.grid).ask(second.id, kinds.HELLO, records.pack())
        with pytest.raises(httpx.HTTPStatusError) as refused:
            first.receive()
        assert second.receive().metadata.message_type == kinds.HELLO
    with pytest.raises(AbsaError, match="Another process has since joined as north"):
        temporary_cause(refused.value, invitation)


def test_a_node_can_touch_only_its_own_messages(federation, serve):
    link = serve()
    with joined(federation, "north") as north, joined(federation, "south") as south:
        message = Message(records.pack({"name": "south"}), south.id, kinds.HELLO)
        (id_,) = link.grid.push_messages([message])
        whose = {"node": north._node, "run_id": link.grid.run.run_id}
        for object_id in (id_, message.content.object_id):
            pulled = north._fleet.PullObject(PullObjectRequest(object_id=object_id, **whose))
            assert (pulled.object_found, pulled.object_content) == (False, b"")
        north._fleet.ConfirmMessageReceived(
            ConfirmMessageReceivedRequest(message_object_id=id_, **whose)
        )
        reply = Message(records.pack({"n": 1}), reply_to=south.receive())
        south.send(reply)
        part = {"object_id": reply.content.object_id, "object_content": b"x", "session_id": id_}
        assert not north._fleet.PushObject(PushObjectRequest(**part, **whose)).stored
    assert records.unpack(link.grid.pull_messages([id_])[0].content)[0] == {"n": 1}


@pytest.mark.parametrize(
    ("header", "name"), [("unknown", "another release"), (wire.RELEASE_HEADER, "absa-fl 9.9")]
)
def test_a_node_of_another_release_is_refused(header, name, federation, serve):
    link, invitation = serve(), Invitation.read(federation.invitation("north"))
    with http_client(invitation, "this process") as http:
        del http.headers[wire.RELEASE_HEADER]
        http.headers[header] = "9.9"
        with pytest.raises(httpx.HTTPStatusError) as refused:
            SuperNode(f"https://{invitation.address}", http, invitation.key).__enter__()
    with pytest.raises(AbsaError, match=f"runs {name}.*, and the server .* {__version__}"):
        temporary_cause(refused.value, invitation)
    assert not link.grid.get_node_ids()
