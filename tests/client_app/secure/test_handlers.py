"""A secure node, asked by a server that does not keep to the protocol."""

import json
from copy import deepcopy
from dataclasses import asdict

import numpy as np
import pytest
from flwr.app import Message

import absa_fl
from absa_fl.core.errors import AbsaError
from absa_fl.federation import kinds, records
from absa_fl.tasks.encoding import Featurizer
from client_app.app import MODES, app
from client_app.config import NodeConfig
from tests.support.owned import ROWS
from tests.support.runs import SITES
from tests.support.sites import Sites, serve

# These need an epsilon, and a node that lacks the start or has restarted.
NOT_ASKED = {kinds.BUDGET, kinds.START, kinds.MODEL, kinds.START_MODEL}


@pytest.fixture(scope="module")
def moments(secure, encoder, tmp_path_factory):
    """By kind, a real question to one node, and the node as it was just before."""
    moments = {}

    def tap(message, context):
        moments.setdefault(message.metadata.message_type, (message, deepcopy(context)))
        return app(message, context)

    config = {"mode": "secure", "encoder": str(encoder), "share-scores": True}
    sites = Sites(apps={"films": tap}, names=[*SITES, "more-films"], config=lambda _: config)
    first = serve(sites, secure, max_steps=1, out=tmp_path_factory.mktemp("run"))
    config["encoder"] = str(first)  # Only a run that starts from a model asks for a comparison.
    sites = Sites(apps={"films": tap}, config=lambda _: config)
    later = {name: one for name, one in secure.items() if name not in ("encoder", "topics")}
    serve(sites, later, start_from=first, max_steps=1, out=tmp_path_factory.mktemp("later"))
    return moments


def ask(moments, kind, change=lambda fields: {}, as_kind=None, times=1, config=None):
    message, context = deepcopy(moments[kind])
    context.node_config |= config or {}
    fields, arrays = records.unpack(message.content)
    for _ in range(times):
        content = records.pack(fields | change(fields), arrays)
        reply = app(Message(content, message.metadata.dst_node_id, as_kind or kind), context)
    return reply


def test_it_sends_counts_unmasked_only_if_its_owner_allows_that(moments):
    keeping = {"share-scores": False}
    assert "keeps without --share-scores" in ask(moments, kinds.SCORE, config=keeping).error.reason
    assert not records.unpack(ask(moments, kinds.COMPARE_WEIGHTS, config=keeping).content).arrays


def test_it_answers_the_real_questions(moments):
    assert moments.keys() == MODES["secure"].handlers.keys() - NOT_ASKED
    assert all(ask(moments, kind).has_content() for kind in moments)


@pytest.mark.parametrize(
    "kind", sorted(MODES["split"].handlers.keys() - MODES["secure"].handlers.keys())
)
def test_it_refuses_every_split_mode_message(kind, moments, encoder):
    message, context = deepcopy(moments[kinds.MASKED])
    featurizer = asdict(Featurizer((encoder / "tokenizer.json").read_text(), [], 64))
    for name in {kind, kind if "." in kind else f"{kind}.default"}:
        for split in ("train", "dev"):
            content = records.pack(featurizer | {"split": split}, ROWS)
            reply = app(Message(content, message.metadata.dst_node_id, name), context)
            assert "a node in secure mode never answers" in reply.error.reason


@pytest.mark.parametrize("name", ["train", "train.default", "evaluate", "evaluate.default"])
def test_a_training_request_under_another_name_is_refused(name, moments):
    assert "never answers" in ask(moments, kinds.MASKED, as_kind=name).error.reason


def test_a_split_node_refuses_secure_messages(moments):
    for kind in MODES["secure"].handlers.keys() - MODES["split"].handlers.keys() - NOT_ASKED:
        message, context = deepcopy(moments[kind])
        context.node_config = {"data": context.node_config["data"], "mode": "split"}
        assert "a node in split mode never answers" in app(message, context).error.reason


