"""Extracts the aspects of reviews, and groups them into themes.

The grouping takes each term's vector from the model's own encoder, so it needs no other model.
"""

from collections.abc import Sequence
from functools import partial
from statistics import mode

import numpy as np

from absa_fl.core import console
from absa_fl.core.arrays import Floats, starts
from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories
from absa_fl.data.document import Mention
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import remedy_for
from absa_fl.inference.summary import AspectSummary
from absa_fl.insights.analysis import Analysis, analyse, find_themes
from absa_fl.insights.collection import Collection
from absa_fl.insights.mentions import found_mentions, named_mentions
from absa_fl.insights.theme_file import ThemeRules, term_key
from absa_fl.insights.themes import sort_into_themes
from absa_fl.model.loaded import LoadedModel

_BATCH = 64
_WORDS_WEIGHT = 3  # The mean word counts as so many terms in the centre.


def read_and_analyse(
    predictor: Predictor,
    collection: Collection,
    rules: ThemeRules,
    aspects: AspectSummary | None = None,
    threshold: float | None = None,
    categories: Categories = (),
) -> Analysis:
    """Look for the named `aspects`, or without any, let the model find and file the opinions."""
    collection, model = _readable(predictor, collection), predictor.model
    with console.counting("Reading", collection.rows, len(collection.rows)) as rows:
        if aspects:
            mentions = list(named_mentions(predictor, aspects, rows))
        else:
            mentions = list(found_mentions(AspectFinder(model, threshold, categories), rows))
    if aspects:
        named = aspects.terms
        leaders = {term_key(term): term_key(name) for name in named for term in named[name]}
        themes = sort_into_themes(mentions, leaders, rules, list(named))
    else:
        names = [category.name for category in categories]
        themes = find_themes(collection, mentions, partial(term_vectors, model), rules, names)
    return analyse(collection, themes, rules.unused_terms(mention.term for mention in mentions))


def term_vectors(model: LoadedModel, uses: Sequence[Sequence[Mention]], leading: int) -> Floats:
    """Return unit vectors [terms, d_h], given some `uses` of each term.

    A vector is the mean of the term's tokens a third of the way up the encoder. The upper layers
    have been trained to tell polarities apart, and would group by those.

    What the `leading` terms have in common is taken out, such as being about laptops. A handful
    of terms would then all point away from each other, so their centre includes the mean word.
    """
    listed = sorted(
        ((term, use) for term, of_term in enumerate(uses) for use in of_term),
        key=lambda pair: len(pair[1].text),
    )
    means, mean_words = [], []
    for first in range(0, len(listed), _BATCH):
        batch = [use for _, use in listed[first : first + _BATCH]]
        inputs = model.featurizer.encode(batch, with_aspect=False)
        hidden = model.runtime.lower_states(inputs)
        spans = inputs.spans + starts(inputs.lengths)[:, None]
        means += [hidden[start:end].mean(axis=0) for start, end in spans.tolist()]
        mean_words.append(hidden.mean(axis=0))
    vectors = np.zeros((len(uses), len(means[0])))
    np.add.at(vectors, [term for term, _ in listed], means)
    vectors /= np.array([len(of_term) for of_term in uses])[:, None]
    centre = np.vstack([vectors[:leading], *[np.mean(mean_words, axis=0)] * _WORDS_WEIGHT])
    vectors -= centre.mean(axis=0)
    unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return unit


def _readable(predictor: Predictor, collection: Collection) -> Collection:
    """Leave out the reviews whose polarity would be a guess."""
    reasons = [predictor.why_unreadable(row.text) for row in collection.rows]
    if all(reasons):
        reason = mode(reasons)
        raise AbsaError(
            f"The reviews in {collection.choices.file} are {reason}. {remedy_for(reason)}"
        )
    return collection.without(reasons)
