import random

import pytest

from absa_fl.data.example import Mention
from absa_fl.data.sentences import own_sentence

BEFORE = "We came by train 🚂, as we do every year. " * 4


@pytest.mark.parametrize(
    ("rest", "aspect", "expected"),
    [
        ("The soup cost $3.50, e.g. too much! Bye.", "soup", "The soup cost $3.50, e.g. too much!"),
        ("hot soup. rude staff", "staff", "rude staff"),
        ("\n\nSoup: good\n\nStaff: rude", "Soup", "Soup: good"),
        ("屏幕很漂亮。电池太差了！物流很快。", "电池", "电池太差了！"),
        ("I like Yahoo! Mail a lot. Bye.", "Yahoo! Mail", "I like Yahoo! Mail a lot."),
    ],
)
def test_the_sentence_of_an_aspect(rest, aspect, expected):
    text = BEFORE + rest
    found = own_sentence(Mention(text, aspect, text.index(aspect)))
    assert found == Mention(expected, aspect, expected.index(aspect))


@pytest.mark.parametrize(
    "mention", [Mention("The soup? Never again.", "soup", 4), Mention(BEFORE * 2, "price", None)]
)
def test_a_short_text_and_an_absent_aspect_keep_the_whole_text(mention):
    assert own_sentence(mention) == mention


def test_the_offset_fits_in_any_text():
    source = random.Random(0)
    parts = [*".!?。\"'()\n\r\t  ", "\n\n", "...", "Dr.", "é", "😀", "\u2028", "Ab", "c", "1"]
    for _ in range(2000):
        before, middle, after = ("".join(source.choices(parts, k=k)) for k in (80, 2, 80))
        aspect = f"x{middle}y"
        found = own_sentence(Mention(before + aspect + after, aspect, len(before)))
        assert found.text[found.start :].startswith(aspect)
