import random
from functools import cache

import numpy as np
import pytest

from absa_fl.data.document import Mention
from absa_fl.tasks import encoding
from absa_fl.tasks.encoding import Featurizer, encode_words
from tests.support import tiny

KINDS = ["bert", "roberta", "xlm-roberta", "deberta-v2", "modernbert"]
tokenizer_for = cache(tiny.tokenizer_for)


@pytest.fixture(scope="module", params=["bert", "roberta"])
def tokenizer(request):
    return tokenizer_for(request.param)


def encode(tokenizer, *mentions, max_length=64):
    return Featurizer(tokenizer.backend_tokenizer.to_str(), ["hot", "soup"], max_length).encode(
        mentions
    )


def span_text(tokenizer, inputs):
    return tokenizer.decode(inputs.tokens[slice(*inputs.spans[0])]).strip()


def test_the_offset_picks_the_occurrence(tokenizer):
    text = "The soup was hot, the other soup cold."
    first, second = (encode(tokenizer, Mention(text, "soup", start)) for start in (4, 28))
    assert span_text(tokenizer, first) == span_text(tokenizer, second) == "soup"
    assert first.spans[0, 1] < second.spans[0, 0]
    assert first.tokens.tolist() == tokenizer(text, "soup")["input_ids"]
    assert first.words.tolist() == [1, 0, 1]


def test_the_quick_search_for_the_span_equals_the_full_one(tokenizer, monkeypatch):
    source, mentions = np.random.default_rng(0), []
    for _ in range(500):
        text = "".join(source.choice(["hot", "soup", " ", "  ", "é", "🍜", "\u200b", ",", "汤"], 9))
        start, end = sorted(source.choice(len(text) + 1, 2, replace=False).tolist())
        mentions.append(Mention(text, text[start:end], start))
    quick = encode(tokenizer, *mentions)
    monkeypatch.setattr(encoding, "_plain_span", lambda mention, pair: None)
    np.testing.assert_equal(quick.arrays(), encode(tokenizer, *mentions).arrays())


def test_an_absent_aspect_takes_its_rows_from_the_second_segment(tokenizer):
    inputs = encode(tokenizer, Mention("Far too much to pay.", "price", None))
    assert span_text(tokenizer, inputs) == "price"
    assert inputs.spans[0, 1] == inputs.lengths[0] - 1


@pytest.mark.parametrize(("before", "after"), [(0, 200), (100, 100), (200, 0)])
def test_a_long_sentence_keeps_a_window_around_the_aspect(tokenizer, before, after):
    text = "the " * before + "pizza" + " the" * after
    inputs = encode(tokenizer, Mention(text, "pizza", 4 * before), max_length=24)
    assert inputs.lengths[0] == 24
    assert span_text(tokenizer, inputs) == "pizza"
    assert tokenizer.sep_token_id in inputs.tokens[inputs.spans[0, 1] : -1]


@pytest.mark.parametrize("aspect", ["soup " * 99, "\u200b", "[SEP] </s> <pad>"])
def test_any_aspect_fits_and_stays_text(tokenizer, aspect):
    inputs = encode(tokenizer, Mention(f"the {aspect} here", aspect, 4), max_length=32)
    assert 0 <= inputs.spans[0, 0] < inputs.spans[0, 1] <= inputs.lengths[0] <= 32
    separators = tokenizer("a", "b")["input_ids"].count(tokenizer.sep_token_id)
    assert inputs.tokens.tolist().count(tokenizer.sep_token_id) == separators


def test_taking_rows_equals_encoding_them(tokenizer):
    examples = tiny.sample_examples()
    rows = np.random.default_rng(0).integers(len(examples), size=40)
    taken = encode(tokenizer, *examples).take(rows)
    np.testing.assert_equal(
        taken.arrays(), encode(tokenizer, *(examples[r] for r in rows)).arrays()
    )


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
