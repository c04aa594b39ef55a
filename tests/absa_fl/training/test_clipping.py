"""The clipped gradients, against Opacus, against autograd, and against their promise."""

import numpy as np
import pytest
import torch

from absa_fl.config.resolve import resolve_settings
from absa_fl.data.datasets import find_datasets, node_part
from absa_fl.data.pinned import SAMPLE
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.tasks.base import POLARITY
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.training import clipping
from absa_fl.training.clipping import PersonalData, clip_length, clipped_sum, summed_gradient
from absa_fl.training.directions import find_directions
from benchmarks.stock_opacus import StockOpacus
from tests.support.tiny import save_encoder
from topic_model.topics import Topics


@pytest.fixture
def build(encoder, topic_file, tmp_path):
    """Returns a subspace that has been trained a little, and the data of seven persons."""

    def build(task=POLARITY, kind="bert", precision="fp64"):
        folder = encoder if kind == "bert" else save_encoder(tmp_path, kind)
        settings = resolve_settings({"preset": "quick"}).model
        bundle = ModelBundle.start(
            load_encoder(str(folder)), Topics.load(topic_file), settings, 0, task
        )
        datasets = find_datasets([], SAMPLE, whole_texts=True).datasets
        texts = node_part(datasets, 0, 1)["laptops"]["train"][:18]
        inputs, labels, _ = task.encode_labelled(bundle.featurizer(), texts)
        place(model := bundle.classifier, torch.device("cpu"), "fp32")
        start = PrivateStart({}, {}, find_directions(model, inputs))
        place(model, torch.device("cpu"), precision)
        subspace, random = Subspace(model, start), np.random.default_rng(0)
        subspace.write(random.normal(size=subspace.size))
        return subspace, PersonalData(inputs, labels, random.permutation(len(inputs)) % 7)

    return build


def test_each_examples_gradient_is_that_of_opacus(build):
    subspace, data = build()
    rows = np.arange(len(data.inputs))
    theirs = StockOpacus(subspace).example_gradients(data, rows)
    assert 0.1 < theirs.norm(dim=1).median() < 10
    ours = torch.stack([summed_gradient(subspace, data, row) for row in rows[:, None]])
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)


def by_autograd(subspace, data, person):
    rows, model = np.flatnonzero(data.persons == person), subspace.model
    weights = [layer.weight.requires_grad_() for layer in subspace.layers.values()]
    labels = torch.tensor(data.labels[data.inputs.units_of(rows)]).long()
    loss = torch.nn.functional.cross_entropy(
        model.eval()(data.inputs.take(rows)), labels, reduction="sum"
    )
    whole = torch.autograd.grad(loss, weights, materialize_grads=True)
    cores = [
        subspace.outputs[n].T @ g @ subspace.inputs[n].T
        for n, g in zip(subspace.layers, whole, strict=True)
    ]
    gradient = torch.cat([core.flatten() for core in cores]).numpy()
    return gradient / max(np.linalg.norm(gradient), clip_length(model.task))


@pytest.mark.parametrize(
    ("task", "kind"), [(POLARITY, "roberta"), (EXTRACTION, "bert"), (EXTRACTION, "distilbert")]
)
def test_a_person_adds_their_clipped_gradient_and_changes_no_other(task, kind, build, monkeypatch):
    monkeypatch.setattr(clipping, "_TOKENS_AT_ONCE", 40)  # So a person spans several batches.
    subspace, data = build(task, kind)
    everyone = clipped_sum(subspace, data, np.arange(7))
    for person in (0, 3, 6):
        added = everyone - clipped_sum(subspace, data, np.delete(np.arange(7), person))
        assert 0.5 < np.linalg.norm(added) <= 1 + 1e-12
        np.testing.assert_allclose(added, by_autograd(subspace, data, person), rtol=0, atol=1e-9)
    assert not clipped_sum(subspace, data, np.arange(0)).any()


def test_a_finder_trains_all_its_heads_and_reads_each_text_once(build):
    subspace, data = build(EXTRACTION, precision="fp32")
    assert "span_heads.aspect_tags" in subspace.layers
    assert not any(name.startswith("encoder.") for name in subspace.layers)
    passes, everyone = [], np.arange(7)
    subspace.model.encoder.embeddings.register_forward_hook(lambda *_: passes.append(1))
    first = clipped_sum(subspace, data, everyone)
    np.testing.assert_array_equal(clipped_sum(subspace, data, everyone), first)
    assert len(passes) == 7


@pytest.mark.parametrize("scale", [30, 1000])
def test_no_weights_let_one_text_change_the_part_of_another(scale, build):
    """A server's adapters can be so large that the least rounding decides a gradient."""
    subspace, data = build(precision="fp32")
    torch.manual_seed(0)
    for name, weight in subspace.model.encoder.named_parameters():
        if weight.ndim == 2 and ".layer." in name:
            weight.data += scale * weight.std() * torch.randn_like(weight)
    data = PersonalData(data.inputs, data.labels, np.arange(len(data.inputs)))
    alone = [clipped_sum(subspace, data, person) for person in np.arange(data.count)[:, None]]
    assert max(map(np.linalg.norm, alone)) == pytest.approx(1, abs=1e-12)
    for first in (0, 1, 5):
        together = clipped_sum(subspace, data, np.arange(first, data.count))
        np.testing.assert_allclose(together, np.sum(alone[first:], axis=0), rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", ["bert", "deberta-v2"])
def test_the_bound_holds_in_fp32_even_for_a_text_that_fails(kind, build):
    subspace, data = build(kind=kind, precision="fp32")
    data = PersonalData(data.inputs, data.labels, np.arange(len(data.inputs)))
    everyone = np.arange(data.count)
    others = clipped_sum(subspace, data, everyone[1:])
    assert np.linalg.norm(clipped_sum(subspace, data, everyone) - others) < 1 + 1e-4

    # A server could choose weights that overflow on one token, to find out whether a node has it.
    table = subspace.model.encoder.get_input_embeddings().weight
    data.inputs.tokens[1] = unused = np.setdiff1d(np.arange(len(table)), data.inputs.tokens)[-1]
    table.data[unused] = torch.inf
    np.testing.assert_allclose(clipped_sum(subspace, data, everyone), others, rtol=0, atol=1e-4)
    data.inputs.tokens[1] = len(table)  # This one raises an exception.
    np.testing.assert_allclose(clipped_sum(subspace, data, everyone), others, rtol=0, atol=1e-4)
