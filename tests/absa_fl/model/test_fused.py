import numpy as np
import pytest
import torch

from absa_fl.model.adapters import Adapters
from absa_fl.model.backends import int8, onednn
from absa_fl.model.backends.base import PaddedBackend
from absa_fl.model.backends.fused import FusedAttention, FusedBackend
from absa_fl.model.backends.int8 import Int8Matrix, outlier_columns
from absa_fl.model.hardware import place
from tests.support.models import CPU, build, shaken


def logits_and_gradients(model, inputs):
    logits = model.train()(inputs)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return logits, torch.autograd.grad(logits.sin().sum(), trained, materialize_grads=True)


def relative_error(ours, theirs):
    return ((ours - theirs).norm() / theirs.norm()).item()


@pytest.mark.parametrize("preferred", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize("rank", [0, 3])
@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_logits_and_gradients_equal_hugging_faces(
    kind, rank, preferred, topic_file, monkeypatch, encoder_of, examples
):
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: preferred)
    bundle = build(encoder_of(kind), topic_file, "fp32", pooling="aspect")
    model, inputs = bundle.classifier, bundle.featurizer().encode(examples[::10])
    if rank:
        Adapters(model, rank)
    assert shaken(model).backend == FusedBackend()
    fused = logits_and_gradients(model, inputs)
    model.backend = PaddedBackend()
    torch.testing.assert_close(fused, logits_and_gradients(model, inputs), rtol=1e-3, atol=2e-4)


def test_gradients_with_dropout_equal_finite_differences(encoder, topic_file, monkeypatch):
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: False)  # oneDNN has no fp64.
    bert = shaken(build(encoder, topic_file, dropout=0.3).classifier).encoder.train()
    lengths, default = np.array([5, 1, 4, 2]), torch.get_default_dtype()
    hidden = torch.randn(12, 32, dtype=torch.float64, requires_grad=True)

    def layers(hidden, *weights):
        torch.manual_seed(0)
        return FusedBackend().run_layers(bert, hidden, lengths, range(2))

    torch.set_default_dtype(torch.float64)
    try:
        assert not torch.equal(
            layers(hidden), FusedBackend().run_layers(bert, hidden, lengths, range(2))
        )
        given = hidden, *bert.encoder.parameters()
        direction = [torch.randn_like(one) for one in given]
        gradients = torch.autograd.grad(layers(hidden).sin().sum(), given)
        ends = []
        for step in (1e-7, -2e-7):
            for one, change in zip(given, direction, strict=True):
                one.data += step * change
            ends.append(layers(hidden).sin().sum().item())
    finally:
        torch.set_default_dtype(default)
    slope = sum((one * change).sum() for one, change in zip(gradients, direction, strict=True))
    assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_attention_keeps_examples_of_any_lengths_apart(seed):
    lengths = np.random.default_rng(seed).integers(1, 40, size=1 + 4 * seed)
    qkv = torch.randn(lengths.sum(), 3 * 2 * 4, generator=torch.Generator().manual_seed(seed))
    context, _ = FusedAttention(lengths, heads=2).forward(qkv, torch.nn.Dropout(0))
    for own, result in zip(*(one.split([*lengths]) for one in (qkv, context)), strict=True):
        alone = torch.nn.functional.scaled_dot_product_attention(
            *own.view(-1, 3, 2, 4).permute(1, 2, 0, 3)
        )
        torch.testing.assert_close(result, alone.transpose(0, 1).flatten(1))


@pytest.fixture(params=["signed", "unsigned"])
def either_kernel(request, monkeypatch):
    unsigned = request.param == "unsigned"
    if unsigned and not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("This kernel is for x86 processors.")
    monkeypatch.setattr(int8, "lacks_vnni", lambda: unsigned)


@pytest.mark.usefixtures("either_kernel")
def test_int8_gradients_stay_near_the_exact_ones(encoder, topic_file, examples):
    bundle = build(encoder, topic_file, "fp32", pooling="aspect")
    model, inputs = bundle.classifier, bundle.featurizer().encode(examples[::10])
    Adapters(model, 3)
    _, exact = logits_and_gradients(shaken(model), inputs)
    place(model, CPU, "int8")
    _, rounded = logits_and_gradients(model, inputs)
    flat = (torch.cat([one.flatten() for one in both]) for both in (rounded, exact))
    assert 1e-4 < relative_error(*flat) < 0.05


@pytest.mark.usefixtures("either_kernel")
@pytest.mark.parametrize("sign", [1, -1])
def test_int8_adds_its_largest_products_without_overflow(sign):
    rows, weight = torch.ones(16, 256), torch.full((8, 256), float(sign))
    torch.testing.assert_close(Int8Matrix(weight, None)(rows), torch.full((16, 8), 256.0 * sign))


@pytest.mark.usefixtures("either_kernel")
def test_int8_keeps_a_large_column_exact_and_takes_any_row():
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(20, 64), torch.randn(8, 64), torch.randn(8)
    rows[0], rows[1], rows[2] = 0, rows[1].abs(), -1e-20
    rows[3:, 7], weight[:, 7] = 300, 0.01
    exact, before = rows @ weight.T + bias, rows.clone()
    assert relative_error(Int8Matrix(weight, bias)(rows), exact) > 0.1
    assert relative_error(Int8Matrix(weight, bias, torch.tensor([7]))(rows), exact) < 0.015
    assert torch.equal(rows, before)


def test_a_large_column_of_the_hidden_states_is_found(encoder, topic_file):
    bert = build(encoder, topic_file, "fp32").classifier.encoder.train()
    plain = next(one for one in range(32) if one not in outlier_columns(bert))
    bert.encoder.layer[0].output.LayerNorm.bias.data[plain] = 30
    assert plain in outlier_columns(bert)
    assert bert.training
