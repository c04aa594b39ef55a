import numpy as np
import pytest
import torch

from absa_fl.config.resolve import resolve_settings
from absa_fl.model.adapters import Adapters, freeze_word_tables
from absa_fl.model.backends.base import PaddedBackend
from absa_fl.model.backends.bucketed import BucketedBackend
from absa_fl.model.backends.packed import PackedBackend
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place
from topic_model.topics import Topics


@pytest.fixture
def adapted(encoder, topic_file, examples):
    settings = resolve_settings({"preset": "quick", "dropout": 0})
    bundle = ModelBundle.start(
        load_encoder(str(encoder)), Topics.load(topic_file), settings.model, seed=0
    )
    freeze_word_tables(bundle.classifier, bundle.limits().words)
    adapters = Adapters(bundle.classifier, 4)
    place(bundle.classifier, torch.device("cpu"), "fp64")
    adapters.write(adapters.read() + np.random.default_rng(0).normal(0, 0.05, adapters.size))
    return bundle, adapters, bundle.featurizer().encode(examples[:12])


def test_each_backend_has_every_adapter(adapted):
    bundle, adapters, inputs = adapted
    model, results = bundle.classifier, []
    assert model.backend == PackedBackend()
    for model.backend in (PackedBackend(), PaddedBackend(), BucketedBackend()):
        logits = model(inputs)
        gradients = torch.autograd.grad(logits.square().sum(), [*adapters.shared.values()])
        results.append((logits, gradients))
    torch.testing.assert_close(results[:2], results[1:], rtol=0, atol=1e-9)


def test_merging_changes_no_logit(adapted):
    bundle, adapters, inputs = adapted
    before, _ = bundle.classifier.infer(inputs)
    adapters.merge()
    assert not [name for name in bundle.classifier.state_dict() if "lora" in name]
    np.testing.assert_allclose(bundle.classifier.infer(inputs)[0], before, rtol=0, atol=1e-9)


def test_nothing_indexed_by_word_is_shared(adapted):
    bundle, adapters, _ = adapted
    limits = bundle.limits()
    assert not {limits.tokens, limits.words} & {n for s in adapters.shapes.values() for n in s}
    assert set(adapters.frozen_memory()) == {"memory.w_phi", "memory.target.0.weight"}
    assert {"head.weight", "memory.source_out.weight"} <= adapters.shapes.keys()
