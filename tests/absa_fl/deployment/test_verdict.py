"""What an owner is left with after a run: the better of its model and its start."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import absa_fl
from absa_fl.config.manifest import HEAD, Manifest
from absa_fl.core.environment import cache_folder
from absa_fl.deployment.verdict import choose, keep_the_better
from absa_fl.federation import kinds
from absa_fl.federation.components import Components
from absa_fl.runs.printing import printing_events
from absa_fl.tasks.comparison import judge
from client_app.node import OwnedNode
from client_app.secure.built_model import forget_model
from tests.support.opinions import CATEGORIES, REVIEW, write_opinion_file
from tests.support.runs import SITES, command
from tests.support.sites import Sites, serve

pytestmark = pytest.mark.usefixtures("own_state")

WEIGHTS = HEAD, "encoder/model.safetensors"


@pytest.fixture(autouse=True)
def new_process():
    forget_model()


def owners(folder, mode, fault=None, data=None, own=None):
    """Only the owner of films keeps a model."""
    own = {"films": {"out": str(folder / "model")}} | (own or {})
    configs = {name: {"mode": mode} | own.get(name, {}) for name in SITES}
    return Sites(fault, data=data, config=configs.get, homes=folder / "homes")


def verdict_of(sites):
    with printing_events():
        return keep_the_better(OwnedNode(sites.context_of("films"), Components()))


def assert_same_weights(model, other, within=1e-6):
    for file in WEIGHTS:
        ours, theirs = load_file(model / file), load_file(other / file)
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=within, atol=within)


@pytest.fixture
def opinions(tmp_path):
    return {
        name: write_opinion_file(tmp_path / f"{name}.csv", 120, seed)
        for seed, name in enumerate(SITES, start=1)
    }


@pytest.mark.parametrize(
    ("gain", "texts", "is_private", "kept"),
    [
        (0.01, 5, True, "result"),
        (-0.08, 25, False, "result"),  # The margin is 12 points.
        (-0.2, 25, False, "start"),
        (-0.01, 500, False, "start"),
        (-0.01, 25, True, "start"),
        (0, 5, False, "result"),
        (0, 5, True, "start"),
        (0, 500, True, "result"),
    ],
)
def test_the_better_model_is_kept_and_luck_does_not_cost_the_result(gain, texts, is_private, kept):
    assert choose(judge("pair F1", 0.5, 0.5 + gain, 0, texts, texts, []), is_private) == kept


def test_a_secure_node_puts_the_model_together_and_no_bare_encoder_competes(secure, tmp_path):
    given = secure | {"precision": "fp32", "update_bits": 4, "max_steps": 2, "node_timeout": 5}
    run = serve(sites := owners(tmp_path, "secure"), given, out=tmp_path / "run")
    assert not {kinds.MODEL, kinds.START_MODEL} & {kind for _, kind in sites.seen}
    verdict, model = verdict_of(sites), tmp_path / "model"
    assert (verdict.kept, verdict.comparison) == ("result", None)
    assert_same_weights(model, run / "model")
    ours, theirs = Manifest.read(model), Manifest.read(run / "model")
    assert (ours.sha256.keys(), bool(ours.graph)) == (theirs.sha256.keys(), True)
    assert (model / "README.md").read_text() == (run / "model/README.md").read_text()
    answers = [
        absa_fl.load(one, precision="fp32").predict("A fine film.", ["film"])
        for one in (model, run)
    ]
    assert answers[0][0]["probabilities"] == pytest.approx(answers[1][0]["probabilities"], abs=1e-4)


@pytest.mark.parametrize("mode", ["secure", "split", "restarted"])
def test_an_owner_keeps_the_start_if_the_run_has_spoilt_it(mode, opinion_run, opinions, tmp_path):
    def restart(sites, *now):
        if mode == "restarted" and now == ("films", kinds.ASSEMBLE, 1):
            sites.restart("films")

    given = {"start_from": opinion_run, "mode": mode.replace("restarted", "secure")}
    given |= {"learning_rate": 0.5, "max_steps": 3, "precision": "fp32", "node_timeout": 5}
    run = serve(
        sites := owners(tmp_path, given["mode"], restart, opinions), given, out=tmp_path / "run"
    )
    assert (("films", kinds.MODEL) in sites.seen) == (mode != "secure")
    verdict, model = verdict_of(sites), tmp_path / "model"
    assert (verdict.kept, verdict.splits) == ("start", ["test"])
    assert verdict.comparison.baseline > 0.9 > verdict.comparison.score
    assert json.loads((model / "verdict.json").read_text())["sentence"] == verdict.sentence

    assert_same_weights(model, opinion_run / "model", within=1e-3)  # It may have come in 16 bits.
    assert_same_weights(tmp_path / "model-from-run", run / "model", within=1e-5)
    kept, start = Manifest.read(model), Manifest.read(opinion_run / "model")
    assert (kept.lineage, kept.extraction.threshold) == (start.lineage, start.extraction.threshold)
    assert kept.graph
    (found,) = absa_fl.load(model).extract(REVIEW)
    assert {opinion["category"] for opinion in found["opinions"]} == {"Food", "Weather", "Leaving"}
    assert not [*cache_folder().glob("received-starts/for-*")]


def test_after_a_private_run_a_node_without_an_epsilon_learns_its_data_in_full(
    opinion_run, opinions, tmp_path, monkeypatch
):
    opinions["films"].write_text(opinions["films"].read_text().replace("Food", "Meals"))
    own = {"laptops": {"epsilon": 3, "unrelated-start": True}}
    own["films"] = {"out": str(tmp_path / "model"), "unmarked": "no-aspect"}
    given = {"start_from": opinion_run, "mode": "secure", "private_steps": 1, "wait": 5}
    run = serve(
        sites := owners(tmp_path, "secure", None, opinions, own), given, out=tmp_path / "run"
    )
    assert_same_weights(tmp_path / "model", run / "model")
    verdict = verdict_of(sites)
    assert verdict.splits == ["dev", "test"]
    names = [category.name for category in Manifest.read(tmp_path / "model").extraction.categories]
    assert set(names) == {*CATEGORIES, "Meals"} - {"Food"}

    # The run above stands for the one that the command would join.
    monkeypatch.setattr("absa_fl.deployment.node.take_part", lambda *_: verdict)
    monkeypatch.setattr("absa_fl.adaptation.plan._training_settings", lambda _: {"max_steps": 1})
    monkeypatch.chdir(tmp_path)
    command("federation", "init", "fed", "--address", "127.0.0.1:9", "--node", "films")
    node = "node", "fed/invitations/films", "--data", opinions["films"], "--out", "model"
    assert command(*node, "--epsilon", 3).returncode == 0
    assert not (tmp_path / "model-adapted").exists()
    done = command(*node, "--unmarked", "no-aspect")
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "model-adapted/adapt.json").read_text())["scores"]["adapted"]


@pytest.mark.usefixtures("base")
def test_the_base_is_kept_as_the_model_that_a_run_for_polarity_has_made_of_it(
    planned, tmp_path, monkeypatch
):
    monkeypatch.setattr("absa_fl.deployment.verdict.choose", lambda *_: "start")
    given = {name: planned[name] for name in planned.keys() - {"start_from"}}
    own = {name: {"epsilon": 3} for name in SITES}
    own["films"]["out"] = str(model := tmp_path / "model")
    run = serve(
        sites := owners(tmp_path, "secure", own=own), given, max_steps=2, out=tmp_path / "run"
    )
    verdict, kept = verdict_of(sites), Manifest.read(model)
    assert (kept.extraction, kept.memory, kept.temperature) == (None, "pretrained", 1)
    assert kept.lineage == Manifest.read(run / "start-model").lineage
    assert verdict.comparison.rows > 25
    assert absa_fl.load(model).predict("A fine film.", ["film"])[0]["polarity"]
    assert "Differential privacy" not in (model / "README.md").read_text()
