"""However a run is divided, exchanged or interrupted, it learns the same weights."""

import numpy as np
import pytest
from flwr.clientapp import ClientApp

from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.training import cuda_trainer
from absa_fl.training.trainer import Trainer
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import failing_at
from tests.support.pooled import train_pooled
from tests.support.runs import assert_same_run, distance, last_weights, metrics, simulate


@pytest.fixture(scope="module")
def short(exact):
    """Two epochs of five steps."""
    return exact | {"batch_size": 60}


@pytest.fixture(scope="module")
def whole(short, tmp_path_factory):
    return simulate(short, out=tmp_path_factory.mktemp("whole"))


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes": 3, "batch_size": 8, "max_steps": 10},
        {"nodes": 2, "batch_size": 8, "max_steps": 10, "pooling": "sentence"},
        {"nodes": 11, "memory": "off", "topics": None, "window": 3},
    ],
)
def test_federated_equals_pooled(changes, short, tmp_path):
    initial, pooled = train_pooled(resolve_settings(short | changes))
    federated = last_weights(simulate(short | changes, out=tmp_path))
    assert distance(federated, pooled) < 1e-8
    trained = [name for name in initial if np.abs(initial[name] - federated[name]).max() > 1e-3]
    assert "encoder.embeddings.word_embeddings.weight" in trained
    assert ("memory.w_phi" in trained) == (changes.get("memory") != "off")


@pytest.mark.parametrize("window", [2, 1000])
def test_a_window_equals_step_by_step(window, short, whole, tmp_path):
    assert_same_run(simulate(short, window=window, out=tmp_path), whole)


def test_a_window_needs_its_correction(short, whole, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "absa_fl.training.trainer.correct_stale_gradient", lambda loss, old, new: loss
    )
    run = simulate(short, window=2, out=tmp_path)
    assert distance(last_weights(run), last_weights(whole)) > 1e-3


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """All of its logic but the recording of graphs."""
    monkeypatch.setattr(cuda_trainer, "can_queue", lambda model: True)
    monkeypatch.setattr(cuda_trainer.CudaTrainer, "steps_at_once", 2)
    monkeypatch.setattr(Trainer, "forward", None)


def test_queued_steps_equal_step_by_step(short, whole, as_on_a_gpu, tmp_path):
    with pytest.raises(NodeFailure):
        simulate(short, failing_at("train", 8), window=3, out=tmp_path)
    assert_same_run(simulate({"resume": True, "out": tmp_path}), whole)
    np.testing.assert_allclose(
        *([list(point.values()) for point in metrics(run)["losses"]] for run in (tmp_path, whole))
    )


def test_queued_steps_allow_for_label_noise_and_layer_decay(short, request, tmp_path):
    given = short | {"label_epsilon": 1, "layer_decay": 0.5, "max_steps": 4}
    expected = simulate(given, out=tmp_path / "plain")
    request.getfixturevalue("as_on_a_gpu")
    assert_same_run(simulate(given, out=tmp_path / "queued"), expected)


def test_a_queued_step_that_diverges_is_named(short, as_on_a_gpu, tmp_path):
    with pytest.raises(AbsaError, match="not finite at step 2"):
        simulate(short, learning_rate=1e200, out=tmp_path)


@pytest.mark.parametrize(
    ("kind", "count", "window"),
    [
        ("train", 1, 1),  # before the first checkpoint
        ("train", 20, 1),
        ("train", 14, 2),  # in the second epoch, with a window on its way
        ("evaluate", 2, 1),  # scoring dev data
        ("evaluate", 8, 1),  # scoring test data
    ],
)
def test_resumed_equals_uninterrupted(kind, count, window, short, whole, tmp_path):
    with pytest.raises(NodeFailure, match="--resume"):
        simulate(short, failing_at(kind, count), window=window, out=tmp_path)
    assert not (tmp_path / "metrics.json").exists()
    assert_same_run(simulate({"resume": True, "out": tmp_path}), whole)


def test_resuming_is_exact_with_dropout_too(short, tmp_path):
    noisy = short | {"dropout": 0.2, "max_steps": 4}
    with pytest.raises(NodeFailure):
        simulate(noisy, failing_at("train", 8), out=tmp_path / "resumed")
    resumed = simulate(noisy, resume=True, out=tmp_path / "resumed")
    assert_same_run(resumed, simulate(noisy, out=tmp_path / "whole"))


def test_a_finished_run_is_not_scored_again(short, whole, capsys):
    before = metrics(whole)
    simulate(short, ClientApp(), resume=True, out=whole)  # These nodes can answer nothing.
    assert "already finished" in capsys.readouterr().out
    assert metrics(whole) == before
