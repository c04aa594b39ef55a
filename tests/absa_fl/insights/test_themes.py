"""From opinions to themes: spellings, names, the user's file, and one count for each review."""

import numpy as np
import pytest

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Category
from absa_fl.data.document import NEGATIVE, NEUTRAL, POSITIVE
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.results import ExtractedText, FoundOpinion
from absa_fl.insights import discovery
from absa_fl.insights.filing import Filer
from absa_fl.insights.mentions import JudgedMention, found_mentions
from absa_fl.insights.names import ClusterNames
from absa_fl.insights.theme_file import ThemeRules, read_theme_file, term_key
from absa_fl.insights.themes import themes_of_aspects, themes_of_opinions
from absa_fl.insights.vectors import OpinionVectors
from absa_fl.model.loaded import LoadedModel
from absa_fl.tasks.categories import Statement
from tests.absa_fl.insights.conftest import analysis_of
from tests.support.opinions import some_reviews

# Where each term lies. Its opinions are put there, whatever the model would say.
PLACES = {"staff": 0, "waiter": 0, "wait": 0, "food": 1, "soup": 1, "price": 2}
TERMS = ["staff"] * 4 + ["food"] * 3 + ["Waiters", "waiter", "wait", "soup", "price"]


def said(review, term, polarity=POSITIVE, start=0):
    span, statement = (start, start + len(term)), Statement(f"the {term}", (4, 4 + len(term)))
    return JudgedMention(review, term, span, (0, 99), polarity, 1.0, statement=statement)


def rules_in(text, tmp_path):
    (file := tmp_path / "themes.toml").write_text(text)
    return read_theme_file(file)


@pytest.fixture
def filer(lexicon_run):
    vectors = OpinionVectors(LoadedModel.load(lexicon_run))
    for term in TERMS:
        vectors.add(said(0, term).statement, np.eye(32)[PLACES[term_key(term)]])
    return Filer(vectors)


def themes_under(rules, filer):
    mentions = [said(review, term) for review, term in enumerate(TERMS)]
    return {t.name: " ".join(t.terms) for t in themes_of_opinions(mentions, filer, rules).shown}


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


@pytest.mark.parametrize("run", ["lexicon_run", "opinion_run"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_an_opinions_vector_depends_neither_on_its_batch_nor_on_the_order(run, precision, request):
    model = LoadedModel.load(request.getfixturevalue(run), "cpu", precision)
    statements = [
        Statement("the soup was lovely", (4, 8), (13, 19)),
        Statement("we went home " * 40 + "soup", (520, 524)),
        Statement("the soup was lovely", None, (13, 19)),
        Statement("我 的 房间 很 干净", (4, 6)),
        Statement("\u200b"),
    ]
    vectors = model.opinion_vectors(statements)
    assert len(np.unique(vectors.round(3), axis=0)) == len(statements)
    alone = [model.opinion_vectors([statement])[0] for statement in statements]
    assert np.array(alone) == pytest.approx(vectors, abs=0.05 if precision == "bf16" else 1e-5)


def test_extraction_gives_the_vectors_that_a_second_reading_would(opinion_run):
    model, rows = LoadedModel.load(opinion_run), [Row(1, text) for text in some_reviews(40)]
    results = list(AspectFinder(model, with_vectors=True).extract(rows))
    statements = [item.statement for result in results for item in found_mentions(0, result)]
    kept = [opinion.vector for result in results for opinion in result.opinions]
    assert len(kept) > 40
    assert np.array(kept) == pytest.approx(model.opinion_vectors(statements), abs=1e-6)


def test_the_order_of_the_reviews_changes_no_theme(opinion_run):
    model, rows = LoadedModel.load(opinion_run), [Row(1, text) for text in some_reviews(100)]
    results = enumerate(AspectFinder(model).extract(rows))
    mentions = [item for review, result in results for item in found_mentions(review, result)]
    first, second = (
        themes_of_opinions(order, Filer(OpinionVectors(model)), ThemeRules()).categories
        for order in (mentions, mentions[::-1])
    )
    assert len(first) == 4
    assert first == second


@pytest.mark.parametrize(
    ("sentences", "words"),
    [
        (["the [Lifts] stuck", "a [lift] broke", "the [lift] is slow"], ["lift"]),
        (["the [1] star", "a [24/7] noise", "my [1] wish"], []),
        (["the [soup]", "the [cold soup]", "the [tea]", "the [pie]", "the [ham]"], ["soup", "tea"]),
        (["we were stuck", "stuck again", "so it got stuck"], ["stuck"]),
        (["we were stuck", "too salty", "nobody came", "what a racket"], []),
    ],
)
def test_a_cluster_is_named_after_words_that_it_shares(sentences, words, filer):
    def statement(marked):
        span = (marked.index("["), marked.index("]") - 1) if "[" in marked else None
        return Statement(marked.replace("[", "").replace("]", ""), span)

    names = ClusterNames(filer, [*map(statement, sentences)], np.ones(len(sentences), dtype=int))
    assert names.name(np.arange(len(sentences))).words == words


def test_terms_beyond_the_limit_join_a_cluster_and_small_themes_are_left_out(filer, monkeypatch):
    monkeypatch.setattr(discovery, "_TERMS", 2)
    assert themes_under(ThemeRules(), filer) == {
        "Staff": "staff waiters waiter wait",
        "Food": "food soup",
    }
    monkeypatch.setattr(discovery, "MOST_FOUND", 1)
    themes = themes_of_opinions([said(n, t) for n, t in enumerate(TERMS)], filer, ThemeRules())
    assert (len(themes.shown), themes.left_out, len(themes.unplaced)) == (1, 1, 5)


@pytest.mark.parametrize(
    ("polarity", "nearness", "names"),
    [(NEGATIVE, 0.3, ["Pool", "Lift"]), (NEGATIVE, 0.9, ["Pool"]), (POSITIVE, 0.3, ["Pool"])],
)
def test_a_common_complaint_stays_only_with_its_synonyms(polarity, nearness, names, lexicon_run):
    filer = Filer(OpinionVectors(LoadedModel.load(lexicon_run)))
    filer.comparable = lambda vectors: vectors.astype(float)
    filer.vectors.add(said(0, "pool").statement, np.array([1.0, 0]))
    filer.vectors.add(said(0, "lift").statement, np.array([nearness, (1 - nearness**2) ** 0.5]))
    mentions = [said(n, term, polarity) for n, term in enumerate(["pool"] * 30 + ["lift"] * 20)]
    assert [t.name for t in themes_of_opinions(mentions, filer, ThemeRules()).shown] == names


def test_a_review_counts_once_on_the_side_of_most_mentions_and_for_any_complaint():
    polarities = [[NEGATIVE] * 8, [POSITIVE, NEGATIVE], [POSITIVE, NEUTRAL, NEUTRAL]]
    mentions = [
        said(review, "waiter", polarity, start)
        for review, own in enumerate(polarities)
        for start, polarity in enumerate(own)
    ]
    (theme,) = themes_of_aspects(mentions, {"waiter": ["waiter"]}, ThemeRules()).shown
    assert [stance.polarity for stance in theme.stances] == [NEGATIVE, NEUTRAL, POSITIVE]
    assert theme.complaining.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "words", "read"),
    [
        ("rice was not very fresh", "fresh", "not very fresh"),
        ("rice wasn’t fresh", "wasn", "wasn’t"),
        ("it doesn't work", "t work", "doesn't work"),
        ("it's stale", "stale", "stale"),
    ],
)
def test_opinion_words_keep_their_negation_and_whole_words(text, words, read):
    span = text.rindex(words), text.rindex(words) + len(words)
    opinion = FoundOpinion("negative", 1.0, None, None, span, (0, len(text)))
    (mention,) = found_mentions(0, ExtractedText(Row(1, text), opinions=[opinion]))
    assert text[slice(*mention.opinions[0])] == read


