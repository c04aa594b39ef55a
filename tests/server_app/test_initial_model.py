"""Starting from the base. The fixture `short_bases` ends each base after two steps."""

import shutil

import pytest
import torch

import absa_fl
from absa_fl.adaptation.plan import plan
from absa_fl.config.manifest import Manifest
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.data.base_data import CORPUS
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.folder import RunFolder
from absa_fl.simulation.run import download_data
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.extraction import EXTRACTION
from server_app.initial_model import load_model
from server_app.nodes.transport import NodeFailure
from tests.server_app.secure.test_private import serve_privately, sites
from tests.support.nodes import failing_at
from tests.support.runs import ROOT, assert_same_run, metrics, simulate, write_config

FINDING = {"find_aspects": True, "data": [SAMPLE / "spans/films", SAMPLE / "spans/laptops"]}


def by_default(settings):
    return {name: settings[name] for name in settings.keys() - {"start_from"}}


def began_from_the_base(run):
    lineage = Manifest.read(run / "model").lineage
    return [earlier.base_data for earlier in lineage] == [["corpus"], []]


@pytest.mark.parametrize(
    ("given", "invited", "expected"),
    [
        (FINDING, None, True),
        ({"find_aspects": True}, 3, True),
        ({"mode": "secure", "epsilon": 3}, None, True),
        ({"start_from": "base"}, None, True),
        ({"public_start": True, "mode": "secure"}, None, True),
        (FINDING | {"start_from": "none"}, None, False),
        ({"mode": "secure", "epsilon": 3, "start_from": "none"}, None, False),
        ({"find_aspects": True}, None, False),  # The benchmarks.
        ({"data": FINDING["data"]}, None, False),
        ({}, 3, False),
    ],
)
def test_which_runs_start_from_the_base(given, invited, expected):
    assert resolve_settings(given, invited=invited).public_start == expected


def test_an_earlier_model_or_a_flag_takes_the_bases_place(reference, tmp_path):
    private = {"mode": "secure", "epsilon": 3}
    for start in ({"start_from": reference}, {"encoder": str(reference)}):
        assert not resolve_settings(FINDING | start).public_start
        assert not resolve_settings(private | start).public_start
    config = write_config(tmp_path, {"public-start": True})
    assert not resolve_settings({"start_from": "none"}, config).public_start
    with pytest.raises(AbsaError, match="exclude each other"):
        resolve_settings({"start_from": reference, "public_start": True})


def test_a_finder_has_no_memory_and_fetches_no_topic_corpus_unless_it_asks(topic_file, monkeypatch):
    fetched = []
    monkeypatch.setattr("absa_fl.simulation.run.fetch", lambda files, *_: fetched.extend(files))
    for given, folders in [
        ({"start_from": "none"}, set()),
        ({}, {"quads", "spans"}),
        ({"start_from": "none", "memory": "pretrained"}, {"topic_corpus"}),
    ]:
        fetched.clear()
        download_data(resolve_settings(FINDING | given))
        assert {file.name.split("/")[0] for file in fetched} == folders
    assert resolve_settings(FINDING).model.memory == "off"
    assert resolve_settings(FINDING | {"topics": topic_file}).model.memory == "pretrained"


@pytest.mark.parametrize(
    ("task", "changes"),
    [(POLARITY, {"pooling": "sentence"}), (EXTRACTION, {"find_aspects": True})],
)
def test_a_model_takes_the_bases_weights_and_keeps_its_own_shape(task, changes, base, exact):
    settings = resolve_settings(exact | changes | {"start_from": "base", "max_length": 32})
    bundle, settings, _ = load_model(settings, RunFolder(settings.output.out), task)
    ours, theirs = bundle.classifier.state_dict(), ModelBundle.load(base).classifier.state_dict()
    assert all(torch.equal(ours[name], theirs[name]) for name in ours if "memory." not in name)
    assert (bundle.classifier.pooling, bundle.max_length) == (settings.model.pooling, 32)
    assert bundle.classifier.memory is not None
    assert bool(bundle.extraction) == task.finds_aspects
    assert (settings.model.encoder, settings.model.start_data) == (exact["encoder"], "corpus")


