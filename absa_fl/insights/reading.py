"""Has a model read a collection, and analyses what it says."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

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
from absa_fl.prediction.notes import REMEDIES, UNREADABLE
from absa_fl.prediction.predictor import Predictor

# Takes the rows, and yields them in a form that shows the progress.
Counting = Callable[[list[Row]], AbstractContextManager[Iterable[Row]]]

_UNREADABLE = "the model cannot read its script"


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
    can_read, rows = predictor.bundle.featurizer().can_read, collection.rows
    unreadable = [place for place, row in enumerate(rows) if not can_read(row.text)]
    if len(unreadable) == len(rows):
        raise AbsaError(
            f"The model's tokenizer cannot read the reviews in {collection.request.file}. "
            + REMEDIES[UNREADABLE]
        )
    return collection.without(unreadable, _UNREADABLE) if unreadable else collection
