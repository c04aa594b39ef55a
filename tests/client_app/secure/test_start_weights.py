"""Nodes that hold only the pretrained encoder, in runs that start from a trained model."""

import os
import shutil

import pytest

from absa_fl.config.manifest import BaseEncoder, Manifest
from absa_fl.core.environment import cache_folder
from absa_fl.federation import kinds, records
from absa_fl.model.encoder import load_encoder
from client_app.app import app
from client_app.secure import trainers
from client_app.secure.built_model import forget_model
from server_app.nodes.transport import NodeFailure
from tests.support.runs import SITES, assert_same_run, metrics, simulate
from tests.support.sites import Sites, serve


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """Nothing has been received here, and a layer takes several chunks."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("server_app.nodes.transfer._CHUNK_BYTES", 10_000)
    forget_model()


@pytest.fixture(scope="module")
def earlier(exact, tmp_path_factory):
    """Only its last layer differs from the pretrained encoder's."""
    out = tmp_path_factory.mktemp("earlier")
    return simulate(exact, frozen_layers=1, max_steps=2, out=out) / "model"


@pytest.fixture
def later(secure, earlier):
    own = {name: secure[name] for name in secure.keys() - {"encoder", "topics"}}
    return own | {"start_from": earlier, "max_steps": 4, "node_timeout": 5}


def owners(encoder, fault=None, tap=app, **more):
    config = {"mode": "secure", "encoder": encoder and str(encoder), "share-scores": True} | more
    config = {key: value for key, value in config.items() if value}
    return Sites(fault, apps=dict.fromkeys(SITES, tap), config=lambda _: config)


def received():
    return sorted(cache_folder().glob("received-starts/*/*"))


def test_nodes_get_the_layers_that_differ_once_and_learn_as_with_the_whole_start(
    later, earlier, encoder, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("client_app.node.secrets.token_hex", lambda size: "5a" * size)
    sites = owners(earlier)
    reference = serve(sites, later, out=tmp_path / "reference")
    assert not received()
    assert kinds.START not in {kind for _, kind in sites.seen}

    assert_same_run(serve(owners(encoder), later, out=tmp_path / "run"), reference)
    assert [file.name for file in received()] == ["layer1.weights"]
    assert "Sending the start's weights to films." in capsys.readouterr().out
    forget_model()
    serve(sites := owners(encoder), later, out=tmp_path / "again")
    assert kinds.START not in {kind for _, kind in sites.seen}


@pytest.mark.parametrize("moment", [(kinds.START, 3), (kinds.MASKED, 2)])
def test_a_node_that_restarts_with_a_damaged_cache_gets_them_again(
    moment, later, encoder, tmp_path
):
    def restart(sites, *now):
        if now == ("films", *moment):
            sites.restart("films")
            forget_model()
            for file in received() if moment[0] == kinds.MASKED else ():
                file.write_bytes(b"damaged")

    result = metrics(serve(sites := owners(encoder, restart), later, out=tmp_path / "run"))
    assert kinds.START in [kind for name, kind in sites.seen[sites._starts["films"] :]]
    assert result["training"]["steps"] == 4
    assert not any(node["missed"]["train_examples"] for node in result["nodes"].values())


def test_a_new_start_removes_those_that_are_no_longer_used(later, encoder, tmp_path):
    old, recent = (cache_folder() / "received-starts" / name for name in ("old", "recent"))
    for folder in (old, recent):
        folder.mkdir(parents=True)
    os.utime(old, (0, 0))
    serve(owners(encoder), later, max_steps=1, out=tmp_path / "run")
    assert (old.exists(), recent.exists()) == (False, True)


def test_a_node_needs_no_encoder_flag_if_the_start_began_on_the_hub(
    later, earlier, encoder, tmp_path, monkeypatch
):
    start, on_hub = shutil.copytree(earlier, tmp_path / "start"), ("team/tiny", "a" * 40)
    began_from = BaseEncoder(name=on_hub[0], revision=on_hub[1])
    Manifest.read(start).model_copy(update={"base_encoder": began_from}).write(start)
    hub = {on_hub: str(encoder)}
    monkeypatch.setattr(
        trainers,
        "load_encoder",
        lambda name, rate, revision: load_encoder(hub[name, revision], rate),
    )
    run = serve(owners(None), later, start_from=start, max_steps=1, out=tmp_path / "run")
    assert Manifest.read(run / "model").base_encoder == began_from


def test_another_word_table_is_refused_before_anything_is_sent(later, encoder, reference, tmp_path):
    with pytest.raises(NodeFailure, match="The node's encoder has SHA-256"):
        serve(sites := owners(encoder), later, start_from=reference, out=tmp_path / "run")
    assert kinds.START not in {kind for _, kind in sites.seen}


def changing(kind, change):
    def tap(message, context):
        if message.metadata.message_type == kind:
            fields, arrays = records.unpack(message.content)
            change(fields, arrays)
            message.content = records.pack(fields, arrays)
        return app(message, context)

    return tap


def other_bytes(fields, arrays):
    arrays["content"] = ~arrays["content"]


def a_larger_layer(fields, arrays):
    fields["start_weights"]["files"]["layer1.weights"][0] *= 2


def another_hash(fields, arrays):
    fields["encoder_hash"] = "0" * 64


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (kinds.START, other_bytes, "does not match its checksums"),
        (kinds.PREPARE, a_larger_layer, "a start with other layers"),
        (kinds.PREPARE, another_hash, "The node's encoder has SHA-256"),
    ],
)
def test_a_node_checks_the_weights(kind, change, fault, later, encoder, tmp_path):
    with pytest.raises(NodeFailure, match=fault):
        serve(owners(encoder, tap=changing(kind, change)), later, out=tmp_path / "run")


@pytest.mark.usefixtures("own_state")
def test_a_node_with_an_epsilon_takes_no_weights_without_a_lineage(later, encoder, tmp_path):
    tap = changing(kinds.PREPARE, lambda fields, _: fields.update(start=None))
    sites = owners(encoder, tap=tap, epsilon=3, **{"share-scores": False})
    with pytest.raises(NodeFailure, match="training that it does not record"):
        serve(sites, later, out=tmp_path / "run")
    assert not received()
