import numpy as np
import pytest

from absa_fl.data.document import Mention
from absa_fl.tasks import encoding
from absa_fl.tasks.encoding import Featurizer
from tests.support.tiny import sample_examples, tokenizer_for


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
    examples = sample_examples()
    rows = np.random.default_rng(0).integers(len(examples), size=40)
    taken = encode(tokenizer, *examples).take(rows)
    np.testing.assert_equal(
        taken.arrays(), encode(tokenizer, *(examples[r] for r in rows)).arrays()
    )
