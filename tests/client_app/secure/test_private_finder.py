"""With an epsilon, a text may affect what a node sends only through its own clipped gradient."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict

from absa_fl.config.resolve import resolve_settings
from absa_fl.federation.components import Components
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.encoder import load_encoder
from absa_fl.model.hardware import place
from absa_fl.model.subspace import PrivateStart, Subspace
from absa_fl.tasks.extraction import EXTRACTION
from absa_fl.tasks.inputs import HeadNumber
from absa_fl.training.clipping import PersonalData, clipped_sum
from absa_fl.training.directions import find_directions
from client_app.node import OwnedNode
from client_app.own_ledger import persons_in
from client_app.shard import encoded_split
from tests.support.trades import trade_rows, write_trade

pytestmark = pytest.mark.usefixtures("own_state")

# It is the site's only opinion without an aspect, and has a category that no other text has.
ODD = ["They lost it all again.", "NULL", "", "lost it all", "negative", "Secret project"]
LISTED = [ODD[0], "NULL", "", "again", "negative", "Baggage handling"]


@pytest.fixture
def bundle(encoder):
    settings = resolve_settings({"preset": "quick"}).model
    return ModelBundle.start(load_encoder(str(encoder)), None, settings, 0, EXTRACTION)


def encoded(folder, rows, featurizer):
    """Return what a private node says of these training rows, and their arrays."""
    site = write_trade(folder, "airline", rows)
    for split in ("dev", "test"):
        (site / f"{split}.csv").write_text(f"text,aspect,polarity\nA {split} seat,seat,neutral\n")
    node = OwnedNode(
        Context(0, 0, {"data": str(site), "epsilon": 3}, RecordDict(), {}), Components()
    )
    node.take_task(find_aspects=True)
    shard = node.encode(featurizer)
    train, (_, persons) = encoded_split(node.state, "train"), persons_in(shard.examples("train"))
    return node.describe(shard), PersonalData(train.inputs, train.labels, persons)


def test_one_more_text_adds_its_own_gradient_and_changes_nothing_else(bundle, tmp_path):
    usual = [row for row in trade_rows("airline", 30) if row[1] != "NULL"]
    featurizer, model = bundle.featurizer(), bundle.classifier
    told, without = encoded(tmp_path / "without", usual, featurizer)
    told_with, with_it = encoded(tmp_path / "with", [*usual, ODD, LISTED], featurizer)
    assert told_with == told
    assert (told.marks, told.categories, with_it.count) == (None, (), without.count + 1)
    assert {*with_it.inputs.heads} == {*HeadNumber}

    place(model, torch.device("cpu"), "fp64")
    subspace = Subspace(model, PrivateStart({}, {}, find_directions(model, with_it.inputs)))
    assert "span_heads.category_name" in subspace.layers
    before, after = (clipped_sum(subspace, d, np.arange(d.count)) for d in (without, with_it))
    own = [clipped_sum(subspace, with_it, np.array([person])) for person in range(with_it.count)]
    assert max(map(np.linalg.norm, own)) == pytest.approx(1)
    assert min(np.abs(after - before - gradient).max() for gradient in own) < 1e-12


@pytest.mark.parametrize(
    "text", ["zq" * 40 + " seat", "<b></b> seat", "seat \u200b", "? " * 90 + "seat"]
)
def test_no_text_fails_at_a_length_that_the_server_chooses(text, bundle, tmp_path):
    """The error would tell the server that such a text exists."""
    rows = [
        [text, "seat", "", "", "negative", "Baggage handling"],
        [text.replace("seat", "."), "NULL", "", "", "negative", "Baggage handling"],
    ]
    short = replace(bundle.featurizer(), max_length=8)
    _, data = encoded(tmp_path, [*trade_rows("airline", 10), *rows], short)
    assert data.inputs.lengths.max() == 8
