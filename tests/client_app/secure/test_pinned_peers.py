"""A node that has pinned its peers' keys, and a server that would pose as them."""

from copy import deepcopy

import pytest
from flwr.app import ConfigRecord, Message

from absa_fl.core.errors import AbsaError
from absa_fl.federation import keys, kinds, peers, records
from absa_fl.federation.secure_messages import Peers, PublicKeys
from client_app.app import app
from client_app.config import NodeConfig
from client_app.secure.consent import pinned_keys
from tests.support.runs import SITES, command
from tests.support.sites import Sites, serve


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for name in [*SITES, "server"]:
        assert "SHA256:" in command("federation", "key", folder / name).stdout
    lines = (f"# {name}\r\n{(folder / f'{name}.pub').read_text()}" for name in SITES)
    (folder / "all.txt").write_text("\n".join(lines), encoding="utf-16")
    return folder


@pytest.fixture(scope="module")
def moments(secure, encoder, folder):
    """In a run of nodes that pin each other, the messages to one and its state before each."""
    moments = {}

    def tap(message, context):
        moments.setdefault(message.metadata.message_type, []).append((message, deepcopy(context)))
        return app(message, context)

    def config(name):
        own = {"key": str(folder / name), "peer-key": str(folder / "all.txt")}
        return {"mode": "secure", "encoder": str(encoder), **own}

    serve(Sites(apps={"films": tap}, config=config), secure, max_steps=1, out=folder / "run")
    return moments


@pytest.mark.parametrize("forgery", ["none", "unsigned", "stranger", "twice", "keys", "terms"])
def test_only_keys_that_pinned_owners_have_signed_are_taken(forgery, moments, folder):
    message, context = deepcopy(moments[kinds.SHARES][0])
    given = records.parse(Peers, message.content)
    terms = peers.Terms.model_validate_json(context.state["sum"]["terms"])
    offered, signatures = dict(given.keys), dict(given.signatures)

    def signed_by(name, terms=terms):
        made = PublicKeys(pk1=offered[102][0], pk2=offered[102][1])
        return peers.signed(made, 102, terms, keys.read_private_key(folder / name)).signature

    if forgery == "unsigned":
        del signatures[102]
    elif forgery == "keys":
        offered[102] = records.parse(Peers, moments[kinds.SHARES][1][0].content).keys[102]
    elif forgery == "terms":
        signatures[102] = signed_by("restaurants", terms.model_copy(update={"model": "other"}))
    else:
        signatures[102] = signed_by(
            {"none": "restaurants", "stranger": "server", "twice": "laptops"}[forgery]
        )
    content = records.pack(Peers(keys=offered, signatures=signatures).model_dump(mode="json"))
    reply = app(Message(content, 100, kinds.SHARES), context)
    if forgery == "none":
        assert reply.has_content()
    else:
        assert "none of this node's pinned peers has signed" in reply.error.reason


@pytest.mark.parametrize(
    ("members", "peer_keys", "joins"),
    [
        (SITES, [], True),
        (["films", "laptops", "server"], [], False),
        (["films"], [], False),
        (["films", "laptops", "server"], SITES, False),
        ([*SITES, "server"], ["laptops", "server"], False),
    ],
)
def test_a_peer_must_be_a_member_and_among_any_named_keys(
    members, peer_keys, joins, moments, folder
):
    message, context = deepcopy(moments[kinds.SHARES][0])
    del context.node_config["peer-key"]
    if peer_keys:
        context.node_config["peer-key"] = ":".join(f"{folder / name}.pub" for name in peer_keys)
    listed = {name: (folder / f"{name}.pub").read_text() for name in members}
    context.state[peers.MEMBERS] = ConfigRecord(listed)
    reply = app(message, context)
    assert reply.has_content() if joins else "pinned peers has signed" in reply.error.reason


@pytest.mark.parametrize(
    ("names", "fault"),
    [
        ("laptops.pub:films.pub:laptops.pub", "names 1 of the other owners' keys"),
        ("laptops", "is a private key"),
        ("nobody.pub", "does not exist"),
    ],
)
def test_keys_that_cannot_be_pinned_are_named(names, fault, folder, monkeypatch):
    monkeypatch.chdir(folder)
    config = NodeConfig.read({"data": "a.csv", "mode": "secure", "key": "films", "peer-key": names})
    with pytest.raises(AbsaError, match=fault):
        pinned_keys(config)
