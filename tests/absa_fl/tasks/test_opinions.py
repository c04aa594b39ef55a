"""How a sentence's opinions follow from what the heads say about it."""

import numpy as np

from absa_fl.data.document import NEGATIVE, POSITIVE
from absa_fl.tasks.categories import likeliest_categories
from absa_fl.tasks.found import NO_SPAN, rough_spans
from absa_fl.tasks.opinions import Candidate, Reading, whole_opinions

SOUP, FIRST_WORDS, LATER_WORDS = (1, 2), (3, 4), (6, 8)


def opinions(complaint=0.0, praise=0.0, aspects=(), words=(), links=(), rough=()):
    holds = {NEGATIVE: complaint, POSITIVE: praise}
    reading = Reading(holds, [*aspects], [*words], [*rough], dict(links))
    return [found[:3] for found in whole_opinions(reading, threshold=0.5)]


def test_a_complaint_without_any_span_is_still_an_opinion():
    assert opinions(complaint=0.9) == [(NO_SPAN, NO_SPAN, NEGATIVE)]


def test_an_unsure_aspect_gives_way_to_the_rough_words_of_its_polarity():
    words = [Candidate(FIRST_WORDS, 0.3, POSITIVE), Candidate(LATER_WORDS, 0.2, NEGATIVE)]
    found = opinions(complaint=0.9, aspects=[Candidate(SOUP, 0.3, NEGATIVE)], rough=words)
    assert found == [(NO_SPAN, LATER_WORDS, NEGATIVE)]


def test_words_with_unsure_edges_are_one_run_and_not_their_first_word():
    # "Got locked out" begins the first sentence. The second has a faint word at each end.
    inside = np.array([0.5, 0.35, 0.3, 0.02, 0.2, 0.2, 0.01, 0.2])
    tags = np.column_stack([1 - inside, inside / 2, inside / 2])
    first, last, confidences = rough_spans(tags, np.array([0] * 5 + [1] * 3), floor=0.1)
    assert [*zip(first, last, strict=True)] == [(0, 2), (4, 4), (5, 5), (7, 7)]
    assert np.allclose(confidences, [1.15 / 3, 0.2, 0.2, 0.2])


def test_a_complaint_that_an_aspect_accounts_for_is_not_doubled():
    cold, faint = Candidate(FIRST_WORDS, 0.9, NEGATIVE), Candidate(LATER_WORDS, 0.2, NEGATIVE)
    aspects, links = [Candidate(SOUP, 0.9, NEGATIVE)], {SOUP: [cold]}
    assert opinions(0.9, 0, aspects, [cold], links, [faint]) == [(SOUP, FIRST_WORDS, NEGATIVE)]


def test_praise_for_an_aspect_does_not_hide_a_complaint_beside_it():
    hot = Candidate(FIRST_WORDS, 0.9, POSITIVE)
    assert opinions(0.9, 0.9, [Candidate(SOUP, 0.9, POSITIVE)], [hot], {SOUP: [hot]}) == [
        (SOUP, FIRST_WORDS, POSITIVE),
        (NO_SPAN, NO_SPAN, NEGATIVE),
    ]


def test_words_that_disagree_about_one_aspect_keep_their_own_polarities():
    words = [Candidate(FIRST_WORDS, 0.9, POSITIVE), Candidate(LATER_WORDS, 0.9, NEGATIVE)]
    assert opinions(0.9, 0.9, [Candidate(SOUP, 0.9, NEGATIVE)], words, {SOUP: words}) == [
        (SOUP, FIRST_WORDS, POSITIVE),
        (SOUP, LATER_WORDS, NEGATIVE),
    ]


def test_words_alone_make_no_opinion_in_a_sentence_that_holds_none():
    assert opinions(0.05, 0.05, words=[Candidate(FIRST_WORDS, 0.9, NEGATIVE)]) == []


def test_an_opinion_takes_its_likeliest_category_or_none():
    lists = [[0.3, 0.8, 0.5], [], [0.1, 0.02], [0.1, 0.09, 0.08]]
    places = likeliest_categories(np.concatenate(lists), [*map(len, lists)])
    assert places.tolist() == [1, -1, -1, 0]
