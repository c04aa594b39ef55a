"""That a trial measures what a run would, and that its tools can tell a difference."""

import pytest
import torch

from absa_fl import TopicMemory
from absa_fl.config.resolve import resolve_settings
from absa_fl.runs.folder import RunFolder
from benchmarks.search.dev import Pool
from benchmarks.search.memories import Wide
from benchmarks.search.trial import trial
from server_app.initial_model import build_model
from tests.support.runs import ROOT, metrics, simulate


@pytest.fixture
def build(small_benchmarks, exact, monkeypatch, tmp_path):
    small_benchmarks(monkeypatch)
    return lambda **changes: build_model(
        resolve_settings(exact | changes), RunFolder(tmp_path), torch.device("cpu")
    )[:2]


def test_a_trial_has_the_dev_scores_of_a_federated_run(build, exact, tmp_path):
    found = dict(trial(*build()))
    for epoch in metrics(simulate(exact, out=tmp_path))["history"]:
        assert found[f"epoch {epoch['epoch']}"]["F1"] == pytest.approx(100 * epoch["mean_dev_f1"])
    assert found["averaged"]["loss"] != found["epoch 2"]["loss"]


@pytest.mark.parametrize("name", ["Scaled", "Keyed", "Mixture"])
def test_the_other_memories_train_and_attend_in_their_own_way(build, name):
    own = f"{ROOT}/benchmarks/search/memories.py:{name}"
    usual, found = (
        dict(trial(*build(max_steps=2, memory_class=one)))["memory"] for one in (None, own)
    )
    assert found["entropy"] > 0
    assert found["entropy"] != pytest.approx(usual["entropy"], abs=0.01)


def test_the_wide_memory_has_the_papers_size():
    memory = Wide(torch.zeros(10_000, 50), hidden_size=768)
    assert round(sum(weight.numel() for weight in memory.parameters()), -6) == 34_000_000
    u = memory(torch.ones(2, 768), torch.tensor([[1], [2]]), torch.ones(2, 1, dtype=torch.bool))
    assert u.shape == (2, 768)


def test_a_constant_u_changes_only_what_the_memory_decides(build):
    class Deciding(TopicMemory):
        def forward(self, h, words, mask):
            return 100 * torch.randn_like(h)

    bundle, _ = build()
    dev, key = Pool.of("dev", bundle), "changed by a constant u, %"
    assert dev.memory_use(bundle)[key] == 0
    bundle.classifier.memory.__class__ = Deciding
    assert dev.memory_use(bundle)[key] > 30
