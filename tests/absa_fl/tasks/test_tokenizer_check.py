"""Tokenizers from a server that would like one of them to fail on a chosen word."""

import json
from functools import cache

import pytest

from absa_fl.tasks.encoding import Featurizer
from absa_fl.tasks.tokenizer_check import encodes_any_text
from tests.support.tiny import tokenizer_for

SLOW_PATTERN = {"type": "Replace", "pattern": {"Regex": "secret(a+)+$"}, "content": " "}
SPLIT = {"type": "Split", "pattern": {"Regex": "secret"}, "behavior": "Removed", "invert": False}
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)


@cache
def published(kind):
    return tokenizer_for(kind).backend_tokenizer.to_str()


def is_taken(kind, change=lambda parts: None, segments=2):
    parts = json.loads(published(kind))
    size = Featurizer(published(kind), [], 64).tokenizer.get_vocab_size()
    change(parts)
    return encodes_any_text(Featurizer(json.dumps(parts), [], 64), size, segments)


def without_special_tokens(parts):
    parts["post_processor"]["single"] = [{"Sequence": {"id": "A", "type_id": 0}}]


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("bert", lambda parts: parts["model"].update(unk_token="missing")),
        ("bert", lambda parts: parts["model"]["vocab"].update(secret=10**6)),
        ("bert", lambda parts: parts["model"].update(max_input_chars_per_word=10**9)),
        ("bert", lambda parts: parts.update(normalizer=SLOW_PATTERN)),
        ("bert", lambda parts: parts.update(pre_tokenizer=SPLIT)),
        ("bert", lambda parts: parts["added_tokens"].append({"id": 5, "content": "a", **FLAGS})),
        ("bert", lambda parts: parts.update(post_processor=None)),
        ("bert", without_special_tokens),
        (
            "bert",
            lambda parts: parts["post_processor"]["pair"].extend(
                parts["post_processor"]["pair"][1:2]
            ),
        ),
        (
            "bert",
            lambda parts: parts["post_processor"]["special_tokens"]["[SEP]"].update(ids=[10**6]),
        ),
        ("bert", lambda parts: parts.clear()),
        ("roberta", lambda parts: parts["model"]["vocab"].pop("~")),
        ("roberta", lambda parts: parts["model"].update(dropout=0.5)),
        ("xlm-roberta", lambda parts: parts["model"].update(unk_id=None)),
        ("deberta-v2", lambda parts: parts["normalizer"]["normalizers"][0].update(SLOW_PATTERN)),
    ],
)
def test_one_that_could_tell_texts_apart_by_failing_is_refused(kind, change):
    assert is_taken(kind)
    assert not is_taken(kind, change)


def test_a_second_segment_needs_its_row_in_the_encoder():
    assert (is_taken("bert", segments=1), is_taken("roberta", segments=1)) == (False, True)


def test_its_padding_does_not_let_one_text_change_anothers_tokens():
    parts = json.loads(published("bert"))
    parts["padding"] = {"strategy": "BatchLongest", "direction": "Left", "pad_id": 10**6}
    parts["padding"] |= {"pad_type_id": 0, "pad_token": "[PAD]", "pad_to_multiple_of": None}
    featurizer = Featurizer(json.dumps(parts), [], 64)
    assert (
        featurizer.tokenize(["soup", "a longer text"])[0].ids
        == featurizer.tokenize(["soup"])[0].ids
    )
