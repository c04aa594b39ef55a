"""What release 0.2.0 wrote, in v2/, still opens, resumes and predicts. See make_v2.py."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.deployment.folder import FederationFolder
from absa_fl.deployment.invitation import Invitation
from absa_fl.federation import kinds
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.export import export_metadata
from absa_fl.privacy.ledger import Ledger
from absa_fl.reproduction.summary import predictions
from client_app.config import NodeConfig
from client_app.own_ledger import explain_spending
from client_app.protection import secret_of
from server_app.nodes.members import load_members
from server_app.nodes.transport import NodeFailure
from tests.release import make_v2
from tests.release.make_v1 import QUESTION, outcome
from tests.release.make_v2 import DISTILL, owners
from tests.release.sites import NAMES
from tests.release.test_v1_files import assert_holds
from tests.support.nodes import failing_at
from tests.support.runs import command, json_of, metrics, simulate
from tests.support.sites import serve
from tests.support.tiny import sample_examples

RELEASE = Path(__file__).parent / "v2"
EXPECTED = json.loads((RELEASE / "expected.json").read_text())
READ_OTHERWISE = "reads some of the data otherwise"


def stored_json(name):
    return json.loads((RELEASE / name).read_text())


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


def assert_same_examples_and_epochs(run, name):
    found, expected = outcome(run), EXPECTED[name]
    assert [one["step"] for one in found["history"]] == [one["step"] for one in expected["history"]]
    for dataset, result in expected["datasets"].items():
        assert found["datasets"][dataset]["examples"] == result["examples"]
        assert found["datasets"][dataset]["test"]["pairs"]


@pytest.mark.parametrize(("name", "version"), [("finder", 2), ("private", 4), ("public", 5)])
def test_a_finished_run_predicts_and_reports(name, version):
    assert stored_json(f"{name}/metrics.json")["version"] == version
    done = command("simulate", "--resume", "--out", name, "--track", "off")
    assert "already finished" in done.stdout
    assert "north" in Path(name, "report.html").read_text()
    assert_holds(outcome(Path(name)), EXPECTED[name])


def test_a_model_finds_the_same_aspects():
    assert EXPECTED["extract"][0]["aspects"]
    assert_holds(json_of("extract", "finder", *make_v2.REVIEW), EXPECTED["extract"])


def test_its_settings_repeat_a_run():
    """A finder now has more heads, so only a model of polarity ends with the same scores."""
    json_of("simulate", "--config", "finder/settings.toml", "--track", "off", "--out", "again")
    assert_same_examples_and_epochs(Path("again"), "finder")
    json_of("simulate", "--config", "alone/settings.toml", "--out", "polarity")
    assert_holds(outcome(Path("polarity"))["history"], EXPECTED["alone"]["history"])


def test_the_record_of_a_tracked_run_names_its_store_and_its_run(stored):
    from absa_fl.core import events
    from absa_fl.runs.mlflow_tracker import MlflowTracker

    said = []
    with events.listening(said.append):
        MlflowTracker(Path("finder"), resume=True)
    assert (stored / "mlflow.db").exists()
    assert stored_json("finder/.absa-fl-mlflow.json")["run_id"] in said[-1].text


@pytest.mark.parametrize(("name", "kind"), [("split", kinds.TRAIN), ("secure", kinds.MASKED)])
def test_an_interrupted_finder_keeps_all_it_has_learnt_and_gains_the_new_heads(name, kind, capsys):
    with pytest.raises(NodeFailure):
        simulate({"resume": True}, failing_at(kind, 1), out=name)
    then, now = (load_file(run / name / "checkpoint.safetensors") for run in (RELEASE, Path()))
    assert sum(array.size for array in now.values()) > sum(array.size for array in then.values())
    for key, array in then.items():
        np.testing.assert_array_equal(now[key].ravel()[: array.size], array.ravel())
    assert_same_examples_and_epochs(simulate({"resume": True}, out=name), name)
    assert "Resuming after step" in printed(capsys)


def test_an_interrupted_simulation_resumes(capsys):
    run = simulate({"resume": True}, out=(name := "alone"))
    said = printed(capsys)
    assert "Resuming after step" in said
    assert READ_OTHERWISE not in said
    for result in EXPECTED[name]["datasets"].values():  # Today's verdicts advise otherwise.
        comparison = result.get("alone", {}).get("comparison", {})
        for key in ("rows_needed", "gain_sought"):
            comparison.pop(key, None)
    assert_holds(outcome(run), EXPECTED[name])


def test_a_run_goes_on_with_todays_reading_of_its_data_and_says_so(capsys):
    with pytest.raises(NodeFailure):
        simulate({"resume": True}, failing_at(kinds.TRAIN, 2), out="lists")
    assert READ_OTHERWISE in printed(capsys)
    before = Path("lists.csv").read_text()
    Path("lists.csv").write_text(before.replace("soup", "tea"))
    with pytest.raises(AbsaError, match="has changed since"):  # From now on it is checked again.
        simulate({"resume": True}, out="lists")
    Path("lists.csv").write_text(before)
    result = metrics(simulate({"resume": True}, out="lists"))
    then = EXPECTED["lists"]["datasets"]["lists"]["examples"]["train"]
    assert result["datasets"]["lists"]["examples"]["train"] == 2 * then
    assert len(result["history"]) == 2


def test_a_server_goes_on_with_todays_reading_too(capsys):
    run = serve(owners("split", north="lists.csv"), {"resume": True}, out="deployed-lists")
    assert READ_OTHERWISE in printed(capsys)
    then = EXPECTED["deployed-lists"]["datasets"]["north"]["examples"]["train"]
    assert metrics(run)["datasets"]["north"]["examples"]["train"] == 2 * then
    assert not any(one.may_differ for one in load_members(run / "nodes.json").values())


def test_interrupted_folds_use_the_trials_that_were_finished(monkeypatch):
    # A trial is named after its encoder's path too, which is another one here.
    finished = Path("folds/.absa-fl-trials").absolute().iterdir()
    names = iter([file.with_suffix("") for file in finished])
    monkeypatch.setattr("absa_fl.simulation.trials.Trials._run_folder", lambda *_: next(names))
    done = command("simulate", "--resume", "--out", "folds", "--json")
    assert "Training the federation" not in done.stderr
    assert_holds(json.loads(done.stdout)["datasets"], EXPECTED["folds"])


def test_an_interrupted_private_simulation_goes_on_counting(capsys):
    result = metrics(simulate({"resume": True}, out="private-stopped"))
    assert "Resuming after step 1" in printed(capsys)
    assert max(one["steps"] for one in result["privacy"]["nodes"].values()) == 4
    assert 2.9 < result["privacy"]["epsilon"] <= 3


def test_an_interrupted_server_resumes():
    run = serve(owners("split"), {"resume": True}, out="deployed-finder")
    assert_same_examples_and_epochs(run, "deployed-finder")
    # Its nodes had not said that they mark implicit opinions, so the new heads stay unused.
    assert not ModelBundle.load(run).extraction.implicit


def test_an_interrupted_private_server_resumes_on_its_nodes_ledgers(capsys):
    def taken():
        ledgers = (Ledger(Path(f"ledgers/{name}.json")).read() for name in NAMES)
        return [sum(stage.taken for stage in one.stages) for one in ledgers]

    assert taken() == [2, 2, 2]
    run = serve(owners("secure", private=True), {"resume": True}, out="deployed-private")
    assert "Resuming after step 2" in printed(capsys)
    assert (taken(), metrics(run)["training"]["steps"]) == ([4, 4, 4], 4)


def test_a_ledger_says_what_has_been_spent():
    node = make_v2.private_node()
    said = explain_spending(node.options, node.limit, node.read_shard())
    assert f"epsilon {stored_json('record/record.json')['epsilon_spent']:.2f} of 3" in said
    written = json.loads((make_v2.record_of(node).folder / "record.json").read_text())
    assert written.keys() >= stored_json("record/record.json").keys()


def test_a_student_predicts_and_a_stopped_one_goes_on(monkeypatch):
    # This tiny vocabulary knows too few words to tell that every short sentence is English.
    monkeypatch.setattr("absa_fl.distillation.run.languages_of", lambda tokenizer: [])
    assert_holds(json_of("predict", "student", *QUESTION), EXPECTED["student"])
    assert "Resuming after step" in command(*DISTILL, "--out", "student-stopped").stdout
    assert json.loads(Path("student-stopped/model/model.json").read_text())["student_word_tables"]
    found = json_of("predict", "student-stopped", *QUESTION, "--precision", "fp32")
    assert_holds(found, EXPECTED["student"], 1e-3)


def test_the_result_of_adapt_is_recognised_and_repeated():
    flags = "--data", "south.csv", *make_v2.SHORT, "--out", "adapted"
    assert_holds(json_of("extract", "adapted", *make_v2.REVIEW), EXPECTED["extract"])
    assert "already holds a result" in command("adapt", "finder", *flags).stderr
    again, earlier = (
        json_of("adapt", "finder", *flags, "--overwrite"),
        stored_json("adapted/adapt.json"),
    )
    assert again.keys() >= earlier.keys()
    assert_holds(again["details"], earlier["details"])


def test_a_themes_file_gives_the_same_themes():
    found, earlier = json_of(*make_v2.INSIGHTS), stored_json("insights.json")
    assert found.keys() >= earlier.keys()
    assert [one["name"] for one in found["themes"]] == [one["name"] for one in earlier["themes"]]
    assert "Panel" in [one["name"] for one in found["themes"]]


def test_stored_predictions_open():
    settings, tests = resolve_settings({"out": "public", "resume": True}), sample_examples()[:5]
    Path("public/model").rename("gone")
    assert predictions(settings, {"north": tests}) == EXPECTED["predictions"]


def test_its_settings_bring_in_the_base_only_where_they_had_a_public_start():
    def start(name, **given):
        config = None if given else Path(name, "settings.toml")
        invited = 3 if name.startswith("deployed") else None
        return resolve_settings(given | {"out": name} if given else {}, config, invited).model

    repeated = {"public": "yes", "private": "yes", "finder": "if-private"}
    repeated |= {"deployed-finder": "if-private", "deployed-private": "if-private"}
    assert {name: start(name).from_base for name in repeated} == repeated
    resumed = repeated | {"public": "former", "private": "no", "deployed-private": "no"}
    del resumed["deployed-finder"]
    assert {name: start(name, resume=True).from_base for name in resumed} == resumed
    assert start("public", resume=True, public_start=True).from_base == "former"


@pytest.mark.parametrize("name", ["finder", "public"])
def test_an_export_has_the_same_metadata(name):
    found = json.dumps(export_metadata(ModelBundle.load(Path(name))))
    stored = stored_json(f"onnx-{name}.json")
    assert json.loads(found).items() >= (stored | {"version": 4}).items()


def test_a_federation_knows_who_only_receives_and_which_secret_was_used():
    federation = FederationFolder(Path("federation"))
    assert federation.roster().receivers == ["shop"]
    only_receive = [
        Invitation.read(federation.invitation(one)).receive_only for one in ("north", "shop")
    ]
    assert only_receive == [False, True]
    noisy = {"data": "north.csv", "mode": "split", "label-epsilon": 1}
    north = federation.invitation("north")
    assert secret_of(NodeConfig.read(noisy | {"secret": "secret.json"}), north) == b"\x5a" * 32
    with pytest.raises(AbsaError, match="randomised its labels before"):
        secret_of(NodeConfig.read(noisy | {"secret": "other.json"}), north)
