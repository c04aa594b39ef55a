import pytest

from absa_fl.data.aspects import words, words_and_signs
from absa_fl.data.rows import NOT_IN_TEXT, SEVERAL, WRONG_POSITION, Row


@pytest.mark.parametrize(
    ("text", "aspect", "start", "spelt"),
    [
        ("Good service, ice, and pizza,", "ice", 14, "ice"),
        ("Good service, ice, and pizza,", "PIZZA", 23, "pizza"),
        ("The service was slow", "ice", None, "ice"),
        ("A screenwriter's screens", "screen", 17, "screens"),
        ("I like C++.", "c++", 7, "C++"),
        ("the battery\u00a0 life", "battery life", 4, "battery\u00a0 life"),
        ("the chef\u2019s menu", "chef's menu", 4, "chef\u2019s menu"),
        ("❤️pizza😀", "pizza", 2, "pizza"),
        ("Un cafe\u0301 noir", "CAFÉ", 3, "cafe\u0301"),
        ("Un cafe\u0301 noir", "cafe", None, "cafe"),
        ("İİ the soup", "soup", 7, "soup"),
        ("这家店的服务很好", "服务", 4, "服务"),
        ("新しいiPhoneのバッテリーが悪い", "iphone", 3, "iPhone"),
        ("新しいiPhoneのバッテリーが悪い", "バッテリー", 10, "バッテリー"),
        ("배터리가 좋아요", "배터리", 0, "배터리"),
        ("อาหารอร่อยมาก", "อร่อย", 5, "อร่อย"),
        ("खाना अच्छा", "खान", None, "खान"),
    ],
)
def test_an_aspect_is_a_whole_word_in_any_case(text, aspect, start, spelt):
    mention, note = Row(1, text, aspect).mention()
    assert (mention.start, mention.aspect) == (start, spelt)
    assert note == (NOT_IN_TEXT if start is None else "")


@pytest.mark.parametrize(
    ("place", "start", "note"),
    [
        ({}, 9, SEVERAL),
        ({"start": "-1"}, 9, SEVERAL),
        ({"start": "LHR"}, 9, SEVERAL),
        ({"start": "25"}, 24, ""),
        ({"start": "25.0"}, 24, ""),
        ({"start": "5"}, 4, ""),
        ({"start": "23"}, 24, WRONG_POSITION),
        ({"start": "999999999999"}, 24, WRONG_POSITION),
        ({"ordinal": "0"}, 9, ""),
        ({"ordinal": "1"}, 9, ""),
        ({"ordinal": "2"}, 24, ""),
        ({"ordinal": "3"}, 9, WRONG_POSITION),
    ],
)
def test_offsets_and_ordinals_choose_the_occurrence(place, start, note):
    mention, noted = Row(1, " Service: ice great, but ice dirty", "ice", **place).mention()
    assert (mention.start, noted) == (start, note)


def test_words_for_explanations():
    text = "It isn't hot, 很好 👍🏽"
    assert [text[a:b] for a, b in words(text)] == ["It", "isn't", "hot", "很", "好", "👍🏽"]


def test_ascii_text_has_the_words_that_any_text_would():
    text = "".join(f"a{chr(code)}1{chr(code) * 2}" for code in range(128))
    assert words_and_signs(text) == words_and_signs(f"{text} é")[:-1]
