import numpy as np
import pytest
import torch

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.document import Mention
from absa_fl.model.backends.packed import drop
from absa_fl.tasks.base import cross_entropy
from absa_fl.training.trainer import Trainer
from tests.support.models import build
from tests.support.tiny import sample_examples


def first_step(bundle, **given):
    examples = sample_examples()[:16]
    trainer = Trainer(bundle.classifier, resolve_settings(given).optimizer, seed=0, total_steps=5)
    logits = trainer.forward(bundle.featurizer().encode(examples))
    trainer.backward(cross_entropy(logits, np.array([e.label for e in examples])).gradient)
    return trainer


@pytest.mark.parametrize("precision", ["fp32", "fp64"])
def test_adamw_gets_the_clipped_gradient(precision, encoder, topic_file):
    def seen_norm(limit):
        moments = first_step(
            build(encoder, topic_file, precision), clip_norm=limit
        ).optimizer_state()
        means = [value.flatten() for key, value in moments.items() if key.endswith("/exp_avg")]
        return torch.cat(means).norm().item() / (1 - 0.9)

    assert seen_norm(0.01) == pytest.approx(0.01, rel=1e-3)
    assert 0.01 < seen_norm(1e3) == seen_norm(1e6) < 1e3


def test_a_batch_without_any_topic_word_trains(encoder, topic_file):
    bundle = build(encoder, topic_file)
    trainer = Trainer(bundle.classifier, resolve_settings({}).optimizer, seed=0, total_steps=1)
    inputs = bundle.featurizer().encode([Mention("It was so.", "It", 0)])
    assert len(inputs.words) == 0
    before = trainer.forward(inputs)
    trainer.backward(cross_entropy(before, np.array([0])).gradient)
    assert bundle.classifier.infer(inputs)[0][0, 0] > before[0, 0]


def test_the_encoder_has_dropout_from_the_first_step(encoder, topic_file):
    trainer = first_step(build(encoder, topic_file, dropout=0.1))
    assert all(module.training for module in trainer.model.modules())


def test_dropout_has_its_rate_keeps_the_mean_and_follows_the_seed():
    ones, module = torch.ones(401, 499), torch.nn.Dropout(0.1)
    torch.manual_seed(0)
    first, second = drop(ones, module), drop(ones, module)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.01, abs=0.001)
    assert first.mean() == pytest.approx(1, abs=0.003)
    torch.manual_seed(0)
    assert torch.equal(drop(ones, module), first)


def test_an_unused_words_momentum_never_becomes_subnormal(encoder, topic_file):
    trainer = first_step(bundle := build(encoder, topic_file, "fp32"))
    momentum = trainer.optimizer_state()["encoder.embeddings.word_embeddings.weight/exp_avg"]
    inputs, trainer.total_steps = bundle.featurizer().encode([Mention("Hot tea", "tea", 4)]), 999
    unused, trainer.step = np.setdiff1d(np.arange(len(momentum)), inputs.tokens), 98
    momentum[unused] = 1e-26
    momentum[unused[0]] = 1e-20
    for _ in range(2):
        trainer.backward(cross_entropy(trainer.forward(inputs), np.array([0])).gradient)
    assert momentum[unused[0]].min() > 0
    assert not momentum[unused[1:]].any()
