"""What a server and its nodes send when nobody has named a mode or a protection."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import absa_fl
from absa_fl.config.presets import secure_rank
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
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
    run = serve(grid, secure, find_aspects=finds, max_steps=2, out=tmp_path / "first")
    said, result = " ".join(capsys.readouterr().out.split()), metrics(run)
    scores = [*map(absa_fl.load(run, precision="fp32").evaluate, data.values())]
    pooled = result["datasets"].pop(POOL)["test"]
    assert pooled["confusion"] == np.sum([one["confusion"] for one in scores], axis=0).tolist()
    if finds:
        assert pooled["pairs"]["right"] == sum(one["pairs"]["right"] for one in scores)
    assert all(f"test labels, macro-F1 is {100 * one['macro_f1']:.2f}" in said for one in scores)
    assert (result["datasets"], result["nodes"]["films"]["test"]) == ({}, None)
    assert not any("away" in warning for warning in result["warnings"])
    assert "| All nodes |" in (run / "model/README.md").read_text()

    later = {name: secure[name] for name in secure.keys() - {"encoder", "topics"}}
    # A node's encoder may be a run's folder, or the model folder that it was sent.
    grid = owners(
        run if finds else run / "model", own=own, data=data, apps=dict.fromkeys(SITES, tap)
    )
    serve(grid, later, start_from=run, max_steps=1, out=tmp_path / "second")
    assert ("films", kinds.COMPARE_WEIGHTS) in grid.seen
    assert sent == {"masked"}


def test_no_two_sums_of_a_splits_counts_differ_by_a_node(secure, encoder, tmp_path, capsys):
    def fault(sites, name, kind, count):
        if (name, kind, count) == ("more-films", kinds.KEYS, 3):  # In the second epoch.
            sites.down.add(name)

    grid = owners(encoder, fault, names=[*SITES, "more-films"])
    result = metrics(serve(grid, secure, batch_size=512, out=tmp_path))
    assert [[*epoch["dev"]] for epoch in result["history"]] == [[POOL], []]
    assert "There is no dev score" in capsys.readouterr().out
    assert result["datasets"][POOL]["test"]
    assert [name for name, one in result["nodes"].items() if one["missed"]["test"]] == [
        "more-films"
    ]


@pytest.mark.parametrize("rank", [64, 128])
def test_the_rank_follows_the_federations_size(rank, secure, monkeypatch, tmp_path):
    assert [secure_rank(100), secure_rank(7000)] == [64, 128]
    times = 1 if rank == 64 else 30  # The sample has nearly 300 examples.
    monkeypatch.setattr("server_app.secure.mode.secure_rank", lambda n: secure_rank(times * n))
    run = simulate(secure, rank=None, max_steps=1, dev_share=0, out=tmp_path)
    assert metrics(run)["settings"]["rank"] == rank
    assert resolve_settings({"resume": True, "out": run}).mode.rank == rank


def test_an_owner_must_allow_adapters_that_show_words(secure, encoder, tmp_path, capsys):
    given = secure | {"frozen_a": False, "max_steps": 1, "wait": 0.2}
    with pytest.raises(NodeFailure):
        serve(owners(encoder), given, out=tmp_path)
    assert "--any-adapters" in capsys.readouterr().out
    allowing = {name: {"any-adapters": True, "share-scores": True} for name in SITES}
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
        serve(owners(deep), given, frozen_layers=0, wait=0.2, out=tmp_path / "lower")