@pytest.mark.slow
def test_a_missing_base_is_trained_on_the_way_and_can_be_stopped(exact, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings, steps = by_default(exact) | FINDING | {"max_steps": 20, "batch_size": 2}, []

    def stop_at_the_first_step(event):
        if isinstance(event, events.Progress) and event.total == 20:
            steps.append(event.done)
            if len(steps) == 1:
                interrupt.request()

    with events.listening(stop_at_the_first_step):
        with pytest.raises(Interrupted), interrupt.listening():
            simulate(settings, out=tmp_path / "run")
        assert began_from_the_base(simulate(settings, out=tmp_path / "run"))
    assert steps.count(1) == 1
    (cached,) = (tmp_path / "cache").glob("*/bases/*/metrics.json")
    assert metrics(cached.parent)["training"]["steps"] == 20


def test_a_resumed_run_and_its_sites_alone_need_no_cache(base, exact, tmp_path, monkeypatch):
    """With adapters, the checkpoint lacks the base's weights."""
    settings = by_default(exact) | FINDING | {"rank": 2, "epochs": 1, "compare_alone": True}
    whole = simulate(settings, out=tmp_path / "whole")
    with pytest.raises(NodeFailure):
        simulate(settings, failing_at(kinds.TRAIN, 3), out=tmp_path / "run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "run/start-model").rename(tmp_path / "away")
    with pytest.raises(AbsaError, match="start-model, which is gone"):
        simulate({"resume": True}, out=tmp_path / "run")
    (tmp_path / "away").rename(tmp_path / "run/start-model")
    assert_same_run(simulate(settings, resume=True, out=tmp_path / "run"), whole)
    assert not (tmp_path / "cache/absa-fl/bases").exists()
    for result in metrics(whole)["datasets"].values():
        assert result["alone"]
        assert "earlier" not in result
    assert Manifest.read(whole / "model").extraction.reads_categories

    simulate(exact, max_steps=1, overwrite=True, out=whole)
    assert not (whole / "start-model").exists()


def test_a_site_alone_has_the_federations_start(base, exact, tmp_path):
    """At this rate nothing is learnt, so both models are their start."""
    settings = exact | {"start_from": "base", "learning_rate": 1e-30, "max_steps": 2}
    files = [SAMPLE / "films", SAMPLE / "laptops"]
    run = simulate(settings, data=files, compare_alone=True, out=tmp_path)
    for result in metrics(run)["datasets"].values():
        assert result["alone"]["test"] == result["test"]
    alone = plan(run, {"data": [ROOT / "examples/films.csv"]}).alone
    assert (alone.public_start, alone.model.start_data) == (True, "corpus")


def test_a_private_run_takes_the_base_as_public_but_not_for_its_own_data(base, private, tmp_path):
    given = by_default(private) | {"nodes": 3, "private_steps": 1}
    absa_fl.train(**given, data=[SAMPLE / "films"], out=tmp_path / "run")
    assert began_from_the_base(tmp_path / "run")
    card = (tmp_path / "run/model/README.md").read_text()
    assert "no differential privacy" not in card
    assert "**Split mode**" not in card
    file = shutil.copyfile(CORPUS / "train.csv", tmp_path / "own.csv")
    with pytest.raises(AbsaError, match="has learnt own without noise"):
        absa_fl.train(**given, data=[file], out=tmp_path / "refused")


@pytest.mark.usefixtures("own_state")
def test_a_server_turns_to_the_base_once_it_meets_an_epsilon(base, planned, encoder, tmp_path):
    given = by_default(planned) | {"private_steps": 1, "out": tmp_path / "run"}
    assert began_from_the_base(serve_privately(sites(encoder, tmp_path), given))
    assert resolve_settings({"resume": True, "out": tmp_path / "run"}, invited=3).public_start
