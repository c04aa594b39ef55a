"""The GPU's path. test_classifier.py and split mode's test_parity.py run more of it on a CPU."""

from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from absa_fl.config.resolve import resolve_settings
from absa_fl.config.settings import OptimizerSettings
from absa_fl.data.document import NEGATIVE, POSITIVE, Document, Opinion
from absa_fl.model.adapters import Adapters
from absa_fl.model.backends.bucketed import BucketedBackend
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place, place_to_predict
from absa_fl.tasks.base import POLARITY, cross_entropy
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.found import Whole
from absa_fl.tasks.inputs import HeadNumber
from absa_fl.training.cuda_trainer import CudaTrainer, create_trainer
from absa_fl.training.trainer import TrainBatch, Trainer
from tests.support.models import build, shaken
from tests.support.tiny import sample_examples
from topic_model.topics import Topics

on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CUDA = torch.device("cuda")
SETTINGS = OptimizerSettings(learning_rate=1e-3)


def batches_for(bundle, noise_rate=0.0, sizes=(16, 16, 5) * 10):
    examples = sample_examples()
    inputs, labels = bundle.featurizer().encode(examples), np.array([e.label for e in examples])
    source = np.random.default_rng(0)
    chosen = [source.choice(len(examples), size) for size in sizes]
    return [TrainBatch.labelled(inputs.take(b), labels[b], POLARITY, noise_rate) for b in chosen]


def queued(encoder, topic_file, precision="fp32", **given):
    bundle = build(encoder, topic_file, "fp32", **given)
    place(bundle.classifier, CUDA, precision)
    return bundle, CudaTrainer(bundle.classifier, SETTINGS, 0, 30, 16)


class Replayed:
    """CUDA graphs without a GPU: a shape's first step is traced, and later ones run no Python of
    ours. Tracing also refuses any step that reads a value from the device."""

    def __init__(self):
        self.traces = {}

    def run(self, shape, step, *given):
        if shape in self.traces:
            with torch.no_grad():
                return self.traces[shape](*given)
        outputs = []
        self.traces[shape] = make_fx(lambda *x: outputs.append(step(*x)) or outputs[0])(*given)
        return outputs[0]


@pytest.mark.parametrize(("rank", "sizes"), [(0, [16, 5]), (4, [16])])
def test_a_step_depends_on_nothing_but_its_shape_and_its_tensors(rank, sizes, encoder, topic_file):
    results, replayed = [], Replayed()
    for graphs in (None, replayed):
        bundle = build(encoder, topic_file, "fp32")
        if rank:
            Adapters(bundle.classifier, rank, frozen_layers=1)
        else:
            del bundle.classifier.encoder.encoder.layer[1]  # Tracing is slow, and layers are alike.
        trainer = CudaTrainer(bundle.classifier, SETTINGS, 0, 30, 16)
        batches = batches_for(bundle, 0.2, [16, *sizes * 3])
        trainer.train(batches[:1])  # AdamW makes its state.
        trainer._graphs = graphs
        results.append(np.concatenate(trainer.train(batches[1:])))
    np.testing.assert_allclose(*results, rtol=0, atol=1e-5)
    assert len(sizes) <= len(replayed.traces) < 3 * len(sizes)


@pytest.fixture
def finder(encoder, topic_file):
    """A model that finds aspects, and texts that give each of its heads some units."""
    settings = resolve_settings({"find_aspects": True, "dropout": 0.0}).model
    topics, pretrained = Topics.load(topic_file), load_encoder(str(encoder), 0.0)
    bundle = ModelBundle.start(pretrained, topics, settings, 0, EXTRACTION)
    marks = {"has_words": True, "all_opinions": True, "categories": ("food", "price")}
    texts = [
        Document("Hot soup", (Opinion(POSITIVE, (4, 8), (0, 3), "food"),), **marks),
        Document("It is too dear", (Opinion(NEGATIVE, None, (10, 14), "price"),), **marks),
    ]
    inputs, labels, _ = EXTRACTION.encode_labelled(bundle.featurizer(), texts)
    assert set(inputs.heads) == set(HeadNumber)
    return bundle.classifier, TrainBatch.labelled(inputs, labels, EXTRACTION)


