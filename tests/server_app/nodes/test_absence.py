"""Deployed runs whose nodes fail at chosen messages. test_deployed.py has the real network."""

import shutil

import numpy as np
import pytest

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds, records
from absa_fl.runs.metrics import Epoch
from absa_fl.tasks.metrics import Scores
from client_app.app import app as client_app
from server_app.loop import DATA_DIFFERS
from server_app.nodes.members import load_members, save_members
from server_app.nodes.transport import NodeFailure
from server_app.state import TrainingHistory
from tests.support.files import site_folder
from tests.support.nodes import altering
from tests.support.pooled import train_pooled
from tests.support.runs import SITES, assert_same_run, distance, last_weights, metrics, simulate
from tests.support.sites import Sites, dying, serve


@pytest.fixture(scope="module")
def brief(exact):
    """Six steps, of which the last begins a second epoch."""
    return exact | {"batch_size": 57, "max_steps": 6}


@pytest.fixture(scope="module")
def brief_reference(brief, tmp_path_factory):
    return simulate(brief, out=tmp_path_factory.mktemp("brief"))


@pytest.mark.parametrize("window", [1, 4])
def test_a_restart_costs_nothing(window, brief, brief_reference, tmp_path):
    def fault(sites, name, kind, count):
        if name == "laptops" and count == 2 and kind != kinds.ENCODE:
            sites.restart(name)

    sites = Sites(fault)
    assert_same_run(serve(sites, brief, window=window, out=tmp_path), brief_reference)
    assert sites.seen.count(("laptops", kinds.ENCODE)) > 2
    assert metrics(tmp_path)["warnings"] == metrics(brief_reference)["warnings"]


@pytest.mark.parametrize(("window", "batch_size"), [(1, 16), (5, 16), (1, 2), (7, 2)])
def test_without_a_node_the_others_train_as_if_pooled(window, batch_size, exact, tmp_path):
    """With two examples in a batch, some batches are left empty."""
    given = exact | {"batch_size": batch_size, "max_steps": 9}
    run = serve(Sites(dying("films", "train", 1)), given, window=window, out=tmp_path)
    _, pooled = train_pooled(resolve_settings(given), without=range(95))
    assert distance(last_weights(run), pooled) < 1e-8


def test_what_a_dead_node_missed_is_reported(exact, tmp_path, capsys):
    given = exact | {"window": 100, "batch_size": 96, "compare_alone": True}
    result = metrics(serve(Sites(dying("films", "train", 2)), given, out=tmp_path))
    missed = {name: node["missed"] for name, node in result["nodes"].items()}
    assert missed["films"] == {"train_examples": 95, "dev_epochs": [2], "test": True}
    assert missed["laptops"] == {"train_examples": 0, "dev_epochs": [], "test": False}
    assert result["datasets"]["films"]["test"] is None
    assert ["alone" in one for one in result["datasets"].values()] == [False, True, True]
    warning = "films was away, and missed 95 training examples (16.8% of the run's); the dev score"
    said = capsys.readouterr().out
    assert warning in said
    assert "films did not hear of the end" in said
    assert "was away for the test" in (tmp_path / "report.html").read_text()


def test_a_node_that_leaves_in_mid_score_has_no_score(exact, tmp_path, monkeypatch):
    monkeypatch.setattr("server_app.split.training._SCORED_AT_ONCE", 6)
    result = metrics(serve(Sites(dying("films", "evaluate", 2)), exact, max_steps=1, out=tmp_path))
    assert list(result["history"][0]["dev"]) == ["laptops", "restaurants"]


def test_epochs_are_compared_on_the_data_sets_that_both_have():
    def epoch(number, **f1):
        dev = {name: Scores(accuracy=0, macro_f1=f1[name], confusion=[]) for name in f1}
        return Epoch(epoch=number, step=0, loss=0, mean_dev_f1=np.mean([*f1.values()]), dev=dev)

    history = [epoch(1, easy=0.9, hard=0.5), epoch(2, easy=0.8)]
    assert TrainingHistory(fingerprints=[], history=history).best.epoch == 1
    assert TrainingHistory(fingerprints=[], history=[*history, epoch(3, hard=0.6)]).best.epoch == 3


def test_below_the_minimum_the_run_is_saved_and_resumes_whole(brief, brief_reference, tmp_path):
    given = brief | {"min_nodes": 3, "wait": 0.2, "window": 1, "out": tmp_path}
    with pytest.raises(NodeFailure, match=r"(?s)Too few nodes.* films .*needs 3.*server FOLDER"):
        serve(Sites(dying("films", "train", 4)), given)
    with pytest.raises(AbsaError, match="as it began, with `absa-fl server FOLDER`"):
        resolve_settings({"resume": True, "out": tmp_path})
    away = shutil.copytree(tmp_path, tmp_path / "away")
    assert_same_run(serve(Sites(), {"resume": True, "out": tmp_path}), brief_reference)

    serve(Sites(down=["films"]), {"resume": True, "min_nodes": 2, "out": away})
    assert metrics(away)["nodes"]["films"]["missed"]["dev_epochs"] == [1, 2]


