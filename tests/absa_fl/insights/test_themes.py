"""From terms to themes: spelling, meaning, the user's file, and one count for each review."""

from functools import partial

import numpy as np
import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Mention
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.insights import themes as grouping
from absa_fl.insights.analysis import analyse
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from absa_fl.insights.mentions import JudgedMention, found_mentions
from absa_fl.insights.reading import term_vectors
from absa_fl.insights.theme_file import ThemeRules, read_theme_file, term_key
from absa_fl.insights.themes import NEGATIVE, NEUTRAL, POSITIVE, SHOWN_THEMES, sort_into_themes
from absa_fl.model.loaded import LoadedModel

LEADERS = {"waiter": "staff", "wait": "staff", "soup": "food"}
TERMS = ["staff"] * 4 + ["food"] * 3 + ["Waiters", "waiter", "wait", "soup", "price"]


def said(review, term, polarity=POSITIVE):
    return JudgedMention(review, term, (0, len(term)), (0, 99), polarity, 1.0)


def themes_under(text, tmp_path):
    (file := tmp_path / "themes.toml").write_text(text)
    mentions = [said(review, term) for review, term in enumerate(TERMS)]
    themes = sort_into_themes(mentions, LEADERS, read_theme_file(file)).shown
    return {theme.name: " ".join(theme.terms) for theme in themes}


@pytest.mark.parametrize(
    "spellings",
    [
        ("waiter", "Waiters", "the waiter", "waiter's"),
        ("battery", "BATTERIES"),
        ("touchpad", "touch pad", "Touch-Pads"),
        ("dish", "dishes"),
        ("glass", "glasses"),
        ("cookie", "cookies"),
        ("potato", "potatoes"),
        ("café", "cafe\u0301s"),
    ],
)
def test_spellings_of_one_term(spellings):
    assert len(set(map(term_key, spellings))) == 1


def test_other_terms_stay_apart():
    terms = ["os", "o", "wine", "win", "wait", "waiter", "房间", "房", "-", "/"]
    assert len(set(map(term_key, terms))) == len(terms)


def test_near_terms_share_the_commonest_ones_cluster(monkeypatch):
    monkeypatch.setattr(grouping, "_CLUSTERED", 3)
    monkeypatch.setattr(grouping, "_EMBEDDED", 5)
    places = {"staff": [1, 0, 0], "soup": [0, 1, 0], "owner": [0.8, 0, 0.6]}
    places |= {"broth": [0, 0.6, -0.8], "car": [-1, 0, 0]}
    terms = [term for count, term in enumerate(reversed(places), 2) for _ in range(count)]
    leaders = grouping.group_terms(
        (Mention(term, term, 0) for term in [*terms, "corn soup", "lift", "waiters"]),
        lambda uses, _: np.array([places[own[0].aspect] for own in uses], dtype=float),
    )
    assert leaders == {
        "staff": "staff",
        "waiter": "staff",
        "owner": "staff",
        "soup": "soup",
        "broth": "soup",
        "car": "car",
        "cornsoup": "soup",
        "lift": "lift",
    }


def test_a_terms_vector_depends_neither_on_its_batch_nor_on_the_order(lexicon_run):
    bundle = LoadedModel.load(lexicon_run, "cpu", "fp32")
    uses = [
        [Mention("the soup", "soup", 4), Mention("we went home " * 40 + "soup", "soup", 520)],
        [Mention("the bouillabaisse was stale", "bouillabaisse", 4)],
        [Mention("我 的 房间 很 干净", "房间", 4)],
    ]
    embed = partial(term_vectors, bundle, leading=3)
    vectors = embed(uses)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1)
    assert (vectors @ vectors.T)[np.triu_indices(3, 1)].max() < 0.9
    assert embed([own[::-1] for own in uses[::-1]])[::-1] == pytest.approx(vectors, abs=1e-5)


def test_a_review_counts_once_on_the_side_of_most_mentions():
    polarities = [[NEGATIVE] * 8, [POSITIVE, NEGATIVE], [POSITIVE, NEUTRAL, NEUTRAL]]
    mentions = [said(n, "waiter", one) for n, own in enumerate(polarities) for one in own]
    (theme,) = sort_into_themes(mentions, {}, ThemeRules()).shown
    assert [one.polarity for one in theme.stances] == [NEGATIVE, NEUTRAL, POSITIVE]


def test_a_phrase_counts_once_in_a_review_and_keeps_its_negation(lexicon_run):
    texts = ["the waiter was not very rude . the waiter was not very rude", "waiter not very rude"]
    collection = collect_reviews([Row(1, text) for text in texts], ColumnChoices("r.csv"))
    finder = AspectFinder(LoadedModel.load(lexicon_run))
    mentions = list(found_mentions(finder, collection.rows))
    assert len(mentions) == 3
    (theme,) = analyse(collection, sort_into_themes(mentions, {}, ThemeRules()), []).result.themes
    assert [dict(phrase) for phrase in theme.complaints] == [
        {"term": "waiter", "opinion": "not very rude", "reviews": 2}
    ]


def test_small_themes_are_left_out_and_a_diffuse_one_is_named_so():
    mentions = [said(n, f"term{n}") for n in range(SHOWN_THEMES + 9)]
    themes = sort_into_themes(mentions, {f"term{n}": "term0" for n in range(5)}, ThemeRules())
    assert (len(themes.shown), themes.left_out) == (SHOWN_THEMES, 5)
    assert themes.shown[0].name == "term0 and others"


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("", {}),
        ('[themes]\nTeam = ["staff"]', {"staff": None, "Team": "staff waiters waiter wait"}),
        (
            '[themes]\nTeam = "Staff and others"',
            {"staff": None, "Team": "staff waiters waiter wait"},
        ),
        (
            '[themes]\nMenu = ["food", "prices"]',
            {"food": None, "price": None, "Menu": "food soup price"},
        ),
        ('[themes]\nSpeed = ["wait"]', {"staff": "staff waiters waiter", "Speed": "wait"}),
        ('[themes]\nfood = ["price"]', {"price": None, "food": "food soup price"}),
        ('[themes]\nParking = ["garage"]', {"Parking": ""}),
        ('version = 1\nignore = ["Waiter", "price"]', {"staff": "staff wait", "price": None}),
        ('ignore = ["food"]', {"food": None, "soup": "soup"}),
    ],
)
def test_the_users_file_renames_merges_moves_and_ignores(text, changed, tmp_path):
    found = {"staff": "staff waiters waiter wait", "food": "food soup", "price": "price"}
    expected = {name: terms for name, terms in (found | changed).items() if terms is not None}
    assert themes_under(text, tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[themes]\nWait time = ['wait']", "line 2.*needs quotes"),
        ("Team = ['staff']", "unknown setting team.*\\[themes\\]"),
        ("[themes]\nTeam = [1]", "Team should be a list"),
        ("[themes]\nA = ['waiter']\nB = ['Waiters']", "'Waiters' under A and B"),
        ("[themes]\nA = ['staff']\nignore = ['wait']", "Move it above"),
        ("version = 2", "version 2. Upgrade"),
    ],
)
def test_a_faulty_file_names_its_fault(text, message, tmp_path):
    with pytest.raises(AbsaError, match=message):
        themes_under(text, tmp_path)
