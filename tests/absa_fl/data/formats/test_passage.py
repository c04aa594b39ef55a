"""Offsets, token indices, and text whose tokenisation is undone."""

import pytest

from absa_fl.data.formats.passage import Passage, detokenize
from tests.absa_fl.data.samples import json_lines
from tests.support.files import mentions, read


@pytest.mark.parametrize(
    ("treebank", "plain"),
    [
        ("I ca n't pay $ 15 -LRB- 10 % more -RRB- .", "I can't pay $15 (10% more)."),
        ("the `` sales '' team , they 've left", 'the "sales" team, they\'ve left'),
        ("a '' real '' prize ? it ` s gon na fail ...", 'a "real" prize? it\'s gonna fail...'),
        ("It's 3.5 stars, a .5 drop :) fine", "It's 3.5 stars, a .5 drop :) fine"),
    ],
)
def test_treebank_tokenisation_is_undone(treebank, plain):
    assert detokenize(treebank) == plain


@pytest.mark.parametrize(("end", "start"), [(8, 4), (5, 20)])
def test_a_spans_length_says_whether_it_counts_tokens(end, start, tmp_path):
    text = "Hot soup beats cold soup"
    marks = [{"term": "soup", "from": 4, "to": end, "label": "pos"}]
    content = json_lines({"text": text, "tokens": text.split(), "aspects": marks})
    assert mentions(read(tmp_path / "f", content)) == [("soup", start, "positive")]


@pytest.mark.parametrize(
    ("text", "start", "end", "aspect", "note"),
    [
        ("😀😀 hot soup is it", 7, 11, "soup", None),
        ("😀😀 hot soup is it", 9, 13, "soup", None),
        ("😀 汤很好喝", 3, 4, "很", "offsets may count an emoji twice, or CRLF once"),
        ("Hot soup here", 3, 9, "soup", None),
        ("Hot soup", 4, 10**30, "soup", None),
        ("Hot soup", 4, 7, "sou", "span cuts a word"),
    ],
)
def test_a_span_is_read_by_the_words_that_it_fits(text, start, end, aspect, note, tmp_path):
    spans = [[start, end, "pos"], [40, 44, "pos"]]
    found = read(tmp_path / "f", json_lines({"text": text, "label": spans}))
    assert mentions(found) == [(aspect, text.index(aspect), "positive")]
    assert (found.notes, found.skipped) == (
        {note: [1]} if note else {},
        {"span outside its text": [1]},
    )


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("I do n ' t like it - LRB - $ 5 - 6 - RRB - .", "I don't like it ($5 - 6)."),
        ("i ' m sure it doesn 't -lrb- yet -rrb- fit", "i'm sure it doesn't (yet) fit"),
        ("a ` ` fine ' ' multi -headed toy /pet !", 'a "fine" multi-headed toy/pet!'),
        ("İyi 屏 幕 很 好 ， ok", "İyi屏幕很好，ok"),
    ],
)
def test_undoing_tokenisation_keeps_each_words_offset(tokens, text):
    passage = Passage.of_tokens(tokens.split())
    assert passage.text == text
    for token, (start, end) in zip(tokens.split(), passage.tokens, strict=True):
        assert text[start:end] == token or not token.isalnum() or token in ("LRB", "RRB")


def test_a_token_that_its_text_lacks_does_not_move_the_others():
    passage = Passage.of_tokens(
        ["Hot", "PUNCT", "ca", "n't", "eat", "soup"], "Hot... can’t eat soup"
    )
    assert passage.token_span(5, 6) == (17, 21)