def test_a_node_that_returns_with_other_data_is_left_out_until_it_is_put_back(
    exact, tmp_path, capsys
):
    file = shutil.copytree(site_folder("films"), tmp_path / "films") / "train.txt"
    text = file.read_text()

    def fault(sites, *now):
        if now == ("films", "train", 1):
            file.write_text(text.replace("\n-1\n", "\n1\n", 1))
            sites.restart("films")
        if now == ("laptops", "train", 2):
            file.write_text(text)
            sites.restart("films")

    sites = Sites(fault, data={"films": file.parent})
    result = metrics(serve(sites, exact, epochs=3, batch_size=96, window=100, out=tmp_path / "run"))
    assert "films holds data that has changed" in capsys.readouterr().out
    assert result["nodes"]["films"]["missed"] == {
        "train_examples": 2 * 95,
        "dev_epochs": [1],
        "test": False,
    }


def test_a_node_that_was_away_for_the_first_checkpoint_may_still_read_its_data_anew(
    brief, tmp_path
):
    """The run was stopped before its first step, and its nodes.json is of an earlier format."""
    file = shutil.copytree(site_folder("films"), tmp_path / "films") / "train.txt"
    data, run, wait = {"films": file.parent}, tmp_path / "run", {"wait": 0.1, "node_timeout": 0.1}
    first = {"min_nodes": 3, "window": 1, "out": run}
    with pytest.raises(NodeFailure, match="after step 0"):
        serve(Sites(dying("films", "train", 1), data=data), brief, **wait, **first)
    members = load_members(run / "nodes.json")
    members["films"].may_differ = True
    save_members(members, run / "nodes.json")
    file.write_text(file.read_text().replace("\n-1\n", "\n1\n", 1))

    resume = {"resume": True, "out": run, "min_nodes": 2}
    with pytest.raises(NodeFailure, match="after step 1"):
        serve(Sites(dying("laptops", "train", 2), down=["films"], data=data), resume, **wait)
    assert DATA_DIFFERS in metrics(serve(Sites(data=data), resume))["warnings"]


def test_too_few_nodes_are_named_and_a_late_one_is_told(exact, tmp_path, capsys):
    with pytest.raises(NodeFailure, match=r"Too few nodes: waited 0\.1 s for films to join"):
        serve(Sites(down=["films"]), exact, wait=0.1, out=tmp_path)

    def fault(sites, *now):
        if now == ("laptops", "train", 1):
            sites.restart("films")

    run = serve(Sites(fault, down=["films"]), exact, nodes=2, max_steps=2, out=tmp_path)
    assert list(metrics(run)["nodes"]) == ["laptops", "restaurants"]
    assert "The server says: films joined after this run began" in capsys.readouterr().out


def test_a_node_cannot_take_anothers_name(exact, tmp_path, capsys):
    def posing(message, context):
        if message.metadata.message_type == kinds.HELLO:
            message.content = records.pack({"name": "laptops"})
        return client_app(message, context)

    run = serve(Sites(apps={"films": posing}), exact, nodes=2, max_steps=1, out=tmp_path)
    assert "films did not introduce itself as the node of" in capsys.readouterr().out
    assert metrics(run)["datasets"]["laptops"]["examples"]["train"] == 92


def test_a_wrong_answer_that_leaves_too_few_ends_the_run(exact, tmp_path):
    sites = Sites(apps={"films": altering("gradient", lambda g: g * np.nan)})
    with pytest.raises(NodeFailure, match="films sent `gradient` with a value that is not finite"):
        serve(sites, exact, min_nodes=3, out=tmp_path)


def test_a_node_that_dies_before_it_encodes_is_no_member_if_enough_remain(exact, tmp_path):
    def sites():
        return Sites(dying("laptops", kinds.ENCODE, 1))

    run = serve(sites(), exact, nodes=2, max_steps=2, out=tmp_path / "two")
    without = serve(
        Sites(names=["films", "restaurants"]), exact, max_steps=2, out=tmp_path / "without"
    )
    assert_same_run(run, without)
    with pytest.raises(NodeFailure, match="laptops to join and encode"):
        serve(sites(), exact, wait=0.2, out=tmp_path / "three")


def test_owners_nodes_divide_their_files_as_simulated_ones_do(exact, tmp_path):
    def restart(sites, *now):
        if now == ("films", kinds.TRAIN, 2):
            sites.restart("films")

    short = exact | {"max_steps": 4}
    data = {name: SAMPLE / name for name in SITES}  # These have no dev file.
    served = serve(
        Sites(restart, data=data), short, train_word_tables=None, out=tmp_path / "served"
    )
    simulated = simulate(short, data=[*data.values()], out=tmp_path / "simulated")
    assert_same_run(served, simulated)
