"""Nodes that hold the pretrained encoder or nothing, and get the run's start from the server."""

import json
import os
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from absa_fl.config.architecture import Architecture
from absa_fl.config.manifest import BaseEncoder, Manifest
from absa_fl.core.environment import cache_folder
from absa_fl.federation import kinds, records
from absa_fl.federation.messages import FileInfo
from absa_fl.model import encoder_files
from absa_fl.model.encoder import load_encoder, new_encoder
from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.tokenizer_check import encodes_any_text
from client_app.app import app
from client_app.secure import start_encoder
from client_app.secure.built_model import forget_model
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import recording
from tests.support.runs import SITES, assert_same_run, metrics, simulate
from tests.support.sites import Sites, serve
from tests.support.tiny import save_encoder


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

    forget_model()
    assert_same_run(serve(owners(None), later, out=tmp_path / "with nothing"), reference)
    assert len(received()) == 4
    assert "Sending the start's weights to films." in capsys.readouterr().out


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


def test_a_node_takes_what_it_can_from_the_hubs_cache(
    later, earlier, encoder, tmp_path, monkeypatch
):
    start, on_hub = shutil.copytree(earlier, tmp_path / "start"), ("team/tiny", "a" * 40)
    began_from = BaseEncoder(name=on_hub[0], revision=on_hub[1])
    Manifest.read(start).model_copy(update={"base_encoder": began_from}).write(start)
    monkeypatch.setattr(start_encoder, "local_encoder", lambda *name: {on_hub: encoder}[name])
    serve(owners(None), later, start_from=start, max_steps=1, out=tmp_path / "run")
    assert [file.name for file in received()] == ["layer1.weights"]


def test_the_start_travels_once_and_in_16_bits(secure, encoder, tmp_path):
    log, given = [], secure | {"precision": "fp32", "update_bits": 4, "node_timeout": 5}
    run = serve(owners(None, tap=recording(log)), given, max_steps=1, out=tmp_path / "run")
    weights = sum(weight.numel() for weight in load_encoder(str(encoder)).encoder.parameters())
    assert sum(file.stat().st_size for file in received()) == 2 * weights
    prepared = [arrays for kind, fields, arrays in log if kind == kinds.PREPARE and fields]
    assert len(prepared) == len(SITES)
    first = {name: part for name, part in prepared[0].items() if name.startswith(kinds.FIRST)}
    assert {part.dtype.name for part in first.values()} == {"float16"}
    assert not any("lora" in name for name in first)
    assert not any("weights" in arrays for *_, arrays in log)
    reported = sum(node["bytes_received"] for node in metrics(run)["nodes"].values())
    assert reported == sum(records.size(records.pack(*content)) for _, *content in log)


@pytest.mark.parametrize("kind", ["roberta", "xlm-roberta", "distilbert", "deberta", "deberta-v2"])
def test_a_node_builds_each_known_kind_of_encoder_as_it_is(kind, tmp_path):
    encoder, tokenizer = load_encoder(str(save_encoder(tmp_path, kind)))
    architecture = Architecture.of(encoder.config.to_dict())
    built = new_encoder(architecture, dropout=0)
    for file, content in encoder_files.encoder_files(encoder, 32):
        encoder_files.load_encoder_file(built, file, content, 32)
    inputs = tokenizer(
        "The soup was hot.", "soup", return_tensors="pt", return_token_type_ids=False
    )
    assert built(**inputs).last_hidden_state.equal(encoder(**inputs).last_hidden_state)
    featurizer = Featurizer(tokenizer.backend_tokenizer.to_str(), [], 64)
    assert encodes_any_text(featurizer, architecture.vocab_size, architecture.type_vocab_size or 0)


def test_another_kind_needs_the_owners_copy(secure, tmp_path):
    other = save_encoder(tmp_path / "encoder", "modernbert")
    given = secure | {"encoder": str(other), "max_steps": 1, "node_timeout": 5}
    with pytest.raises(NodeFailure, match="give it to the node with --encoder"):
        serve(owners(None), given, out=tmp_path / "run")
    assert metrics(serve(owners(other), given, out=tmp_path / "run"))["training"]["steps"] == 1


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


def architecture(**changes):
    return lambda fields, arrays: fields["start_weights"]["architecture"].update(changes)


def no_unknown_token(fields, arrays):
    tokenizer = json.loads(fields["featurizer"]["tokenizer_json"])
    tokenizer["model"]["unk_token"] = "missing"
    fields["featurizer"]["tokenizer_json"] = json.dumps(tokenizer)


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (kinds.START, other_bytes, "does not match its checksums"),
        (kinds.PREPARE, a_larger_layer, "a start with other layers"),
        (kinds.PREPARE, architecture(auto_map={"AutoModel": "code.Model"}), "`auto_map`"),
        (kinds.PREPARE, architecture(num_hidden_layers=10**6), "`start_weights` in a form"),
        (kinds.PREPARE, architecture(model_type="roberta", pad_token_id=30), "`start_weights`"),
        (kinds.PREPARE, no_unknown_token, "no encoder or tokenizer of this kind"),
    ],
)
def test_a_node_checks_the_start(kind, change, fault, later, tmp_path):
    def if_not_empty(fields, arrays):
        return fields and change(fields, arrays)

    with pytest.raises(NodeFailure, match=fault):
        serve(owners(None, tap=changing(kind, if_not_empty)), later, out=tmp_path / "run")


def test_a_word_whose_row_is_not_finite_is_refused_whoever_holds_it(later, earlier, tmp_path):
    start = shutil.copytree(earlier, tmp_path / "start")
    weights = load_file(file := start / "encoder/model.safetensors")
    weights["embeddings.word_embeddings.weight"][4] = np.nan  # No text has the token [MASK].
    save_file(weights, file, {"format": "pt"})
    manifest = Manifest.read(start)
    manifest.sha256["encoder/model.safetensors"] = FileInfo.of(file.read_bytes()).sha256
    manifest.write(start)
    with pytest.raises(NodeFailure, match="a weight that is not finite"):
        serve(owners(None), later, start_from=start, out=tmp_path / "run")