def peers(count):
    return lambda fields: {name: fields[name][:count] for name in ("srcs", "ctxts")}


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (kinds.KEYS, lambda _: {"threshold": 2, "share_num": 3}, "as few as 2 nodes"),
        (kinds.KEYS, lambda _: {"share_num": 9, "sample_num": 9}, "not a majority"),
        (kinds.KEYS, lambda _: {"masks": "0" * 64}, "other masks"),
        (kinds.SHARES, lambda f: {"keys": {"100": f["keys"]["100"]}}, "cannot be used"),
        (kinds.MASKED, peers(0), "too few peers"),
        (kinds.MASKED, peers(1), "too few peers"),
        (kinds.MASKED, lambda f: {n: f[n][:1] * 2 for n in ("srcs", "ctxts")}, "too few peers"),
        (kinds.MASKED, lambda f: {"ctxts": f["ctxts"][::-1]}, "cannot be used"),
        (kinds.MASKED, lambda f: {"job": f["job"] | {"bound": 1e-9}}, "would clip"),
        (kinds.MASKED, lambda f: {"job": f["job"] | {"bound": 1e9}}, "would shrink"),
        (kinds.MASKED, lambda f: {"job": f["job"] | {"weight": 1e-30}}, "--min-weight"),
        (kinds.MASKED, lambda f: {"job": {"weight": 1e-3}}, "--min-weight"),
        (kinds.MASKED, lambda f: {"job": f["job"] | {"min_examples": 1}}, "--min-round"),
        (kinds.MASKED, lambda f: {"job": f["job"] | {"steps": 99}}, "`job`"),
        (kinds.PREPARE, lambda _: {"learning_rate": 1e-30}, "would add nothing"),
        (kinds.PREPARE, lambda _: {"clip_norm": 1e-30}, "would add nothing"),
        (kinds.UNMASK, lambda _: {"dead_nids": [100]}, "each peer once"),
        (kinds.UNMASK, lambda _: {"active_nids": [100] * 4}, "each peer once"),
        (
            kinds.UNMASK,
            lambda _: {"active_nids": [100, 101], "dead_nids": [102, 103]},
            "too few nodes",
        ),
        (kinds.SCORE, lambda _: {"split": "train"}, "`split`"),
        (kinds.COMPARE_WEIGHTS, lambda _: {"split": "train"}, "`split`"),
        (kinds.PREPARE, lambda _: {"encoder": "../folder"}, "`encoder`"),
        (
            kinds.PREPARE,
            lambda f: {"shapes": f["shapes"] | {"memory.w_phi": [200, 6]}},
            "other weights to train",
        ),
    ],
)
def test_a_request_that_would_weaken_the_masks_is_refused(kind, change, fault, moments):
    assert fault in ask(moments, kind, change).error.reason


@pytest.mark.parametrize("kind", sorted(MODES["secure"].handlers.keys() - NOT_ASKED))
def test_it_ignores_nothing_that_it_does_not_know(kind, moments):
    reason = ask(moments, kind, lambda _: {"noise": 1}).error.reason
    assert f"`noise`, which absa-fl {absa_fl.__version__} does not know" in reason
    message, context = deepcopy(moments[kind])
    fields, arrays = records.unpack(message.content)
    message.content = records.pack(fields, arrays | {"noise": np.ones(1)})
    assert app(message, context).has_error()


@pytest.mark.parametrize(("kind", "part"), [(kinds.PREPARE, "featurizer"), (kinds.MASKED, "job")])
def test_nor_inside_another_field(kind, part, moments):
    assert "`noise`" in ask(moments, kind, lambda f: {part: f[part] | {"noise": 1}}).error.reason


def test_its_answer_does_not_depend_on_the_servers_words(moments):
    """Neither a topic vocabulary nor a tokenizer that fails on one word can probe its text."""

    def answer(**featurizer):
        reply = ask(moments, kinds.PREPARE, lambda f: {"featurizer": f["featurizer"] | featurizer})
        return records.unpack(reply.content)[0]

    featurizer = records.unpack(moments[kinds.PREPARE][0].content)[0]["featurizer"]
    unheard = [f"unheard{n}" for n in range(len(featurizer["topic_vocab"]) - 1)]
    assert answer(topic_vocab=[*unheard, "plot"]) == answer(topic_vocab=[*unheard, "zebra"])
    trap = json.loads(featurizer["tokenizer_json"])
    trap["model"]["unk_token"] = "missing"
    trap["normalizer"] = {"type": "Replace", "pattern": {"String": "plot"}, "content": "\u2603"}
    assert answer(tokenizer_json=json.dumps(trap)) == answer()


def test_it_keeps_to_its_owners_minimum(moments):
    reply = ask(moments, kinds.KEYS, config={"min-peers": 3})
    assert "joins only sums with 3 others" in reply.error.reason


def test_the_server_cannot_shrink_the_masks(moments):
    """Flower's mod takes its modulus from the server, and with 2 the masks would be one bit."""
    assert "`mod_range`" in ask(moments, kinds.KEYS, lambda _: {"mod_range": 2}).error.reason
    message, context = deepcopy(moments[kinds.KEYS])
    app(message, context)
    assert context.state["secaggplus_state"]["mod_range"] == 2**32


@pytest.mark.parametrize("kind", [kinds.SHARES, kinds.MASKED, kinds.UNMASK])
def test_it_answers_a_stage_once_and_in_its_turn(kind, moments):
    assert ask(moments, kind, times=2).error.code == kinds.OUT_OF_STEP
    early = app(deepcopy(moments[kind][0]), deepcopy(moments[kinds.KEYS][1]))
    assert early.error.code == kinds.OUT_OF_STEP


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ({"mode": "open"}, "mode: Input should be 'split' or 'secure'"),
        ({"min-peers": 1}, "min-peers: Input should be greater than or equal to 2"),
        ({"label-epsilom": 2}, "label-epsilom: no such setting. Did you mean label-epsilon"),
        ({"label-epsilon": "inf"}, "label-epsilon: Input should be less"),
        ({"mode": "split", "min-peers": 3}, "min-peers is for secure mode"),
    ],
)
def test_a_slip_in_a_protection_is_refused(given, fault):
    with pytest.raises(AbsaError, match=fault):
        NodeConfig.read({"data": "reviews.csv", "mode": "Secure"} | given)