def test_a_phrase_is_listed_only_if_several_reviews_have_it():
    texts = ["bed bad, bed bad"] * 3 + ["bed dire, bed dire"] * 2 + ["bed good"] * 2
    (theme,) = analysis_of([(text, {}) for text in texts]).result.themes
    assert [dict(item) for item in theme.complaints] == [
        {"term": "bed", "opinion": "bad", "reviews": 3}
    ]
    assert theme.praise == []


def test_praise_that_the_model_now_and_then_misjudges_is_no_complaint():
    analysis = analysis_of([("bed good", {})] * 10)
    for stance in analysis.themes[0].stances[:3]:
        stance.mentions[0] = stance.mentions[0]._replace(polarity=NEGATIVE)
    (theme,) = analysis.result.themes
    assert (theme.complaints, theme.praise[0].reviews) == ([], 7)


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        ("", {}),
        (
            '[themes]\nTeam = "Staff and others"',
            {"Team": "staff", "Staff": None, "Waiter": "waiters waiter wait"},
        ),
        (
            '[themes]\nMenu = ["soups", "prices"]',
            {"Food": "food", "Price": None, "Menu": "soup price"},
        ),
        ('[themes]\nSpeed = ["wait"]', {"Staff": "staff waiters waiter", "Speed": "wait"}),
        (
            '[themes]\nfood = ["price"]',
            {"Price": None, "Food": None, "food": "food price", "Soup": "soup"},
        ),
        ('[themes]\nParking = ["garage"]', {"Parking": ""}),
        ('version = 1\nignore = ["Waiter", "price"]', {"Staff": "staff wait", "Price": None}),
    ],
)
def test_the_users_themes_take_their_own_terms_and_no_others(text, changed, filer, tmp_path):
    found = {"Staff": "staff waiters waiter wait", "Food": "food soup", "Price": "price"}
    expected = {name: terms for name, terms in (found | changed).items() if terms is not None}
    assert themes_under(rules_in(text, tmp_path), filer) == expected


def test_a_found_theme_never_takes_the_name_of_a_category(filer):
    own = Category(name="Food"), Category(name="food (other)")
    mentions = [said(review, term) for review, term in enumerate(TERMS)]
    themes = themes_of_opinions(mentions, filer, ThemeRules(), own, are_filed=True)
    names = ["Food", "food (other)", "Staff", "Food (other) (other)", "Price"]
    assert [theme.name for theme in themes.shown] == names
    assert [category.name for category in themes.categories] == names


def test_a_named_aspect_takes_its_spellings_into_the_users_theme(tmp_path):
    mentions = [said(review, term) for review, term in enumerate(["tv", "screen", "lid", "fan"])]
    aspects = {"screen": ["screen", "tv"], "lid": ["lid"], "cooler": ["cooler", "fan"]}
    rules = rules_in('ignore = ["cooler"]\n[themes]\nPanel = ["screen"]', tmp_path)
    themes = themes_of_aspects(mentions, aspects, rules).shown
    assert {theme.name: theme.terms for theme in themes} == {
        "Panel": ["tv", "screen"],
        "lid": ["lid"],
    }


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
        rules_in(text, tmp_path)
