import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Mention
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.export import padded_inputs, write_onnx
from absa_fl.model.memory import TopicMemory
from tests.support.runs import code_blocks, json_of, simulate
from tests.support.tiny import sample_examples, save_encoder
from topic_model.topics import Topics


def assert_parity(bundle, file):
    odd = [Mention("the " * 200 + "soup", "soup", 800), Mention("It is so.", "price", None)]
    session = onnxruntime.InferenceSession(file)
    for mentions in ([*sample_examples()[::15], *odd], odd[1:]):
        inputs = bundle.featurizer().encode(mentions)
        outputs = session.run(
            None, {name: t.numpy() for name, t in padded_inputs(bundle.classifier, inputs).items()}
        )
        logits, attention = bundle.classifier.infer(inputs)
        expected = np.exp(logits / bundle.temperature)
        np.testing.assert_allclose(outputs[0], expected / expected.sum(1, keepdims=True), atol=1e-5)
        assert len(outputs) == (1 if attention is None else 2)
        if attention is not None:
            np.testing.assert_allclose(outputs[1], attention, atol=1e-5)


@pytest.mark.processes
@pytest.mark.parametrize("segment", [True, False])
def test_the_export_equals_the_model_and_the_manuals_recipe_runs(segment, exact, tmp_path):
    reference = simulate(exact, aspect_segment=segment, epochs=1, out=tmp_path / "run")
    model = absa_fl.load(reference)
    json_of("export", reference, "--out", tmp_path / "model.onnx")
    assert_parity(ModelBundle.load(reference), tmp_path / "model.onnx")
    assert sys.prefix.encode() not in (tmp_path / "model.onnx").read_bytes()

    (recipe,) = code_blocks("docs/prediction.md", "python")
    printed = subprocess.check_output([sys.executable, "-c", recipe], cwd=tmp_path)
    (expected,) = model.predict("The soup was hot, but the waiter wasn't kind.", "waiter")
    assert json.loads(printed) == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.mark.parametrize(("kind", "memory"), [("roberta", True), ("distilbert", False)])
def test_other_encoders_with_sentence_pooling(kind, memory, topic_file, tmp_path):
    encoder = load_encoder(str(save_encoder(tmp_path, kind)))
    topics = Topics.load(topic_file) if memory else None
    bundle = ModelBundle.start(encoder, topics, resolve_settings({"preset": "paper"}).model, seed=0)
    write_onnx(bundle, tmp_path / "model.onnx")
    assert_parity(bundle, tmp_path / "model.onnx")


def test_an_export_that_differs_is_not_kept(encoder, topic_file, tmp_path):
    class Drifting(TopicMemory):
        calls = 0

        def forward(self, h, words, mask):
            Drifting.calls += 1
            return h * Drifting.calls

    parts = load_encoder(str(encoder)), Topics.load(topic_file), resolve_settings({}).model
    with pytest.raises(AbsaError, match="differs from the model"):
        write_onnx(
            ModelBundle.start(*parts, seed=0, memory_class=Drifting), tmp_path / "model.onnx"
        )
    assert not list(tmp_path.iterdir())
