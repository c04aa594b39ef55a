import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.special import softmax

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Mention
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.export import padded_inputs, write_onnx
from tests.support.models import build, shaken
from tests.support.runs import code_blocks, json_of, simulate

(RECIPE,) = code_blocks("docs/prediction.md", "python")
TEXT = "The soup was hot, but the waiter wasn't kind."


def assert_parity(bundle, file, mentions):
    odd = [Mention("the " * 200 + "soup", "soup", 800), Mention("It is so.", "price", None)]
    model, session = bundle.classifier, onnxruntime.InferenceSession(file)
    for batch in ([*mentions, *odd], odd[1:]):
        inputs = bundle.featurizer().encode(batch)
        feed = {name: tensor.numpy() for name, tensor in padded_inputs(model, inputs).items()}
        outputs, (logits, attention) = session.run(None, feed), model.infer(inputs)
        np.testing.assert_allclose(outputs[0], softmax(logits / bundle.temperature, 1), atol=1e-5)
        assert len(outputs) == (1 if attention is None else 2)
        if attention is not None:
            np.testing.assert_allclose(outputs[1], attention, atol=1e-5)


@pytest.mark.slow
def test_the_manuals_program_runs_on_its_own(exact, encoder_of, examples, tmp_path):
    changes = {"memory": "off", "topics": None, "aspect_segment": False, "max_steps": 5}
    run = simulate(exact | changes, encoder=str(encoder_of("distilbert")), out=tmp_path / "run")
    json_of("export", run, "--out", tmp_path / "model.onnx")
    assert_parity(ModelBundle.load(run), tmp_path / "model.onnx", examples[::15])

    printed = subprocess.check_output([sys.executable, "-c", RECIPE], cwd=tmp_path)
    (expected,) = absa_fl.load(run).predict(TEXT, "waiter")
    assert json.loads(printed) == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.fixture(scope="module")
def exported(encoder_of, topic_file, tmp_path_factory):
    """A model with the paper's pooling, its file, and torch's trace of it, which takes seconds."""
    bundle, traces = build(encoder_of("roberta"), topic_file, "fp32", preset="paper"), []
    del shaken(bundle.classifier).encoder.encoder.layer[1]
    file, export = tmp_path_factory.mktemp("exported") / "model.onnx", torch.onnx.export

    def recorded(*arguments, **options):
        traces.append(export(*arguments, **options))
        return traces[0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.onnx, "export", recorded)
        write_onnx(bundle, file)
    return bundle, file, traces[0]


def test_the_export_equals_the_model_and_holds_no_path(exported, examples, monkeypatch):
    bundle, file, _ = exported
    assert_parity(bundle, file, examples[::15])
    assert sys.prefix.encode() not in file.read_bytes()

    monkeypatch.chdir(file.parent)
    exec(RECIPE, names := {})
    inputs = bundle.featurizer().encode([Mention(TEXT, "waiter", TEXT.index("waiter"))])
    expected = softmax(bundle.classifier.infer(inputs).logits[0])
    assert [*names["predict"](TEXT, "waiter").values()] == pytest.approx(expected, abs=1e-5)


def test_an_export_that_differs_is_not_kept(
    exported, encoder_of, topic_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch.onnx, "export", lambda *arguments, **options: exported[2])
    other = build(encoder_of("roberta"), topic_file, "fp32", preset="paper")
    with pytest.raises(AbsaError, match="differs from the model"):
        write_onnx(other, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
