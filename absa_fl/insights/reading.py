"""Extracts the aspects of reviews, and groups them into themes. This is the part that needs torch.

The grouping takes each term's vector from the model's own encoder, so it needs no other model.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.core import console
from absa_fl.core.arrays import Floats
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
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import on_host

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
    collection, bundle = _readable(predictor, collection), predictor.bundle
    with console.counting("Reading", collection.rows, len(collection.rows)) as rows:
        if aspects:
            mentions = list(named_mentions(predictor, aspects, rows))
        else:
            mentions = list(found_mentions(AspectFinder(bundle, threshold, categories), rows))
    if aspects:
        named = aspects.terms
        leaders = {term_key(term): term_key(name) for name in named for term in named[name]}
        themes = sort_into_themes(mentions, leaders, rules, list(named))
    else:
        names = [category.name for category in categories]
        themes = find_themes(collection, mentions, partial(term_vectors, bundle), rules, names)
    return analyse(collection, themes, rules.unused_terms(mention.term for mention in mentions))


@torch.inference_mode()
def term_vectors(bundle: ModelBundle, uses: Sequence[Sequence[Mention]], leading: int) -> Floats:
    """Return unit vectors [terms, d_h], given some `uses` of each term.

    A vector is the mean of the term's tokens a third of the way up the encoder. The upper layers
    have been trained to tell polarities apart, and would group by those.

    What the `leading` terms have in common is taken out, such as being about laptops. A handful
    of terms would then all point away from each other, so their centre includes the mean word.
    """
    encoder, device = bundle.classifier.encoder.eval(), bundle.classifier.device
    featurizer = bundle.featurizer()
    listed = sorted(
        ((term, use) for term, of_term in enumerate(uses) for use in of_term),
        key=lambda pair: len(pair[1].text),
    )
    vectors, mean_words = np.zeros((len(uses), encoder.config.hidden_size)), []
    for first in range(0, len(listed), _BATCH):
        terms, batch = zip(*listed[first : first + _BATCH], strict=True)
        inputs = featurizer.encode(batch, with_aspect=False)
        places = np.arange(inputs.lengths.max())
        real = places < inputs.lengths[:, None]
        tokens = np.full(real.shape, encoder.config.pad_token_id or 0)
        tokens[real] = inputs.tokens
        ids, mask = (torch.as_tensor(array, device=device).long() for array in (tokens, real))
        hidden = on_host(_lower_states(encoder, ids, mask).float())
        inside = (inputs.spans[:, :1] <= places) & (places < inputs.spans[:, 1:])
        means = np.einsum("bt,btd->bd", inside / inside.sum(axis=1, keepdims=True), hidden)
        np.add.at(vectors, list(terms), means)
        mean_words.append(hidden[real].mean(axis=0))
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


class _LayerReached(Exception):
    """Ends a forward pass early. Its argument is the output of the last layer that has run."""


def _lower_states(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """Return the states [B, T, d_h] a third of the way up, and spare the layers above."""
    count = encoder.config.num_hidden_layers
    layer = max(count // 3, 1)

    def stop(_module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        raise _LayerReached(output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for layers in encoder.modules():  # An encoder whose layers share weights has no such list.
            if isinstance(layers, nn.ModuleList) and len(layers) == count:
                hooks.enter_context(layers[layer - 1].register_forward_hook(stop))
                break
        try:
            output = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            states: Tensor = output.hidden_states[layer]
        except _LayerReached as reached:
            (states,) = reached.args
    return states
