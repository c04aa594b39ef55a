"""Sites with their own files: alone against federated, and joining later."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import records
from client_app.app import app
from server_app.nodes.transport import NodeFailure
from tests.support.files import as_csv, as_workbook
from tests.support.nodes import failing_at
from tests.support.runs import command, distance, last_weights, metrics, simulate, write_config
from tests.support.tiny import sample_examples

SITES = [SAMPLE / "films", SAMPLE / "laptops"]


@pytest.fixture(scope="module")
def short(exact):
    """A site alone takes two epochs of two steps."""
    return exact | {"batch_size": 64}


@pytest.fixture(scope="module")
def compared(short, tmp_path_factory):
    return simulate(short, data=SITES, compare_alone=True, out=tmp_path_factory.mktemp("compared"))


@pytest.mark.parametrize("site", SITES, ids=lambda site: site.name)
def test_alone_equals_a_run_on_that_data_alone(site, compared, short, tmp_path):
    own = metrics(simulate(short, data=[site], out=tmp_path))["datasets"][site.name]
    alone = metrics(compared)["datasets"][site.name]["alone"]
    assert (alone["dev"], alone["test"]) == (own["dev"], own["test"])
    assert "Was it worth joining?" in (compared / "report.html").read_text()


def test_alone_on_a_shared_node_takes_only_its_own_rows(compared, short, tmp_path):
    shared = simulate(short, data=SITES, nodes=1, compare_alone=True, out=tmp_path)
    assert metrics(shared)["datasets"] == metrics(compared)["datasets"]


def test_the_comparison_is_added_later_and_resumes(compared, short, tmp_path, capsys):
    simulate(short, data=SITES, out=tmp_path)
    model = (tmp_path / "model/model.json").read_text()
    with pytest.raises(NodeFailure, match="--resume"):
        simulate({"resume": True}, failing_at("train", 7), compare_alone=True, out=tmp_path)
    assert ["alone" in one for one in metrics(tmp_path)["datasets"].values()] == [True, False]
    capsys.readouterr()
    simulate({"resume": True}, out=tmp_path)
    said = capsys.readouterr().out
    assert "Resuming after step" in said
    assert said.count("Alone ") == 1
    assert metrics(tmp_path)["datasets"] == metrics(compared)["datasets"]
    assert (tmp_path / "model/model.json").read_text() == model
    assert not (tmp_path / "alone-checkpoint").exists()


def test_a_comparison_needs_two_data_sets_and_the_same_data(short, tmp_path):
    with pytest.raises(AbsaError, match="two or more data sets"):
        simulate(short, data=SITES[:1], nodes=2, compare_alone=True, out=tmp_path)
    site = shutil.copytree(SITES[0], tmp_path / "site")
    simulate(short, data=[site, SITES[1]], max_steps=1, out=tmp_path)
    (site / "test.txt").unlink()
    with pytest.raises(AbsaError, match="data has changed"):
        simulate({"resume": True}, compare_alone=True, out=tmp_path)


def test_a_late_site_starts_from_the_earlier_weights(compared, tmp_path):
    later = {"start_from": compared, "data": [*SITES, SAMPLE / "restaurants"], "precision": "fp64"}
    still = simulate(later, learning_rate=1e-14, max_steps=1, out=tmp_path / "still")
    for file in ("model/head.safetensors", "model/encoder/model.safetensors"):
        assert distance(load_file(still / file), load_file(compared / file)) < 1e-6
    assert metrics(still)["settings"]["preset"] == "quick"
    for name, earlier in metrics(compared)["datasets"].items():
        assert metrics(still)["datasets"][name]["test"] == earlier["test"]

    whole = simulate(later, max_steps=3, out=tmp_path / "whole")
    with pytest.raises(NodeFailure):
        simulate(later, failing_at("train", 5), max_steps=3, out=tmp_path / "cut")
    resumed = simulate({"resume": True, "out": tmp_path / "cut"})
    assert distance(last_weights(resumed), last_weights(whole)) < 1e-8
    assert distance(last_weights(whole), last_weights(still)) > 1e-4


def test_the_earlier_model_is_neither_contradicted_nor_overwritten(compared, tmp_path):
    with pytest.raises(AbsaError, match="pooling: start-from takes it from the earlier model"):
        simulate({"start_from": compared}, pooling="sentence", out=tmp_path)
    with pytest.raises(AbsaError, match="would remove"):
        simulate({"start_from": compared}, overwrite=True, out=compared)


def test_each_site_is_read_its_own_way_and_may_lack_a_class(short, tmp_path):
    examples = sample_examples()
    north = [[e.text, e.aspect, e.label - 1] for e in examples[:100] if e.label != 1]
    south = [[e.text, e.aspect, e.label] for e in examples[100:200]]
    (tmp_path / "north.csv").write_text(as_csv([["text", "aspect", "label"], *north, ["x", "", 1]]))
    (tmp_path / "south.xlsx").write_bytes(as_workbook(a=[["Satz", "aspect", "label"], *south]))
    data = [str(tmp_path / "north.csv"), str(tmp_path / "south.xlsx")]
    own = {"columns": {"text": "Satz"}, "labels": "0=negative,1=neutral,2=positive"}
    config = write_config(tmp_path, short, data=data, max_steps=2, reading={"south": own})
    done = command("simulate", "--config", config, "--out", tmp_path / "run")
    assert "north has no neutral example in train, " in done.stdout
    assert "Skipped  north: 1 (no aspect)" in done.stdout

    datasets = metrics(tmp_path / "run")["datasets"]
    assert [sum(one["examples"].values()) for one in datasets.values()] == [len(north), 100]
    assert sum(datasets["north"]["test"]["confusion"][1]) == 0
    assert np.isfinite(datasets["north"]["test"]["macro_f1"])
    scored = absa_fl.load(tmp_path / "run", precision="fp32").evaluate(data[1], split="test", **own)
    assert scored["confusion"] == datasets["south"]["test"]["confusion"]
    again = command("simulate", "--resume", "--config", config, "--out", tmp_path / "run")
    assert "already finished" in again.stdout


def test_the_bytes_are_those_that_each_node_handled_across_a_resume(short, tmp_path):
    handled = {"node-1": [0, 0], "node-2": [0, 0]}

    def counting(inner):
        def tap(message, context):
            reply = inner(message, context)
            counts = handled[f"node-{context.node_config['partition-id'] + 1}"]
            counts[0] += 0 if reply.has_error() else records.size(reply.content)
            counts[1] += records.size(message.content)
            return reply

        return tap

    with pytest.raises(NodeFailure):  # On the last node of a step, so that no reply is left.
        simulate(short, counting(failing_at("train", 6)), data=SITES, out=tmp_path)
    nodes = metrics(simulate({"resume": True}, counting(app), out=tmp_path))["nodes"]
    assert {name: [n["bytes_sent"], n["bytes_received"]] for name, n in nodes.items()} == handled
