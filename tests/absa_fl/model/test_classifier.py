from unittest.mock import Mock

import numpy as np
import pytest
import torch

from absa_fl.model.backends import onednn
from absa_fl.model.backends.bucketed import BucketedBackend, BucketedBatch
from absa_fl.model.backends.onednn import ROW_STEP
from absa_fl.model.backends.packed import PackedBackend
from absa_fl.model.hardware import place
from absa_fl.model.memory import TopicMemory
from tests.support.literal import literal_logits, literal_memory
from tests.support.models import CPU, build, shaken


def assert_same_values_and_gradients(ours, theirs, leaves):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-8)
    direction = torch.randn_like(ours)
    gradients = [
        torch.autograd.grad(output, leaves, direction, materialize_grads=True)
        for output in (ours, theirs)
    ]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-8)


@pytest.mark.parametrize("pooling", ["sentence", "aspect"])
@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_logits_and_gradients_equal_hugging_faces(kind, pooling, topic_file, encoder_of, examples):
    bundle = build(encoder_of(kind), topic_file, pooling=pooling)
    model, chosen = shaken(bundle.classifier).train(), examples[::20]
    inputs = bundle.featurizer().encode(chosen)
    assert isinstance(model.backend, PackedBackend) == (kind != "distilbert")
    assert len(set(inputs.lengths)) > 3
    assert_same_values_and_gradients(
        model(inputs), literal_logits(bundle, chosen), list(model.parameters())
    )


def test_memory_equals_its_formulas():
    torch.manual_seed(0)
    memory = TopicMemory(torch.randn(30, 7), hidden_size=12).double()
    h = torch.randn(4, 12, dtype=torch.float64, requires_grad=True)
    sentences = [[3, 3, 9], [], [29], [0, 5, 8, 13]]
    words = torch.tensor([[*sentence, *[-1] * (4 - len(sentence))] for sentence in sentences])
    fast = memory(h, words.abs(), words >= 0)
    slow = torch.stack([literal_memory(memory, *pair) for pair in zip(h, sentences, strict=True)])
    assert_same_values_and_gradients(fast, slow, [h, *memory.parameters()])


def test_linear_layers_see_no_padding_and_the_last_only_needed_rows(encoder, topic_file, examples):
    bundle = build(encoder, topic_file, pooling="sentence")
    inputs, seen = bundle.featurizer().encode(examples[:9]), []
    for layer in bundle.classifier.encoder.encoder.layer:
        layer.intermediate.register_forward_hook(lambda _, given, out: seen.append(len(out)))
    bundle.classifier(inputs)
    assert seen == [inputs.lengths.sum() + -inputs.lengths.sum() % ROW_STEP, 9]


def test_dropout_acts_in_training_only(encoder, topic_file, examples):
    bundle = build(encoder, topic_file, dropout=0.3)
    model, inputs = bundle.classifier, bundle.featurizer().encode(examples[:70])
    model.dropout.p = 0  # What is left is the encoder's.
    assert not torch.equal(model.train()(inputs), model(inputs))
    torch.testing.assert_close(torch.from_numpy(model.infer(inputs)[0]), model.eval()(inputs))


def test_bf16_is_near_fp32_and_trains(encoder, topic_file, examples):
    plain, fast = (build(encoder, topic_file, precision) for precision in ("fp32", "bf16"))
    inputs = plain.featurizer().encode(examples[:8])
    logits = fast.classifier.train()(inputs)
    assert 0 < (logits - plain.classifier(inputs)).abs().max() < 0.05
    logits.sum().backward()
    gradient = fast.classifier.encoder.embeddings.word_embeddings.weight.grad
    assert gradient.dtype == torch.float32
    assert 0 < gradient.norm() < torch.inf


@pytest.mark.parametrize("pooling", ["sentence", "aspect"])
@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_bucketed_batches_equal_hugging_faces(kind, pooling, topic_file, encoder_of, examples):
    bundle = build(encoder_of(kind), topic_file, pooling=pooling)
    model, chosen = shaken(bundle.classifier).train(), examples[::6]
    inputs = bundle.featurizer().encode(chosen)
    batch = BucketedBatch.of(inputs.pooled(model.pooling), CPU, len(inputs) + 3)
    assert 4 < batch.shape.rows < len(inputs) / 2
    expected = literal_logits(bundle, chosen)
    logits = model.classify(batch.encode(model.encoder, bf16=False))
    assert_same_values_and_gradients(logits[:-3], expected, list(model.parameters()))
    model.backend = BucketedBackend()
    torch.testing.assert_close(torch.from_numpy(model.infer(inputs)[0]), expected)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_gives_the_same_logits_and_gradients(encoder, topic_file, monkeypatch, examples):
    exact = build(encoder, topic_file)
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: True)
    monkeypatch.setattr(onednn, "onednn_product", spy := Mock(wraps=onednn.onednn_product))
    fast = shaken(build(encoder, topic_file, "fp32").classifier)
    exact.classifier.load_state_dict(fast.state_dict())
    inputs, results = exact.featurizer().encode(examples[:9]), []
    for model in (fast, exact.classifier):
        logits = model(inputs)
        logits.square().sum().backward()
        results.append([logits, *(one.grad for one in model.parameters())])
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3, check_dtype=False)
    assert spy.call_count == 6 + 6 + 4  # The first layer's outputs, inputs and weights.


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("precision", ["bf16", "fp64"])
def test_a_model_can_leave_onednn_for_another_precision(
    precision, encoder, topic_file, monkeypatch, examples
):
    """A private run's start finds its directions in fp32, and may then train in bf16."""
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: True)
    moved, direct = (build(encoder, topic_file, first) for first in ("fp32", precision))
    place(moved.classifier, CPU, precision)
    moved.classifier.load_state_dict(direct.classifier.state_dict())
    inputs = direct.featurizer().encode(examples)
    np.testing.assert_array_equal(*(one.classifier.infer(inputs)[0] for one in (moved, direct)))


def test_batches_come_in_few_shapes(encoder, topic_file, examples):
    """oneDNN keeps a kernel for each, and a long prediction would grow by gigabytes."""
    bundle, shapes = build(encoder, topic_file, "fp32"), set()
    layer = bundle.classifier.encoder.encoder.layer[0].intermediate
    layer.register_forward_hook(lambda _, given, out: shapes.add(len(out)))
    inputs = bundle.featurizer().encode(examples)
    for count in range(130, len(inputs), 31):
        bundle.classifier.infer(inputs.take(np.arange(count)))
    assert max(shapes) == 1024
    assert not any(rows % ROW_STEP for rows in shapes)
