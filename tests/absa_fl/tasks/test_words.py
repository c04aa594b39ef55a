"""A unit is a word of the text as it was given, whatever the tokenizer."""

import random

import numpy as np
import pytest

from absa_fl.tasks.encoding import Featurizer, encode_words
from tests.support.tiny import tokenizer_for

KINDS = ["bert", "roberta", "xlm-roberta", "deberta-v2", "modernbert"]


def featurizer_for(kind, max_length=64):
    return Featurizer(tokenizer_for(kind).backend_tokenizer.to_str(), ["soup"], max_length)


def units(texts, encoded):
    owners = encoded.inputs.per_unit(np.arange(len(texts)))
    return [texts[row][slice(*span)] for row, span in zip(owners, encoded.characters, strict=True)]


@pytest.mark.parametrize("kind", KINDS)
def test_units_are_whole_words_with_their_own_tokens(kind):
    texts = ["  The\tbouillabaisse 👍🏽 at Cafe\u0301 Zoë\n", "", "soup"]
    encoded = encode_words(featurizer_for(kind), texts)
    assert units(texts, encoded) == [
        "The",
        "bouillabaisse",
        "👍🏽",
        "at",
        "Cafe\u0301",
        "Zoë",
        "",
        "soup",
    ]
    tokens = encoded.inputs.tokens[slice(*encoded.inputs.spans[1])]
    assert len(tokens) > 1
    assert tokenizer_for(kind).decode(tokens).strip() == "bouillabaisse"
    assert encoded.inputs.word_counts.tolist() == [0, 0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_a_text_that_is_too_long_loses_pieces_before_it_loses_a_word(kind):
    texts = ["bouillabaisse " * 14, "soup", "bouillabaisse " * 20]
    encoded = encode_words(featurizer_for(kind, 16), texts)
    assert encoded.inputs.unit_counts.tolist() == [14, 1, 14]
    assert encoded.inputs.lengths[[0, 2]].tolist() == [16, 16]
    assert encoded.inputs.tokens[15] == tokenizer_for(kind)("")["input_ids"][-1]


@pytest.mark.parametrize("kind", KINDS)
def test_units_lie_in_order_inside_any_text(kind):
    source = random.Random(0)
    pieces = [*"ab '.\n\u200b\u00ad\0\u0301İßﬁ½房น😀\u00a0", "[SEP]", "<s>", "soup"]
    texts = ["".join(source.choices(pieces, k=source.randint(0, 30))) for _ in range(400)]
    inputs, characters = encode_words(featurizer_for(kind, 24), texts)
    assert inputs.lengths.max() <= 24
    for row, text in enumerate(texts):
        own = inputs.units_of(np.array([row]))
        for spans, limit in (
            (inputs.spans[own], inputs.lengths[row]),
            (characters[own], len(text)),
        ):
            assert (np.diff([0, *spans.ravel(), limit]) >= 0).all(), repr(text)
        assert (np.diff(inputs.spans[own]) > 0).all()
