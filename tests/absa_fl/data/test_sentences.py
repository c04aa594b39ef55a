"""Sentences, and the windows in which a model looks for aspects."""

import random
import re
import textwrap

import pytest

from absa_fl.data.aspects import words_and_signs
from absa_fl.data.document import Mention
from absa_fl.data.sentences import document_windows, in_its_sentence, sentence_spans, windows
from tests.support.spans import marked

BEFORE = "We came by train 🚂, as we do every year. " * 4


@pytest.mark.parametrize(
    ("rest", "aspect", "expected"),
    [
        (
            "The soup cost $3.50, e.g. too much! Bye now.",
            "soup",
            "The soup cost $3.50, e.g. too much!",
        ),
        ("hot soup. rude staff", "staff", "rude staff"),
        ("\n\nSoup: good\n\nStaff: rude", "Soup", "Soup: good"),
        ("屏幕很漂亮。电池太差了！物流很快。", "电池", "电池太差了！"),
        ("I like Yahoo! Mail a lot. Bye now.", "Yahoo! Mail", "I like Yahoo! Mail a lot."),
    ],
)
def test_the_sentence_of_an_aspect(rest, aspect, expected):
    text = BEFORE + rest
    found = in_its_sentence(Mention(text, aspect, text.index(aspect)))
    assert found == Mention(expected, aspect, expected.index(aspect))


@pytest.mark.parametrize(
    "mention", [Mention("The soup? Never again.", "soup", 4), Mention(BEFORE * 2, "price", None)]
)
def test_a_short_text_and_an_absent_aspect_keep_the_whole_text(mention):
    assert in_its_sentence(mention) == mention


def test_the_offset_fits_in_any_text():
    source = random.Random(0)
    parts = [*".!?。\"'()\n\r\t  ", "\n\n", "...", "Dr.", "é", "😀", "\u2028", "Ab", "c", "1"]
    for _ in range(400):
        before, middle, after = ("".join(source.choices(parts, k=k)) for k in (80, 2, 80))
        aspect = f"x{middle}y"
        found = in_its_sentence(Mention(before + aspect + after, aspect, len(before)))
        assert found.text[found.start :].startswith(aspect)


@pytest.mark.parametrize(
    "pieces",
    [
        ["Great pizza", "\n", "Slow service", "\r\n", "nice wine", "\u2028", "Soup"],
        ["Easy to check in", "\n", "Slow lift,", "\n", "Cold pool"],
        ["Pros:", "\n", "- Good pizza", "\n", "2) Nice wine", "\n", "• cheap beer"],
        ["Good pizza •", " ", "Bad wine |", " ", "slow service"],
        ["Great pizza...", " ", "slow service…", "", "Nice wine"],
        ["Great food😍😍", " ", "Slow service😡"],
        ["Good pizza.", " ", "Bad wine."],
        ["Good pizza", "<br>", "Bad <b>red</b> wine", "</p><p>", "It isn&#39;t cheap"],
        ["The pizza was great and arrived really quickly", "\n", "Service was slow all evening"],
    ],
)
def test_lines_bullets_and_pauses_end_a_sentence(pieces):
    text = "".join(pieces)
    assert [text[slice(*span)] for span in sentence_spans(text)] == pieces[::2]


@pytest.mark.parametrize(
    "text",
    [
        "The food was... not good.",
        "Tried the pizza. Awful.",
        "The soup? Never again.",
        "I ❤ the staff",
        "Service:\nslow",
        "The waiter was very\nrude to us",
    ],
)
def test_what_makes_no_sense_alone_stays_together(text):
    assert sentence_spans(text) == [(0, len(text))]


@pytest.mark.parametrize("width", range(40, 100, 4))
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_hard_wrapped_prose_stays_whole(width, line_end):
    sentences = [
        "We stayed three nights in May and I thought the breakfast really poor, although Maria "
        "at the front desk did what she could.",
        "Our bed felt lumpy, the shower in Room Five never got warm, so I asked Reception twice.",
    ]
    text = line_end.join(textwrap.wrap(" ".join(sentences), width))
    assert [" ".join(text[slice(*one)].split()) for one in sentence_spans(text)] == sentences


@pytest.mark.parametrize("text", ["Good pizza\nSlow service", "Hot tea. Slow service. Nice wine."])
def test_a_named_aspect_in_a_short_list_is_judged_in_its_own_item(text):
    found = in_its_sentence(Mention(text, "service", text.index("service")))
    assert found.text.rstrip(".") == "Slow service"


@pytest.mark.parametrize("most", [14, 80])
def test_every_word_is_owned_by_one_window_and_has_its_neighbours_there(most):
    source = random.Random(most)
    for _ in range(15):
        pieces = source.choices(
            ["soup ", "房", "Wait. ", " \n", "😀", "a-b "], [40, 20, 1, 1, 2, 2], k=400
        )
        text = "".join(pieces[: source.randint(1, 400)])
        text = re.sub("😀( ?😀)+", "😀", text)  # A run of emoji counts as one word.
        found, words = windows(text, most), words_and_signs(text)
        assert all(len(words_and_signs(text, *one.span)) <= most for one in found)
        for start, _ in words:
            assert sum(one.own[0] <= start < one.own[1] for one in found) == 1
    for span, own in windows("soup " * 300, most)[1:-1]:
        assert min(own[0] - span[0], span[1] - own[1]) >= most // 5 * len("soup ")


def test_each_aspect_of_a_long_review_is_an_example_once():
    text = "We went home. " * 12 + "Hot soup! " + "and " * 62 + "wine list " + "and " * 70 + "tea"
    whole = marked(text, ("soup", 2, "Hot"), ("wine list", 1), ("tea", 0))
    parts = document_windows(whole)
    examples = [one for part in parts for one in part.examples()]
    assert [one.aspect for one in examples] == ["soup", "wine list", "tea"]
    assert examples[0].text == "Hot soup!"
    assert sum("wine list" in part.text for part in parts) > 1
    assert all(part.has_words for part in parts)
