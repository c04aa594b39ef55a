"""However a run is divided, exchanged or interrupted, it learns the same weights."""

import numpy as np
import pytest
import torch
from flwr.clientapp import ClientApp

from absa_fl.config.settings import resolve_settings
from absa_fl.data.datasets import find_datasets, node_part
from absa_fl.data.pinned import SAMPLE
from absa_fl.errors import AbsaError
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.training.trainer import Trainer
from server_app import loop as training
from server_app.nodes.deadline import NodeFailure
from server_app.schedule import Schedule
from server_app.split import strategy
from tests.support.literal import literal_logits
from tests.support.nodes import failing_at
from tests.support.runs import assert_same_run, distance, last_weights, metrics, simulate
from topic_model.topics import Topics


def train_pooled(settings, without=()):
    """An ordinary loop: padded batches, torch's cross-entropy, unfused AdamW and no messages."""
    _, datasets = find_datasets([], SAMPLE)
    parts = [node_part(datasets, node, settings.nodes) for node in range(settings.nodes)]
    pool = [example for part in parts for splits in part.values() for example in splits["train"]]
    topics = Topics.load(settings.topics) if settings.topics else None
    bundle = ModelBundle.start(*load_encoder(settings.encoder), topics, settings)
    model = bundle.classifier.double().train()
    initial = {name: weight.numpy().copy() for name, weight in model.state_dict().items()}

    schedule = Schedule.plan(len(pool), settings)
    total, warmup = schedule.total_steps, round(0.06 * schedule.total_steps)
    groups = [
        {"params": [weight], "weight_decay": 0.01 * (weight.ndim > 1)}
        for weight in model.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=settings.learning_rate)
    rate = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, (total - step) / (total - warmup))
    )
    for epoch in range(schedule.epochs):
        for batch in schedule.batches(epoch):
            if not (examples := [pool[row] for row in batch if row not in without]):
                rate.step()
                continue
            labels = torch.tensor([example.label for example in examples])
            torch.nn.functional.cross_entropy(literal_logits(bundle, examples), labels).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            rate.step()
    return initial, {name: weight.numpy() for name, weight in model.state_dict().items()}


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes": 3},
        {"nodes": 2, "pooling": "sentence"},
        {"nodes": 11, "memory": "off", "topics": None, "window": 3},
    ],
)
def test_federated_equals_pooled(changes, exact, tmp_path):
    initial, pooled = train_pooled(resolve_settings(exact | changes))
    federated = last_weights(simulate(exact | changes, out=tmp_path))
    assert distance(federated, pooled) < 1e-8
    trained = [name for name in initial if np.abs(initial[name] - federated[name]).max() > 1e-3]
    assert "encoder.embeddings.word_embeddings.weight" in trained
    assert ("memory.w_phi" in trained) == (changes.get("memory") != "off")


@pytest.mark.parametrize("window", [8, 1000])
def test_a_window_equals_step_by_step(window, exact, reference, tmp_path):
    assert_same_run(simulate(exact, window=window, out=tmp_path), reference)


def test_a_window_needs_its_correction(exact, reference, tmp_path, monkeypatch):
    monkeypatch.setattr(strategy, "correct_stale_gradient", lambda loss, old, new: loss)
    run = simulate(exact, window=8, out=tmp_path)
    assert distance(last_weights(run), last_weights(reference)) > 1e-3


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """All of its logic but the recording of graphs."""
    monkeypatch.setattr(training, "can_queue", lambda model: True)
    monkeypatch.setattr(strategy, "_QUEUED_STEPS", 5)
    monkeypatch.setattr(Trainer, "forward", None)


def test_queued_steps_equal_step_by_step(exact, reference, as_on_a_gpu, tmp_path):
    with pytest.raises(NodeFailure):
        simulate(exact, failing_at("train", 14), window=8, out=tmp_path)
    assert_same_run(simulate({"resume": True, "out": tmp_path}), reference)
    np.testing.assert_allclose(
        *(
            [list(point.values()) for point in metrics(run)["losses"]]
            for run in (tmp_path, reference)
        )
    )


def test_queued_steps_allow_for_label_noise_and_layer_decay(exact, request, tmp_path):
    given = exact | {"label_epsilon": 1, "layer_decay": 0.5}
    expected = simulate(given, out=tmp_path / "plain")
    request.getfixturevalue("as_on_a_gpu")
    assert_same_run(simulate(given, out=tmp_path / "queued"), expected)


def test_a_queued_step_that_diverges_is_named(exact, as_on_a_gpu, tmp_path):
    with pytest.raises(AbsaError, match="not finite at step 2"):
        simulate(exact, learning_rate=1e200, out=tmp_path)


@pytest.mark.parametrize(
    ("kind", "count", "window"),
    [
        ("train", 1, 1),  # before the first checkpoint
        ("train", 20, 1),
        ("train", 14, 8),  # in the second epoch, with a window on its way
        ("evaluate", 2, 1),  # scoring dev data
        ("evaluate", 8, 1),  # scoring test data
    ],
)
def test_resumed_equals_uninterrupted(kind, count, window, exact, reference, tmp_path):
    with pytest.raises(NodeFailure, match="--resume"):
        simulate(exact, failing_at(kind, count), window=window, out=tmp_path)
    assert not (tmp_path / "metrics.json").exists()
    assert_same_run(simulate({"resume": True, "out": tmp_path}), reference)


def test_resuming_is_exact_with_dropout_too(exact, tmp_path):
    noisy = exact | {"dropout": 0.2}
    with pytest.raises(NodeFailure):
        simulate(noisy, failing_at("train", 70), out=tmp_path / "resumed")
    resumed = simulate(noisy, resume=True, out=tmp_path / "resumed")
    assert_same_run(resumed, simulate(noisy, out=tmp_path / "whole"))


def test_a_finished_run_is_not_scored_again(exact, reference, capsys):
    before = metrics(reference)
    simulate(exact, ClientApp(), resume=True, out=reference)  # These nodes can answer nothing.
    assert "already finished" in capsys.readouterr().out
    assert metrics(reference) == before
