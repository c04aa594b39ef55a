"""Split mode with adapters, frozen layers, int8 and no aspect segment, as in the large preset."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events, interrupt
from absa_fl.core.errors import AbsaError, Interrupted
from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.data.pinned import SAMPLE
from absa_fl.model import hardware
from absa_fl.runs.events import StepFinished
from tests.support.runs import assert_same_run, command, last_weights, metrics, simulate


@pytest.fixture(scope="module")
def large(exact):
    return exact | {"preset": "large", "frozen_layers": 1, "rank": 4, "batch_size": 72}


@pytest.fixture(scope="module")
def large_run(large, tmp_path_factory):
    return simulate(large, out=tmp_path_factory.mktemp("large"))


def changed(run, encoder):
    before = load_file(encoder / "model.safetensors")
    after = load_file(run / "model/encoder/model.safetensors")
    assert after.keys() <= before.keys()
    return {name for name in after if not np.array_equal(before[name], after[name])}


def stopped_after(steps, settings, **changes):
    def listen(event):
        if isinstance(event, StepFinished) and event.step == steps:
            interrupt.request()

    with interrupt.listening(), events.listening(listen), pytest.raises(Interrupted):
        simulate(settings, **changes)


def test_only_the_upper_layers_matrices_change(large_run, encoder):
    names = changed(large_run, encoder)
    assert len(names) == 6
    assert all(name.startswith("encoder.layer.1.") and name.endswith(".weight") for name in names)


def test_frozen_layers_work_without_adapters(large, encoder, tmp_path):
    names = changed(simulate(large, rank=0, max_steps=3, out=tmp_path), encoder)
    assert "encoder.layer.1.output.LayerNorm.bias" in names
    assert all(name.startswith("encoder.layer.1.") for name in names)


def test_the_checkpoint_holds_no_frozen_weight(large_run):
    own = [name for name in last_weights(large_run) if name.startswith("encoder.")]
    assert len(own) == 12
    assert all("lora_" in name for name in own)
    assert "memory.w_phi" in last_weights(large_run)


def test_it_resumes_to_the_same_weights_unless_the_frozen_ones_differ(
    large, large_run, encoder, tmp_path
):
    shutil.copytree(encoder, copy := tmp_path / "encoder")
    stopped_after(5, large, encoder=str(copy), out=tmp_path / "run")
    weights = {name: 2 * one for name, one in load_file(copy / "model.safetensors").items()}
    save_file(weights, copy / "model.safetensors", {"format": "pt"})
    with pytest.raises(AbsaError, match="does not fit the encoder"):
        simulate({}, resume=True, out=tmp_path / "run")
    shutil.copy(encoder / "model.safetensors", copy)
    assert_same_run(simulate({}, resume=True, out=tmp_path / "run"), large_run)


def test_int8_learns_as_fp32_does_and_its_scores_are_the_saved_models(large, tmp_path):
    exact, rounded = (
        simulate(large, precision=one, frozen_layers=0, learning_rate=6e-3, out=tmp_path / one)
        for one in ("fp32", "int8")
    )
    ours, theirs = ([one["loss"] for one in metrics(run)["history"]] for run in (rounded, exact))
    assert ours != theirs
    assert ours == pytest.approx(theirs, abs=0.02)
    assert ours[1] < ours[0] - 0.02
    model = absa_fl.load(rounded)
    for dataset in find_datasets([], SAMPLE).datasets:
        test, confusion = split_examples(dataset)["test"], np.zeros((3, 3), int)
        answers = model.predict([(one.text, one.aspect, one.start) for one in test])
        for one, answer in zip(test, answers, strict=True):
            confusion[one.label, np.argmax([*answer["probabilities"].values()])] += 1
        assert confusion.tolist() == metrics(rounded)["datasets"][dataset.name]["test"]["confusion"]


@pytest.mark.parametrize(("rank", "chosen"), [(4, "int8"), (0, "fp32")])
def test_auto_takes_int8_only_for_adapters(rank, chosen, large, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_seconds", lambda *trials: (1, 6, 0.3)[: len(trials)])
    monkeypatch.setattr(hardware, "_NARROWEST", 0)
    run = simulate(large, precision="auto", rank=rank, max_steps=1, out=tmp_path)
    assert metrics(run)["training"]["precision"] == chosen


def test_the_model_reads_the_text_alone_and_tells_its_aspects_apart(large_run):
    text = "The soup was hot but the waiter was rude."
    model = absa_fl.load(large_run)
    soup, waiter = model.predict(text, ["soup", "waiter"])
    assert soup["probabilities"] != waiter["probabilities"]
    assert not resolve_settings({"start_from": large_run}).model.aspect_segment


def test_secure_mode_takes_the_preset(exact, tmp_path):
    run = simulate(exact, preset="large", mode="secure", max_steps=1, dev_share=0, out=tmp_path)
    assert not resolve_settings({"start_from": run}).model.aspect_segment


def test_the_flag_can_switch_the_segment_either_way(large_run, tmp_path):
    assert "aspect-segment = false" in (large_run / "settings.toml").read_text()
    config = large_run / "settings.toml"
    for flag, value in (("--aspect-segment", "true"), ("--no-aspect-segment", "false")):
        out = tmp_path / value
        assert not command(
            "simulate", "--config", config, flag, "--max-steps", 1, "--out", out
        ).returncode
        assert f"aspect-segment = {value}" in (config := out / "settings.toml").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"frozen_layers": 2}, "the encoder has 2 layers"),
        ({"pooling": "sentence"}, "needs the aspect's segment"),
        ({"precision": "int8", "rank": 0}, "int8 is for split mode with adapters"),
        ({"precision": "int8", "mode": "secure"}, "int8 is for split mode with adapters"),
        ({"mode": "secure", "frozen_layers": 2}, "the encoder has 2 layers"),
        ({"mode": "secure", "train_word_tables": True}, "train-word-tables is for split mode"),
        ({"mode": "secure", "rank": 0}, "rank of 1 or more"),
    ],
)
def test_settings_that_cannot_work(changes, message, large, tmp_path):
    with pytest.raises(AbsaError, match=message):
        simulate(large, **changes, out=tmp_path)
