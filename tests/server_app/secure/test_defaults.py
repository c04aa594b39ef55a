"""What a server and its nodes send when nobody has named a mode or a protection."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import POLARITIES
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.runs.metrics import POOL
from client_app.app import app
from client_app.config import NodeConfig
from server_app.nodes.transport import NodeFailure
from tests.support.runs import SITES, metrics, simulate
from tests.support.sites import Sites, serve


def owners(encoder, *arguments, own=None, **options):
    def config(name):
        return {"mode": "secure", "encoder": str(encoder)} | (own or {}).get(name, {})

    return Sites(*arguments, config=config, **options)


def test_both_sides_are_secure_unless_they_name_split_mode():
    assert resolve_settings({}, invited=3).mode.name == "secure"
    assert NodeConfig.read({"data": "a.csv"}).mode == "secure"
    assert resolve_settings({}).mode.name == "split"
    with pytest.raises(AbsaError, match="use --mode split on both sides"):
        resolve_settings({}, invited=2)


@pytest.mark.parametrize("finds", [False, True])
def test_counts_leave_a_node_only_in_the_sum(finds, secure, encoder, tmp_path, capsys):
    sent = set()

    def tap(message, context):
        reply = app(message, context)
        sent.update(records.unpack(reply.content).arrays)
        return reply

    data = {name: SAMPLE / ("spans" * finds) / name for name in SITES}
    # One owner's wish to share would single out the others.
    own = {"films": {"share-scores": True}}
    grid = owners(encoder, own=own, data=data, apps=dict.fromkeys(SITES, tap))
    run = serve(grid, secure, find_aspects=finds, out=tmp_path / "first")
    said, result = " ".join(capsys.readouterr().out.split()), metrics(run)
    scores = [absa_fl.load(run).evaluate(data[name]) for name in SITES]
    pooled = result["datasets"].pop(POOL)["test"]
    assert pooled["confusion"] == np.sum([one["confusion"] for one in scores], axis=0).tolist()
    if finds:
        assert pooled["pairs"]["right"] == sum(one["pairs"]["right"] for one in scores)
    assert all(f"test labels, macro-F1 is {100 * one['macro_f1']:.2f}" in said for one in scores)
    assert (result["datasets"], result["nodes"]["films"]["test"]) == ({}, None)
    assert not any("away" in warning for warning in result["warnings"])
    assert "| All nodes |" in (run / "model/README.md").read_text()

    later = {name: secure[name] for name in secure.keys() - {"encoder", "topics"}}
    grid = owners(run, own=own, data=data, apps=dict.fromkeys(SITES, tap))
    serve(grid, later, start_from=run, max_steps=1, out=tmp_path / "second")
    assert " ".join(capsys.readouterr().out.split()).count("the run's start, on this node's") == 3
    assert sent == {"masked"}


def test_no_two_sums_of_a_splits_counts_differ_by_a_node(secure, encoder, tmp_path, capsys):
    def fault(sites, name, kind, count):
        if (name, kind, count) == ("more-films", kinds.KEYS, 6):  # In the second epoch.
            sites.down.add(name)

    grid = owners(encoder, fault, names=[*SITES, "more-films"])
    result = metrics(serve(grid, secure, out=tmp_path))
    assert [[*epoch["dev"]] for epoch in result["history"]] == [[POOL], []]
    assert "There is no dev score" in capsys.readouterr().out
    assert result["datasets"][POOL]["test"]
    assert [name for name, one in result["nodes"].items() if one["missed"]["test"]] == [
        "more-films"
    ]


@pytest.mark.parametrize(("copies", "rank"), [(1, 64), (70, 128)])
def test_only_a_large_federation_gets_the_higher_rank(copies, rank, secure, tmp_path):
    rows = (f"Dish {n} is hot,Dish,{POLARITIES[n % 3]}\n" for n in range(100 * copies))
    (file := tmp_path / "site.csv").write_text("".join(["text,aspect,polarity\n", *rows]))
    given = {name: one for name, one in secure.items() if name != "rank"}
    run = simulate(given, data=[file], nodes=3, max_steps=1, out=tmp_path / "run")
    assert metrics(run)["settings"]["rank"] == rank
    assert resolve_settings({"resume": True, "out": run}).mode.rank == rank


@pytest.mark.parametrize("own", [{}, {"epsilon": 3}])
def test_an_encoder_with_a_negative_zero_keeps_its_hash(own, planned, encoder, own_state, tmp_path):
    """RoBERTa has some. The server takes its first adapters off again, in both kinds of run."""
    copy = shutil.copytree(encoder, tmp_path / "copy")
    weights = load_file(copy / "model.safetensors")
    weights["encoder.layer.1.output.dense.weight"][0] = -0.0
    save_file(weights, copy / "model.safetensors", {"format": "pt"})
    given = {name: one for name, one in planned.items() if name != "rank"}
    given |= {"encoder": str(copy), "max_steps": 1, "wait": 0.5}
    grid = owners(copy, own=dict.fromkeys(SITES, own))
    assert metrics(serve(grid, given, out=tmp_path / "run"))["training"]["steps"]


def test_an_owner_must_allow_adapters_that_show_words(secure, encoder, tmp_path, capsys):
    given = secure | {"frozen_a": False, "max_steps": 1, "wait": 0.5}
    with pytest.raises(NodeFailure):
        serve(owners(encoder), given, out=tmp_path)
    assert "--any-adapters" in capsys.readouterr().out
    allowing = {name: {"any-adapters": True} for name in SITES}
    assert metrics(serve(owners(encoder, own=allowing), given, out=tmp_path))


def test_the_lowest_third_of_the_layers_and_every_a_stay_as_they_are(secure, encoder, tmp_path):
    from transformers import AutoConfig, AutoModel, AutoTokenizer

    deep = tmp_path / "deep"
    AutoTokenizer.from_pretrained(encoder).save_pretrained(deep)
    config = AutoConfig.from_pretrained(encoder, num_hidden_layers=3)
    AutoModel.from_config(config).save_pretrained(deep)
    given = secure | {"encoder": str(deep), "max_steps": 2, "precision": "fp32"}
    run = serve(owners(deep), given, out=tmp_path / "run")
    before, after = (load_file(one / "model.safetensors") for one in (deep, run / "model/encoder"))
    moved = {name: after[name] - before[name] for name in after}
    assert {name.split(".")[2] for name in moved if moved[name].any()} == {"1", "2"}
    attention = [
        moved[f"encoder.layer.1.attention.self.{one}.weight"] for one in ("query", "value")
    ]
    assert np.linalg.matrix_rank(np.concatenate(attention), tol=1e-6) == secure["rank"]
    assert not json.loads((run / "model/model.json").read_text())["lineage"][0]["word_tables"]
    with pytest.raises(NodeFailure):
        serve(owners(deep), given, frozen_layers=0, wait=0.5, out=tmp_path / "lower")
