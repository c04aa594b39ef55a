"""Keeping the frozen layers' output changes no result, and spares their work."""

import numpy as np
import pytest
import torch

from absa_fl.model.adapters import Adapters
from absa_fl.model.backends import packed
from absa_fl.model.frozen_layers import FrozenLayers
from absa_fl.model.hardware import place
from tests.support.models import CPU, build, shaken
from tests.support.runs import simulate

ROWS = np.array([31, 2, 17, 2])


def adapted(folder, topic_file, examples, precision="fp64", **adapters):
    bundle = build(folder, topic_file, dropout=0.1, pooling="aspect")
    Adapters(model := bundle.classifier, rank=2, frozen_layers=1, **adapters)
    place(shaken(model), CPU, precision)
    return model, bundle.featurizer().encode(examples[:200])


def logits_and_gradients(model, inputs):
    torch.manual_seed(0)
    logits = model.train()(inputs.take(ROWS))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return logits, torch.autograd.grad(logits.square().sum(), trained)


@pytest.mark.parametrize(("precision", "error"), [("fp64", 1e-10), ("fp32", 1e-4), ("bf16", 0.1)])
@pytest.mark.parametrize("kind", ["bert", "roberta", "deberta-v2"])
def test_a_step_with_dropout_is_the_same(kind, precision, error, encoder_of, topic_file, examples):
    model, inputs = adapted(encoder_of(kind), topic_file, examples, precision)
    kept = FrozenLayers(model, 1).encoded(inputs)
    assert (kept is inputs) == (kind == "deberta-v2")
    expected = logits_and_gradients(model, inputs)
    torch.testing.assert_close(logits_and_gradients(model, kept), expected, rtol=error, atol=error)
    assert not torch.equal(model(inputs.take(ROWS)), expected[0])  # The upper layer still drops.


def test_each_node_gets_its_own_output_as_long_as_it_fits(
    encoder, topic_file, examples, monkeypatch
):
    model, inputs = adapted(encoder, topic_file, examples)
    frozen, nodes = FrozenLayers(model, 1), [inputs.take(ROWS + shift) for shift in range(3)]
    first, second = map(frozen.encoded, nodes[:2])
    assert not torch.equal(first.states, second.states)
    room = first.states.nbytes + second.states.nbytes
    monkeypatch.setattr("absa_fl.model.frozen_layers._MOST_BYTES", room)
    assert frozen.encoded(nodes[2]) is nodes[2]
    assert frozen.encoded(inputs.take(ROWS)).states is first.states


def test_nothing_is_kept_above_embeddings_that_are_trained(encoder, topic_file, examples):
    model, inputs = adapted(encoder, topic_file, examples, embeddings=True)
    assert FrozenLayers(model, 1).encoded(inputs) is inputs


def test_a_secure_run_embeds_no_example_in_a_step(exact, tmp_path, monkeypatch):
    embed, in_steps = packed._embedded, []

    def embedded(*arguments):
        in_steps.append(torch.is_grad_enabled())
        return embed(*arguments)

    monkeypatch.setattr(packed, "_embedded", embedded)
    secure = {"rank": 2, "frozen_layers": 1, "min_steps": 0, "batch_size": 256}
    simulate(exact | secure, mode="secure", out=tmp_path)
    assert in_steps
    assert not any(in_steps)
