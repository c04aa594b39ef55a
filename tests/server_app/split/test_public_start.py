import json

import pytest
import torch

from absa_fl.adaptation.plan import plan
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.data import public
from absa_fl.data.document import Mention
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from absa_fl.runs.folder import RunFolder
from benchmarks.search.trial import trial
from server_app.initial_model import build_model
from server_app.split import public_start
from tests.support.runs import ROOT, assert_same_run, distance, last_weights, metrics, simulate


@pytest.fixture
def sample_as_public(monkeypatch, tmp_path):
    files = public.private_start_files(SAMPLE).files
    monkeypatch.setattr(public, "private_start_files", lambda folder: ("public", files))
    composed = public_start.composed_sentences()[::20]
    monkeypatch.setattr(public_start, "composed_sentences", lambda: composed)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def run_and_count_starts(settings, **changes):
    seen = []
    with events.listening(seen.append):
        run = simulate(settings, public_start=True, **changes)
    return run, seen.count(events.StageStarted("Public start"))


def test_the_start_is_trained_once_and_said_everywhere(exact, sample_as_public, tmp_path):
    settings = exact | {"max_steps": 3}
    first, trained = run_and_count_starts(settings, out=tmp_path / "first")
    second, again = run_and_count_starts(settings, out=tmp_path / "second")
    assert (trained, again) == (1, 0)
    assert_same_run(second, first)
    assert run_and_count_starts(settings, learning_rate=1e-3, out=tmp_path / "other")[1] == 1

    plain = simulate(settings, out=tmp_path / "plain")
    assert distance(last_weights(first), last_weights(plain)) > 1e-3
    assert metrics(first)["settings"]["public_start"]
    assert not metrics(plain)["settings"].get("public_start")
    for page in ("report.html", "model/README.md"):
        assert "MAMS and DMASTE" in (first / page).read_text()
        assert "MAMS" not in (plain / page).read_text()


def test_a_stopped_start_goes_on_to_the_same_model(exact, sample_as_public, monkeypatch, tmp_path):
    """This one has adapters. tests/absa_fl/training/test_loop.py resumes a model without them."""
    adapters = {"preset": "large", "frozen_layers": 1}
    settings, steps = exact | adapters | {"max_steps": 5, "public_start": True}, []

    def stop_after_the_third_step(event):
        if isinstance(event, events.Progress) and event.note.startswith("loss"):
            steps.append(event.done)
            if len(steps) == 3:
                interrupt.request()

    with events.listening(stop_after_the_third_step):
        with pytest.raises(Interrupted), interrupt.listening():
            simulate(settings, out=tmp_path / "run")
        resumed = simulate(settings, out=tmp_path / "run", resume=True)
    assert steps[:5] == [1, 2, 3, 4, 5]
    assert not [*(tmp_path / "cache").rglob("*unfinished*")]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert_same_run(resumed, simulate(settings, out=tmp_path / "whole"))
    assert_same_run(resumed, simulate(settings, out=tmp_path / "cached"))


def test_a_trial_has_the_start_too(
    small_benchmarks, exact, sample_as_public, monkeypatch, tmp_path
):
    small_benchmarks(monkeypatch)

    def dev_loss(**changes):
        settings = resolve_settings(exact | {"max_steps": 2} | changes)
        built = build_model(settings, RunFolder(tmp_path), torch.device("cpu"))
        return dict(trial(built.bundle, built.settings))["epoch 1"]["loss"]

    assert dev_loss(public_start=True) != pytest.approx(dev_loss(), abs=1e-9)


def test_a_model_trained_alone_has_the_start_too(exact, sample_as_public, tmp_path):
    """Otherwise the public data's gain would pass for the federation's."""
    settings = exact | {"preset": "large", "frozen_layers": 1, "max_steps": 1}
    settings |= {"data": [SAMPLE / "films", SAMPLE / "laptops"]}
    run, trained = run_and_count_starts(settings, compare_alone=True, out=tmp_path / "run")
    assert trained == 1
    assert all(one["alone"] for one in metrics(run)["datasets"].values())
    planned = plan(run, {"data": [ROOT / "examples/films.csv"]})
    assert planned.alone is None
    assert "which this machine lacks" in planned.why_not_alone


def test_a_model_that_finds_aspects_can_have_one_even_if_the_cache_cannot_be_written(
    finding, sample_as_public, tmp_path
):
    (tmp_path / "cache/absa-fl").mkdir(parents=True)
    (tmp_path / "cache/absa-fl/public-starts").touch()
    settings = finding | {"max_steps": 2, "checkpoint_seconds": 1e-6}
    run, trained = run_and_count_starts(settings, out=tmp_path / "run")
    assert trained == 1
    assert json.loads((run / "model/model.json").read_text())["lineage"][0]["public_start"]


def test_a_texts_aspects_share_one_pass_and_keep_their_logits(reference):
    bundle, text = ModelBundle.load(reference), "The soup was hot but the waiter was rude."
    mentions = [Mention(text, "soup", 4), Mention(text, "waiter", 25), Mention("Hot tea", "tea", 4)]
    assert len(bundle.featurizer().encode(mentions).merged()) == 3
    apart = bundle.featurizer().encode(mentions, with_aspect=False)
    assert apart.merged().unit_counts.tolist() == [2, 1]
    logits = [bundle.classifier.infer(inputs).logits for inputs in (apart, apart.merged())]
    assert logits[0] == pytest.approx(logits[1], abs=1e-5)


def test_mams_dev_file_is_left_out(real_data):
    names = [
        file.relative_to(real_data).as_posix() for file in public.public_start_files(real_data)
    ]
    assert [name for name in names if "mams" in name] == ["spans/mams/train.xml"]


def test_what_is_refused(exact, reference, tmp_path):
    with pytest.raises(AbsaError, match=r"needs MAMS and DMASTE.*--download"):
        simulate(exact, public_start=True, out=tmp_path)
    with pytest.raises(AbsaError, match="public-start is for split mode"):
        simulate(exact, public_start=True, mode="secure", out=tmp_path)
    with pytest.raises(AbsaError, match="exclude each other"):
        simulate({"start_from": reference}, public_start=True, out=tmp_path)
