"""A head with five classes, defined in this file alone, beside the built-in ones."""

import csv
import random
from dataclasses import replace

import numpy as np
import pytest
from torch import nn

import absa_fl
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Document, Opinion
from absa_fl.federation.components import Components
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.heads import HeadModule
from absa_fl.simulation.engines import run_embedded
from absa_fl.tasks.extraction import EXTRACTION, ExtractionTask
from absa_fl.tasks.heads import Head, Unit
from client_app.app import create_client_app
from server_app.app import create_server_app
from tests.support.runs import assert_same_run, metrics
from tests.support.spans import FILLERS, LEXICON

CATEGORIES = {
    "soup": "starters",
    "waiter": "service",
    "wine list": "drinks",
    "café": "ambience",
    "房间": "rooms",
}
CLASSES = tuple(CATEGORIES.values())


def category_units(text, words):
    for opinion in text.opinions:
        if opinion.category and opinion.aspect and (tokens := words.around(opinion.aspect)):
            yield Unit(tokens, CLASSES.index(opinion.category))


class CategoryModule(HeadModule):
    def __init__(self, head, hidden_size):
        super().__init__(head, hidden_size)
        layers = nn.Linear(hidden_size, 16), nn.GELU(), nn.Linear(16, len(head.classes))
        self.layers["category"] = nn.Sequential(*layers)

    def logits(self, units):
        return self.layers["category"](units.mean())


CATEGORY = Head("category", CLASSES, category_units, CategoryModule)
TASK = ExtractionTask(CATEGORY)

UNSEEN = [
    Document(f"then {aspect} rained", (Opinion(None, (5, 5 + len(aspect)), category=category),))
    for aspect, category in CATEGORIES.items()
]


@pytest.fixture(scope="module")
def settings(lexicon, tmp_path_factory):
    file, source = tmp_path_factory.mktemp("categories") / "site.csv", random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "opinion", "polarity", "category"])
        for aspect in [*CATEGORIES] * 16:
            parts = [aspect, LEXICON[aspect][0], *source.sample(FILLERS, 3)]
            text = " ".join(source.sample(parts, len(parts)))
            writer.writerow([text, aspect, *LEXICON[aspect], CATEGORIES[aspect]])
    # Dev data would choose the epoch by the built-in heads alone, so the last one is kept.
    steps = {"epochs": 4, "batch_size": 8, "dev_share": 0}
    return lexicon | steps | {"data": [file], "nodes": 3, "mode": "split"}


def train(settings, task=TASK, **changes):
    components, resolved = Components(extraction=task), resolve_settings(settings | changes)
    run_embedded(resolved, create_client_app(components), create_server_app(components))
    return resolved.output.out


def infer(run, task):
    """Return the head, the logits and the label of each unit of the unseen texts."""
    bundle = ModelBundle.load(run, task=task)
    inputs, labels, _ = task.encode_labelled(bundle.featurizer(), UNSEEN)
    return inputs.heads, bundle.classifier.infer(inputs).logits, labels


@pytest.mark.parametrize(
    "mode", [{}, {"mode": "secure", "train_word_tables": None, "rank": 4, "round_steps": 8}]
)
def test_it_learns_in_both_modes_and_is_saved(mode, settings, tmp_path):
    run = train(settings, **mode, out=tmp_path)
    heads, logits, labels = infer(run, TASK)
    added = heads == TASK.heads.index(CATEGORY)
    assert logits[added].argmax(axis=1).tolist() == labels[added].tolist() == [0, 1, 2, 3, 4]
    assert not np.exp(logits[~added, 3:]).any()  # The built-in heads keep their three classes.
    assert metrics(run)["datasets"]["site"]["test"]["accuracy"] == 1

    with pytest.raises(AbsaError, match="other heads"):
        absa_fl.load(run)


def test_it_joins_a_trained_model_and_its_windows_equal_step_by_step(
    settings, lexicon_run, tmp_path
):
    heads, logits, _ = infer(lexicon_run, TASK)
    np.testing.assert_array_equal(logits[heads < 4, :3], infer(lexicon_run, EXTRACTION)[1])

    inherited = {"encoder", "preset", "memory"}
    short = {key: settings[key] for key in settings.keys() - inherited}
    short |= {"start_from": lexicon_run, "precision": "fp64", "epochs": 1, "batch_size": 12}
    runs = [train(short, window=window, out=tmp_path / str(window)) for window in (1, 4)]
    assert_same_run(*runs)
    assert metrics(runs[0])["datasets"]["site"]["earlier"]  # The nodes have compared the two.


class TwoColumns(CategoryModule):
    def logits(self, units):
        return super().logits(units)[:, :2]


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([replace(CATEGORY, classes=CLASSES[:4])], "labels from 0 to 3"),
        ([replace(CATEGORY, module=TwoColumns)], r"shape \[5, 5\]"),
        ([CATEGORY, CATEGORY], "another name"),
    ],
)
def test_a_faulty_head_is_named(heads, message, lexicon_run):
    with pytest.raises(AbsaError, match=f"head category .*{message}"):
        infer(lexicon_run, ExtractionTask(*heads))