def test_a_model_that_finds_aspects_makes_its_tensors_on_its_own_device(finder, monkeypatch):
    """torch's `meta` device computes nothing, but refuses a tensor from the CPU as CUDA does."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It has none.
    model, batch = finder
    model.to("meta").backend = BucketedBackend()
    assert all(output.is_meta for output in model.infer_batch(batch.inputs))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=on_cuda)])
def test_a_gpus_backend_learns_and_finds_the_same_opinions(device, finder):
    (model, batch), logits, opinions = finder, [], []
    place(bucketed := deepcopy(model), torch.device(device), "fp32")
    if device == "cpu":
        bucketed.backend = BucketedBackend()
    for one in (model, bucketed):
        trainer = create_trainer(one, OptimizerSettings(learning_rate=1e-2), 0, 30, 2, True)
        logits.append(trainer.train([batch] * 30)[:5])  # Rounding errors grow from step to step.
        opinions.append(one.assess(batch.inputs)[1].whole)
    np.testing.assert_allclose(*logits, rtol=0, atol=5e-3)
    np.testing.assert_array_equal(*opinions)
    assert {*map(tuple, opinions[0][:, [Whole.EXAMPLE, Whole.CATEGORY]])} == {(0, 0), (1, 1)}


@on_cuda
@pytest.mark.parametrize(
    ("precision", "noise_rate", "within"), [("fp32", 0.3, 2e-3), ("bf16", 0, 0.2)]
)
def test_recorded_steps_equal_the_cpus(precision, noise_rate, within, encoder, topic_file):
    bundle, trainer = queued(encoder, topic_file, precision)
    batches = batches_for(bundle, noise_rate)
    plain = Trainer(build(encoder, topic_file).classifier, SETTINGS, 0, 30)
    for batch, logits in zip(batches, trainer.train(batches), strict=True):
        expected = plain.forward(batch.inputs)
        np.testing.assert_allclose(logits, expected, rtol=0, atol=within)
        plain.backward(cross_entropy(expected, batch.targets().argmax(1), noise_rate).gradient)
    assert len(trainer._graphs._recorded) > 1


@on_cuda
def test_dropout_follows_the_step_whether_recorded_or_not(encoder, topic_file):
    (bundle, whole), (_, resumed) = (queued(encoder, topic_file, dropout=0.3) for _ in range(2))
    batches = batches_for(bundle)
    whole.train(batches[:20])
    resumed.load_weights(whole.weights())
    resumed.restore(20, {name: value.cpu() for name, value in whole.optimizer_state().items()})
    ours, theirs = (np.concatenate(one.train(batches[20:])) for one in (whole, resumed))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)


@on_cuda
def test_a_queued_step_never_waits_for_the_device(encoder, topic_file):
    bundle, trainer = queued(encoder, topic_file, "bf16")
    batches = batches_for(bundle)
    trainer.train(batches[:3] * 2)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert trainer._queue(batches[0]).is_cuda
    finally:
        torch.cuda.set_sync_debug_mode("default")


@on_cuda
@pytest.mark.parametrize(("precision", "within"), [("fp32", 1e-3), ("auto", 0.2)])
def test_prediction_equals_the_cpus(precision, within, encoder, topic_file):
    bundle = build(encoder, topic_file)
    model, inputs = shaken(bundle.classifier), bundle.featurizer().encode(sample_examples())
    expected, _ = model.infer(inputs)
    place_to_predict(model, CUDA, precision)
    np.testing.assert_allclose(model.infer(inputs)[0], expected, rtol=0, atol=within)
