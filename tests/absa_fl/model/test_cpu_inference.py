import numpy as np
import pytest
import torch

from absa_fl.core.errors import AbsaError
from absa_fl.model import hardware
from absa_fl.model.backends import onednn
from absa_fl.model.hardware import place_to_predict
from tests.support.models import CPU, build, shaken


def before_and_after(bundle, examples, precision):
    model, inputs = shaken(bundle.classifier), bundle.featurizer().encode(examples)
    exact, _ = model.infer(inputs)
    place_to_predict(model, CPU, precision)
    return exact, model.infer(inputs)[0], inputs


@pytest.mark.parametrize("preferred", sorted({False, torch.backends.mkldnn.is_available()}))
@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_fp32_equals_the_trained_model(
    kind, preferred, topic_file, monkeypatch, encoder_of, examples
):
    monkeypatch.setattr(onednn, "prefers_onednn", lambda: preferred)
    bundle = build(encoder_of(kind), topic_file)
    exact, frozen, _ = before_and_after(bundle, examples, "fp32")
    assert len(bundle.classifier.backend.layers) == 1
    np.testing.assert_allclose(frozen, exact, rtol=0, atol=1e-4)


def test_another_activation_is_kept(encoder, topic_file, examples):
    bundle = build(encoder, topic_file)
    bundle.classifier.encoder.config.hidden_act = "relu"
    for layer in bundle.classifier.encoder.encoder.layer:
        layer.intermediate.intermediate_act_fn = torch.nn.ReLU()
    np.testing.assert_allclose(*before_and_after(bundle, examples, "fp32")[:2], rtol=0, atol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_rounded_products_stay_near(precision, encoder, topic_file, examples):
    exact, rounded, _ = before_and_after(build(encoder, topic_file), examples, precision)
    assert 1e-4 < np.abs(rounded - exact).max() < 0.1 * exact.std()


def test_int8_does_not_depend_on_the_rest_of_the_batch(encoder, topic_file, examples):
    bundle = build(encoder, topic_file)
    exact, together, inputs = before_and_after(bundle, examples, "int8")
    alone = np.concatenate([bundle.classifier.infer(inputs.take([row]))[0] for row in range(30)])
    assert np.median(np.abs(alone - together[:30])) < np.median(np.abs(exact - together)) / 20


@pytest.mark.parametrize(
    ("times", "chosen"),
    [((1, 0.5, 0.3), "int8"), ((1, 0.5, 0.4), "bf16"), ((1, 6, 0.5), "int8"), ((1, 6, 9), "fp32")],
)
def test_auto_takes_fewer_bits_only_for_a_clear_gain(
    times, chosen, encoder, topic_file, monkeypatch
):
    monkeypatch.setattr(hardware, "_seconds", lambda *trials: times)
    assert place_to_predict(build(encoder, topic_file).classifier, CPU, "auto") == chosen


def test_other_encoders_have_no_int8(topic_file, encoder_of, examples):
    bundle = build(encoder_of("distilbert"), topic_file)
    with pytest.raises(AbsaError, match="int8 is for BERT"):
        place_to_predict(bundle.classifier, CPU, "int8")
    exact, chosen, _ = before_and_after(bundle, examples, "auto")
    np.testing.assert_allclose(chosen, exact, rtol=0, atol=0.1)
