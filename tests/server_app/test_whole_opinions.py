"""Federated runs on data with categories, and with opinions that name no aspect."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

from absa_fl.config.manifest import Manifest
from absa_fl.config.resolve import resolve_settings
from absa_fl.core.versioned import TensorFormat
from absa_fl.federation import kinds, records
from absa_fl.model.encoder import load_encoder
from client_app.app import app
from server_app.nodes.transport import NodeFailure
from tests.support.nodes import altering, failing_at
from tests.support.pooled import train_pooled
from tests.support.runs import assert_same_run, distance, last_weights, metrics, simulate
from tests.support.sites import Sites, serve
from tests.support.trades import TRADES, write_trade

SECURE = {"mode": "secure", "batch_size": 48, "round_steps": 2, "rank": 4}


@pytest.fixture(scope="module")
def trades(finding, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trades")
    data = [write_trade(folder, trade) for trade in TRADES]
    return finding | {"data": data, "train_word_tables": True, "epochs": 1}


@pytest.fixture(scope="module")
def whole(trades, tmp_path_factory):
    return simulate(trades, window=1, out=tmp_path_factory.mktemp("whole"))


def test_federated_equals_pooled_and_trains_every_head(trades, whole):
    initial, pooled = train_pooled(resolve_settings(trades))
    assert distance(last_weights(whole), pooled) < 1e-8
    moved = {name for name in pooled if np.abs(pooled[name] - initial[name]).max() > 1e-4}
    assert {name for name in pooled if name.startswith(("span_heads", "memory"))} <= moved
    extraction = Manifest.read(whole / "model").extraction
    assert (extraction.implicit, extraction.reads_categories) == (True, True)


def test_dev_f1_is_the_mean_of_pairs_and_categories(whole):
    (epoch,) = metrics(whole)["history"]
    pairs, categories = (
        np.mean([dev[kind]["f1"] for dev in epoch["dev"].values()])
        for kind in ("pairs", "categories")
    )
    assert pairs != categories
    assert epoch["mean_dev_f1"] == pytest.approx((pairs + categories) / 2)


def test_a_window_of_8_equals_one_of_1_across_a_stop(trades, whole, tmp_path):
    with pytest.raises(NodeFailure, match=r"The run is saved after step [1-9]"):
        simulate(trades, failing_at(kinds.TRAIN, 10), window=2, out=tmp_path)
    assert_same_run(simulate({"resume": True}, window=8, out=tmp_path), whole)


def test_a_resumed_secure_run_equals_an_uninterrupted_one(trades, tmp_path):
    given = trades | SECURE | {"train_word_tables": None, "epochs": 2}
    with pytest.raises(NodeFailure, match="The run is saved after step 1"):
        simulate(given, failing_at(kinds.MASKED, 5), out=tmp_path / "run")
    resumed = simulate({"resume": True}, out=tmp_path / "run")
    assert_same_run(resumed, simulate(given, out=tmp_path / "whole"))


def replies_of_the_airline(trades, folder, config, rename, **changes):
    """Run owners' nodes, and return the run and the fields and arrays of one node's replies."""
    replies = []

    def tap(message, context):
        reply = app(message, context)
        replies.append(records.unpack(reply.content))
        return reply

    data = {trade: write_trade(folder, trade, rename=rename) for trade in TRADES}
    sites = Sites(data=data, names=TRADES, apps={"airline": tap}, config=lambda _: config)
    given = {name: trades[name] for name in trades.keys() - {"data", "train_word_tables"}}
    return serve(sites, given | changes, max_steps=2, out=folder / "run"), replies


def test_a_secure_node_sends_no_name_of_a_category(trades, encoder, tmp_path):
    config = {"mode": "secure", "encoder": str(encoder), "share-scores": True}
    run, replies = replies_of_the_airline(trades, tmp_path, config, str, **SECURE)
    assert replies[0].fields["marks"]["categories"]
    assert "baggage" not in json.dumps([fields for fields, _ in replies]).lower()
    assert {name for _, arrays in replies for name in arrays} == {"masked", "narrow", "confusion"}
    assert not Manifest.read(run / "model").extraction.categories
    assert "the sums and the model show the words of those names" in metrics(run)["server_sees"]


def test_redaction_covers_the_names_that_split_mode_sends(trades, encoder, tmp_path):
    def rename(text):
        """A term in a name and in a description, and a number that only the sent form shows."""
        text = text.replace("Baggage handling", "SISTER#handling")
        text = text.replace("Crew attitude", "Crew 777#777#777").replace("Flight punc", "Waiter ")
        return text.replace('description = "', 'description = "Soup. ', 3)

    vocabulary = load_encoder(str(encoder)).tokenizer.vocab
    (terms := tmp_path / "terms.txt").write_text("sister\nsoup\n")

    def sent(name, **config):
        _, replies = replies_of_the_airline(trades, tmp_path / name, config, rename)
        tokens = {token for _, arrays in replies for token in arrays.get("name_tokens", ())}
        return {word for word in ("sister", "soup", "##7", "waiter") if vocabulary[word] in tokens}

    assert sent("plain") == {"sister", "soup", "##7", "waiter"}
    assert sent("redacted", **{"redact-terms": str(terms)}) == {"waiter"}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("name_tokens", lambda tokens: tokens + 10**6),
        ("name_lengths", lambda lengths: lengths + 64),
        ("name_counts", lambda counts: counts + 256),
    ],
)
def test_impossible_names_are_refused(name, change, trades, tmp_path):
    with pytest.raises(NodeFailure, match=f"sent `{name}`"):
        simulate(trades, altering(name, change), max_steps=1, out=tmp_path)


def test_a_private_finder_from_before_the_new_heads_resumes_with_untaught_ones(
    trades, private, tmp_path
):
    given = trades | private | {"train_word_tables": None}
    with pytest.raises(NodeFailure, match="saved after step 1"):
        simulate(given, failing_at(kinds.MASKED, 4), out=tmp_path)
    former, file = TensorFormat("private start", 1, ""), tmp_path / "private/start.safetensors"
    fields, arrays = replace(former, version=2).read(file)
    new = re.compile(r"weights/span_heads\.(complaint|praise|words_polarity|category)")
    former.write(file, fields, {name: arrays[name] for name in arrays if not new.match(name)})
    assert (
        metrics(simulate({"resume": True}, out=tmp_path))["training"]["steps"] == 2
    )  # One is lost.
    heads = load_file(tmp_path / "model/head.safetensors")
    assert heads["span_heads.complaint.bias"].tolist() == [2, 0]
