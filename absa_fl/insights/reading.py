"""Has a model read a collection, and analyses what it says."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from statistics import mode

from absa_fl.data.rows import Row
from absa_fl.errors import AbsaError
from absa_fl.insights.analysis import Analysis, analyse, find_themes, unused_terms
from absa_fl.insights.collection import Collection
from absa_fl.insights.mentions import NamedAspects, found_mentions, named_mentions
from absa_fl.insights.spelling import term_key
from absa_fl.insights.term_vectors import term_vectors
from absa_fl.insights.theme_file import ThemeRules
from absa_fl.insights.themes import sort_into_themes
from absa_fl.prediction.finder import AspectFinder
from absa_fl.prediction.notes import remedy_for
from absa_fl.prediction.predictor import Predictor

# Takes the rows, and yields them in a form that shows the progress.
Counting = Callable[[list[Row]], AbstractContextManager[Iterable[Row]]]


def read_and_analyse(
    predictor: Predictor,
    collection: Collection,
    rules: ThemeRules,
    aspects: NamedAspects,
    threshold: float | None,
    counting: Counting,
) -> Analysis:
    """Look for the named `aspects`, or without any, let the model find its own."""
    collection = _readable(predictor, collection)
    with counting(collection.rows) as rows:
        if aspects:
            mentions = list(named_mentions(predictor, aspects, rows))
        else:
            mentions = list(found_mentions(AspectFinder(predictor.bundle, threshold), rows))
    if aspects:
        leaders = {term_key(term): term_key(name) for name, own in aspects.items() for term in own}
        themes = sort_into_themes(mentions, leaders, rules, list(aspects))
    else:
        themes = find_themes(collection, mentions, partial(term_vectors, predictor.bundle), rules)
    return analyse(collection, themes, unused_terms(rules, mentions))


def _readable(predictor: Predictor, collection: Collection) -> Collection:
    """Leave out the reviews whose polarity would be a guess."""
    reasons = [predictor.why_unreadable(row.text) for row in collection.rows]
    if all(reasons):
        reason = mode(reasons)
        raise AbsaError(
            f"The reviews in {collection.request.file} are {reason}. {remedy_for(reason)}"
        )
    return collection.without(reasons)
