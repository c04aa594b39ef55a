"""A task defined in this file alone: four classes, and a unit for every token."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.arrays import ranges, starts
from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import find_datasets, split_examples
from absa_fl.data.pinned import SAMPLE
from absa_fl.federation import kinds
from absa_fl.federation.components import Components
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.simulation.engines import run_embedded
from absa_fl.tasks.base import Task
from absa_fl.training import cuda_trainer
from client_app.app import create_client_app
from server_app.app import create_server_app
from server_app.schedule import Schedule
from tests.support.files import site_folder
from tests.support.literal import literal_memory
from tests.support.runs import SITES, assert_same_run, metrics, simulate
from tests.support.sites import Sites, dying, serve
from tests.support.tiny import sample_examples
from topic_model.topics import Topics


class TokenTagging(Task):
    """Says where each token stands in its sentence, which even a tiny encoder can learn."""

    classes = ("first", "second", "inner", "last")
    max_units = 128

    def encode(self, featurizer, mentions):
        inputs = featurizer.encode(mentions)
        # The first segment is [CLS], the sentence and [SEP].
        counts = np.add.reduceat(inputs.segments == 0, starts(inputs.lengths)) - 2
        first = ranges(np.ones_like(counts), counts)
        spans = np.column_stack([first, first + 1]).astype(np.int32)
        return replace(inputs, spans=spans, unit_counts=counts.astype(np.int32))

    def labels(self, examples, inputs):
        places = inputs.spans[:, 0]
        return np.where(places == inputs.per_unit(inputs.unit_counts), 3, np.minimum(places - 1, 2))


TAGGING = TokenTagging()
NODE = create_client_app(Components(task=TAGGING))
SERVER = create_server_app(Components(task=TAGGING))


def train(base, **changes):
    settings = resolve_settings(base | changes)
    run_embedded(settings, NODE, SERVER)
    return settings.output.out


@pytest.fixture(scope="module")
def short(exact):
    return exact | {"epochs": 1, "max_steps": 6}


@pytest.fixture(scope="module")
def step_by_step(short, tmp_path_factory):
    return train(short, window=1, out=tmp_path_factory.mktemp("tagging"))


@pytest.mark.parametrize("mode", [{}, {"mode": "secure", "rank": 4, "round_steps": 8}])
def test_it_trains_in_both_modes(mode, exact, tmp_path):
    site = site_folder("films")
    changes = {"data": [site], "epochs": 2, "batch_size": 8, "learning_rate": 0.01}
    result = metrics(train(exact | mode, **changes, nodes=3, out=tmp_path))
    assert result["polarities"] == list(TAGGING.classes)
    assert result["history"][-1]["loss"] < result["history"][0]["loss"]
    assert ">inner<" in (tmp_path / "report.html").read_text()

    bundle = ModelBundle.load(tmp_path, task=TAGGING)
    for dataset in find_datasets([site], SAMPLE).datasets:
        examples = split_examples(dataset)["test"]
        inputs = TAGGING.encode(bundle.featurizer(), examples)
        labels, logits = TAGGING.labels(examples, inputs), bundle.classifier.infer(inputs).logits
        assert inputs.units > 4 * len(examples)
        scores = result["datasets"][dataset.name]["test"]
        assert scores["confusion"] == confusion_matrix(labels, logits.argmax(axis=1)).tolist()
        assert scores["macro_f1"] > 0.8  # To say "inner" every time would give 0.2.


def test_its_first_step_has_the_loss_of_hugging_faces_forward_pass(short, step_by_step):
    settings = resolve_settings(short)
    pretrained, topics = load_encoder(short["encoder"]), Topics.load(Path(short["topics"]))
    bundle = ModelBundle.start(pretrained, topics, settings.model, settings.seed, TAGGING)
    model, losses = bundle.classifier.double(), []
    pool = sample_examples()
    for row in Schedule.plan(len(pool), settings.schedule, settings.seed).batches(0)[0]:
        inputs = TAGGING.encode(bundle.featurizer(), [pool[row]])
        pair = bundle.tokenizer(pool[row].text, pool[row].aspect, return_tensors="pt")
        hidden = model.encoder(**pair).last_hidden_state[0, 1 : 1 + inputs.units]
        for h, label in zip(hidden, TAGGING.labels([pool[row]], inputs), strict=True):
            logits = model.head(h + literal_memory(model.memory, h, inputs.words.tolist()))
            losses.append(-logits.log_softmax(dim=0)[label].item())
    assert metrics(step_by_step)["losses"][0] == {"step": 1, "loss": pytest.approx(np.mean(losses))}


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
def test_its_windows_equal_step_by_step(as_on_a_gpu, short, step_by_step, monkeypatch, tmp_path):
    monkeypatch.setattr(cuda_trainer, "can_queue", lambda model: as_on_a_gpu)
    assert_same_run(train(short, window=5, out=tmp_path), step_by_step)


def test_its_windows_equal_step_by_step_while_a_node_is_away(short, tmp_path):
    def without_laptops(window):
        sites = Sites(dying("laptops", kinds.TRAIN, 1), apps=dict.fromkeys(SITES, NODE))
        return serve(sites, short, SERVER, window=window, out=tmp_path / str(window))

    run = without_laptops(1)
    assert metrics(run)["nodes"]["laptops"]["missed"]["train_examples"] > 20
    assert_same_run(without_laptops(4), run)


def test_what_belongs_to_the_polarity_task_is_refused(exact, step_by_step, tmp_path):
    with pytest.raises(AbsaError, match="is for another task"):
        absa_fl.load(step_by_step)
    with pytest.raises(AbsaError, match="no label noise"):
        train(exact, label_epsilon=1, out=tmp_path / "noise")
    with pytest.raises(AbsaError, match="`unit_counts` with a value out of range"):
        simulate(exact, NODE, out=tmp_path / "polarity server")
