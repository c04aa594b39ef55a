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
from absa_fl.data.document import POLARITIES
from absa_fl.federation.components import Components
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.heads import HeadModule
from absa_fl.simulation.engines import run_embedded
from absa_fl.tasks.extraction import EXTRACTION, ExtractionTask
from absa_fl.tasks.heads import Head, Unit
from absa_fl.tasks.inputs import HeadNumber
from client_app.app import create_client_app
from server_app.app import create_server_app
from tests.support.runs import assert_same_run, metrics
from tests.support.spans import FILLERS, LEXICON, marked

STARS = "1", "2", "3", "4", "5"


def star_units(text, words):
    polarities = [polarity for _, polarity in text.aspects if polarity is not None]  # 0 to 2
    if polarities:
        yield Unit(words.whole_text, label=round(2 * sum(polarities) / len(polarities)))


class TwoLayers(HeadModule):
    def __init__(self, head, hidden_size):
        super().__init__(head, hidden_size)
        layers = nn.Linear(hidden_size, 16), nn.GELU(), nn.Linear(16, len(head.classes))
        self.layers["stars"] = nn.Sequential(*layers)

    def logits(self, units):
        return self.layers["stars"](units.mean())


RATING = Head("stars", STARS, star_units, TwoLayers, weight=4)
TASK = ExtractionTask(RATING)

# The aspects of a sentence with one star, with two, and so on.
RATED = [["waiter"], ["waiter", "wine list"], ["wine list"], ["wine list", "soup"], ["soup"]]
UNSEEN = [
    marked(
        " ".join(["then", *(f"{aspect} {LEXICON[aspect][0]}" for aspect in aspects), "it rained"]),
        *[(aspect, POLARITIES.index(LEXICON[aspect][1])) for aspect in aspects],
    )
    for aspects in RATED
]


@pytest.fixture(scope="module")
def settings(lexicon, tmp_path_factory):
    file, source = tmp_path_factory.mktemp("stars") / "site.csv", random.Random(0)
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "aspect", "opinion", "polarity"])
        for aspects in RATED * 16:
            parts = [*aspects, *(LEXICON[one][0] for one in aspects), *source.sample(FILLERS, 3)]
            text = " ".join(source.sample(parts, len(parts)))
            writer.writerows([text, aspect, *LEXICON[aspect]] for aspect in aspects)
    # Dev data would choose the epoch by the built-in heads alone, so the last one is kept.
    steps = {"epochs": 8, "batch_size": 8, "dev_share": 0}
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
    "mode", [{}, {"mode": "secure", "train_word_tables": None, "rank": 4, "epochs": 12}]
)
def test_it_learns_in_both_modes_and_is_saved(mode, settings, tmp_path):
    run = train(settings, **mode, out=tmp_path)
    heads, logits, labels = infer(run, TASK)
    added = heads == TASK.heads.index(RATING)
    assert logits[added].argmax(axis=1).tolist() == labels[added].tolist() == [0, 1, 2, 3, 4]
    assert not np.exp(logits[~added, 3:]).any()  # The built-in heads keep their classes.
    assert metrics(run)["datasets"]["site"]["test"]["accuracy"] == 1

    with pytest.raises(AbsaError, match="other heads"):
        absa_fl.load(run)


def test_it_joins_a_trained_model_and_its_windows_equal_step_by_step(
    settings, lexicon_run, tmp_path
):
    heads, logits, _ = infer(lexicon_run, TASK)
    built_in, before = heads < len(HeadNumber), infer(lexicon_run, EXTRACTION)[1]
    np.testing.assert_array_equal(logits[built_in, :3], before)

    inherited = {"encoder", "preset", "memory"}
    short = {key: settings[key] for key in settings.keys() - inherited}
    short |= {"start_from": lexicon_run, "precision": "fp64", "epochs": 1, "batch_size": 12}
    runs = [train(short, window=window, out=tmp_path / str(window)) for window in (1, 4)]
    assert_same_run(*runs)
    assert metrics(runs[0])["datasets"]["site"]["earlier"]  # The nodes have compared the two.


class TwoColumns(TwoLayers):
    def logits(self, units):
        return super().logits(units)[:, :2]


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([replace(RATING, classes=STARS[:4])], "labels from 0 to 3"),
        ([replace(RATING, module=TwoColumns)], r"shape \[5, 5\]"),
        ([RATING, RATING], "another name"),
    ],
)
def test_a_faulty_head_is_named(heads, message, lexicon_run):
    with pytest.raises(AbsaError, match=f"head stars .*{message}"):
        infer(lexicon_run, ExtractionTask(*heads))
