"""What release 0.1.0 wrote, in v1/, still opens, resumes and predicts as it did. See make_v1.py."""

import json
from pathlib import Path

import onnx
import pytest

from absa_fl.deployment.folder import FederationFolder
from absa_fl.federation import kinds
from server_app.nodes.transport import NodeFailure
from tests.release.make_v1 import QUESTION, outcome
from tests.release.sites import NAMES, owners
from tests.support.machines import free_port
from tests.support.nodes import failing_at
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.sites import serve

RELEASE = Path(__file__).parent / "v1"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())


def assert_holds(found, expected, tolerance=1e-5):
    """`found` may have more keys. Predictions are in fp32, and differ between processors."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(found[key], expected[key], tolerance)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair, tolerance)
    else:
        assert found == pytest.approx(expected, abs=tolerance)


def test_a_finished_run_predicts_and_reports():
    Path("finished/report.html").unlink()
    assert "already finished" in command("simulate", "--resume", "--out", "finished").stdout
    assert "north" in Path("finished/report.html").read_text()
    assert_holds(outcome(Path("finished")), EXPECTED["finished"])


def test_its_settings_repeat_it():
    json_of("simulate", "--config", "finished/settings.toml", "--out", "again")
    assert_holds(outcome(Path("again")), EXPECTED["finished"])


def test_its_model_is_evaluated_on_the_split_that_it_held_out():
    scores = json_of("evaluate", "finished", "north.csv", "--split", "test")
    stored = json.loads(Path("finished/metrics.json").read_text())
    assert scores["confusion"] == stored["datasets"]["north"]["test"]["confusion"]


def test_its_model_trains_on(capsys):
    given = {"data": ["north.csv"], "max_steps": 1, "device": "cpu"}
    assert (simulate(given, start_from="finished", out="more") / "model/model.json").exists()
    assert "by another rule" in " ".join(capsys.readouterr().out.split())


def test_its_model_is_adapted_on_the_split_that_it_held_out():
    Path("brief.toml").write_text("max-steps = 1")
    flags = "--data", "north.csv", "--encoder", "encoder", "--config", "brief.toml", "--out", "own"
    result = json_of("adapt", "finished", *flags)
    stored = json.loads(Path("finished/metrics.json").read_text())["datasets"]["north"]
    assert result["details"]["shared"]["confusion"] == stored["test"]["confusion"]


def assert_resumed_on_other_rows(run, capsys):
    """The run has reached its end, and says in its output and its metrics why to doubt it."""
    result, printed = metrics(run), " ".join(capsys.readouterr().out.split())
    assert "Resuming after step" in printed
    assert len(result["history"]) == len(EXPECTED[run.name]["history"])
    assert all(dataset["test"] for dataset in result["datasets"].values())
    for text in (printed, " ".join(result["warnings"])):
        assert "rows that were trained on" in text
        assert "may be too high" in text


@pytest.mark.parametrize("name", ["split", "secure"])
def test_an_interrupted_simulation_resumes(name, capsys):
    run = simulate({"resume": True}, out=name)
    assert "Resuming after step" in capsys.readouterr().out
    assert_holds(outcome(run), EXPECTED[name])


def test_a_protected_simulation_resumes_under_todays_protections_and_warns(capsys):
    with pytest.raises(NodeFailure):  # The warning must outlast a further stop.
        simulate({"resume": True}, failing_at(kinds.EVALUATE, 1), out="protected")
    capsys.readouterr()
    assert_resumed_on_other_rows(simulate({"resume": True}, out="protected"), capsys)


def test_a_split_server_resumes_on_files_that_are_divided_by_text_and_warns(capsys):
    run = serve(owners("split"), {"resume": True}, out="deployed-split")
    assert_resumed_on_other_rows(run, capsys)
    learnt_from = json.loads((run / "model/model.json").read_text())["learnt_from"]
    assert learnt_from == {"absent_aspects": True, "whole_reviews": True}  # It refuses nothing.


def test_a_secure_server_resumes_on_files_that_are_divided_by_text_and_warns(capsys):
    sites = owners("secure")
    for context in sites._contexts.values():
        context.node_config["any-adapters"] = True
    assert_resumed_on_other_rows(serve(sites, {"resume": True}, out="deployed-secure"), capsys)


def test_a_node_that_returns_late_with_other_rows_is_taken_at_the_next_start(capsys):
    def fault(sites, *now):
        if now == ("south", kinds.TRAIN, 1):
            sites.restart("north")
        if now == ("south", kinds.TRAIN, 2):
            sites.down.add("south")

    sites, resume = owners("split", fault), {"resume": True, "out": "deployed-split"}
    sites.down.add("north")
    with pytest.raises(NodeFailure):
        serve(sites, resume, min_nodes=2)
    assert "restart the server with --resume" in " ".join(capsys.readouterr().out.split())
    assert_resumed_on_other_rows(serve(owners("split"), resume, min_nodes=3), capsys)


def test_a_model_with_its_own_memory_predicts():
    found = json_of("predict", "own-memory", *QUESTION, "--memory-class", "gated.py:Gated")
    assert_holds(found, EXPECTED["own-memory"])


def test_a_topic_file_opens():
    assert_holds(json_of("topics", "show", "topics.safetensors"), EXPECTED["topics"])


@pytest.mark.slow
def test_an_export_has_the_same_metadata():
    json_of("export", "finished", "--out", "model.onnx")
    (found,) = onnx.load("model.onnx").metadata_props
    stored = json.loads(Path("onnx-metadata.json").read_text())
    assert json.loads(found.value).items() >= (stored | {"version": 4}).items()


@pytest.mark.slow
def test_a_federation_folder_serves_its_invitations(start):
    listed = json_of("federation", "list", "federation")
    assert (listed["nodes"], listed["revoked"]) == (NAMES, ["gone"])
    federation, address = FederationFolder(Path("federation")), f"127.0.0.1:{free_port()}"
    for file in (federation.file, federation.invitation("north") / "invitation.json"):
        file.write_text(file.read_text().replace("127.0.0.1:9092", address))
    node = start("node", federation.invitation("north"), "--data", "north.csv", "--mode", "split")
    flags = ["--encoder", "encoder", "--memory", "off", "--max-steps", 1, "--node-timeout", 3]
    assert [*json_of("server", "federation", "--nodes", 1, "--mode=split", *flags)["nodes"]] == [
        "north"
    ]
    node.ends()
