"""What each kind of labelled text teaches the heads for whole opinions."""

import numpy as np
import pytest

from absa_fl.data.aspects import words_and_signs
from absa_fl.data.document import NEGATIVE, NEUTRAL, NO_CATEGORY, POSITIVE, Document, Opinion
from absa_fl.tasks.found import NO, NO_SPAN, YES
from absa_fl.tasks.heads import BUILT_IN_HEADS, Words
from absa_fl.tasks.inputs import HeadNumber

TEXT = "hot soup but too dear"  # Each word is one token, from 1 on.
HOT, SOUP, TOO_DEAR = (0, 3), (4, 8), (13, 21)
FIRST_TOKEN, SENTENCE = (0, 1), (1, 6)
LIST = "Food", "Price", "Staff"


def units(head, *opinions, **fields):
    characters = np.array(words_and_signs(TEXT))
    words = Words(np.arange(len(characters))[:, None] + [1, 2], characters)
    return [*BUILT_IN_HEADS[head].units(Document(TEXT, opinions, **fields), words)]


def filed(*opinions, categories=LIST, **fields):
    """Return the categories that are taught as true, by the tokens of the aspect and the words."""
    found = units(HeadNumber.CATEGORY, *opinions, categories=categories, **fields)
    lists = [found[at : at + len(categories)] for at in range(0, len(found), len(categories))]
    assert all(len({(unit.span, unit.partner) for unit in one}) == 1 for one in lists)
    return {
        (one[0].span, one[0].partner): {
            name for name, unit in zip(categories, one, strict=True) if unit.label == YES
        }
        for one in lists
    }


@pytest.mark.parametrize(
    ("opinions", "fields", "complaint", "praise"),
    [
        # A site that marks every opinion can tell of any sentence.
        ([], {"all_opinions": True}, NO, NO),
        ([Opinion(NEGATIVE)], {"all_opinions": True}, YES, NO),
        ([Opinion(NEUTRAL, SOUP)], {"all_opinions": True}, NO, NO),
        ([Opinion(POSITIVE, SOUP), Opinion(NEGATIVE)], {"all_opinions": True}, YES, YES),
        ([Opinion(NEGATIVE)], {"all_opinions": True, "complete": False}, YES, NO),
        # Where only aspects are marked, a sentence without one may still complain.
        ([], {}, None, None),
        ([Opinion(POSITIVE, SOUP)], {}, NO, YES),
        ([Opinion(NEGATIVE, SOUP)], {"complete": False}, None, None),
        # A text that has lost an opinion cannot deny one.
        ([Opinion(POSITIVE, SOUP)], {"omits_opinions": True}, None, YES),
        # An opinion without a polarity may be either.
        ([Opinion(None, category="Price")], {"all_opinions": True}, None, None),
        ([Opinion(None, SOUP), Opinion(NEGATIVE)], {"all_opinions": True}, YES, None),
    ],
)
def test_a_sentence_teaches_complaint_and_praise_if_its_marks_can_tell(
    opinions, fields, complaint, praise
):
    for head, label in {HeadNumber.COMPLAINT: complaint, HeadNumber.PRAISE: praise}.items():
        expected = [] if label is None else [(SENTENCE, label, NO_SPAN)]
        assert units(head, *opinions, **fields) == expected


def test_opinion_words_teach_their_polarity_once_with_or_without_an_aspect():
    opinions = [
        Opinion(POSITIVE, SOUP, HOT, "Food"),
        Opinion(POSITIVE, SOUP, HOT, "Staff"),
        Opinion(NEGATIVE, None, TOO_DEAR),
        Opinion(None, SOUP, (9, 12)),
        Opinion(NEGATIVE, SOUP),
        Opinion(NEGATIVE, None, (30, 34)),  # It is in a later window.
    ]
    taught = units(HeadNumber.WORDS_POLARITY, *opinions)
    assert taught == [((1, 2), POSITIVE, NO_SPAN), ((4, 6), NEGATIVE, NO_SPAN)]


def test_each_filed_opinion_and_its_sentence_are_compared_with_the_whole_list():
    opinions = [
        Opinion(POSITIVE, SOUP, HOT, "Food"),
        Opinion(POSITIVE, SOUP, HOT, "Staff"),
        Opinion(NEGATIVE, None, TOO_DEAR, "Price"),
        Opinion(NEUTRAL, SOUP),  # Nobody has filed it.
    ]
    assert filed(*opinions) == {
        (FIRST_TOKEN, NO_SPAN): {"Food", "Price", "Staff"},
        ((2, 3), (1, 2)): {"Food", "Staff"},
        (FIRST_TOKEN, (4, 6)): {"Price"},
    }


def test_a_text_that_has_lost_an_opinion_does_not_file_its_whole_sentence():
    kept = Opinion(POSITIVE, SOUP, HOT, "Food")
    assert filed(kept, omits_opinions=True) == {((2, 3), (1, 2)): {"Food"}}


def test_categories_need_neither_spans_nor_polarities():
    assert filed(Opinion(None, category="Price")) == {(FIRST_TOKEN, NO_SPAN): {"Price"}}


def test_an_opinion_that_fits_no_category_teaches_that_and_an_unfiled_one_nothing():
    fits_none = Opinion(POSITIVE, SOUP, category=NO_CATEGORY)
    assert filed(fits_none) == {(FIRST_TOKEN, NO_SPAN): set(), ((2, 3), NO_SPAN): set()}
    assert filed(Opinion(POSITIVE, SOUP)) == filed() == {}
    assert units(HeadNumber.CATEGORY, Opinion(POSITIVE, SOUP, category="Food")) == []


def test_a_long_list_costs_opinions_and_never_a_part_of_the_list():
    names, spans = tuple(map(str, range(250))), words_and_signs(TEXT)
    opinions = [Opinion(NEGATIVE, span, category=str(at)) for at, span in enumerate(spans)]
    taught = filed(*opinions, categories=names)
    assert [*taught.values()] == [set("01234"), {"0"}, {"1"}, {"2"}]
