"""Has a model read a collection, and analyses what it says."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from absa_fl.core.arrays import Floats
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import Mention
from absa_fl.data.rows import Row
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import remedy_for
from absa_fl.insights.analysis import Analysis, analyse, find_themes, unused_terms
from absa_fl.insights.collection import Collection
from absa_fl.insights.mentions import NamedAspects, found_mentions, named_mentions
from absa_fl.insights.theme_file import ThemeRules, term_key
from absa_fl.insights.themes import sort_into_themes
from absa_fl.model.bundle import ModelBundle
from absa_fl.model.classifier import on_host

# MERGED absa_fl.insights.term_vectors:
# A vector for each term, from the model's own encoder, so that no other model is needed.
#
# It is the mean of the term's tokens in a few of its sentences, a third of the way up the encoder.
# The upper layers have been trained to tell polarities apart, and would group by those.

_BATCH = 64
_WORDS_WEIGHT = 3  # The usual word counts as so many terms in the centre.


@torch.inference_mode()
def term_vectors(bundle: ModelBundle, uses: Sequence[Sequence[Mention]], leading: int) -> Floats:
    """Return unit vectors [terms, d_h], given some `uses` of each term.

    What the `leading` terms have in common is taken out, such as being about laptops. A handful
    of terms would then all point away from each other, so their centre includes the usual word.
    """
    encoder, device = bundle.classifier.encoder.eval(), bundle.classifier.device
    featurizer = bundle.featurizer()
    listed = sorted(
        ((term, use) for term, own in enumerate(uses) for use in own), key=lambda u: len(u[1].text)
    )
    vectors, usual_word = np.zeros((len(uses), encoder.config.hidden_size)), []
    for first in range(0, len(listed), _BATCH):
        terms, batch = zip(*listed[first : first + _BATCH], strict=True)
        inputs = featurizer.encode(batch, with_aspect=False)
        places = np.arange(inputs.lengths.max())
        real = places < inputs.lengths[:, None]
        tokens = np.full(real.shape, encoder.config.pad_token_id or 0)
        tokens[real] = inputs.tokens
        ids, mask = (torch.as_tensor(one, device=device).long() for one in (tokens, real))
        hidden = on_host(_lower_states(encoder, ids, mask).float())
        inside = (inputs.spans[:, :1] <= places) & (places < inputs.spans[:, 1:])
        means = np.einsum("bt,btd->bd", inside / inside.sum(axis=1, keepdims=True), hidden)
        np.add.at(vectors, list(terms), means)
        usual_word.append(hidden[real].mean(axis=0))
    vectors /= np.array([len(own) for own in uses])[:, None]
    centre = np.vstack([vectors[:leading], *[np.mean(usual_word, axis=0)] * _WORDS_WEIGHT])
    vectors -= centre.mean(axis=0)
    unit: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return unit


class _Reached(Exception):
    """Ends a forward pass early. Its argument is the output of the last layer that has run."""


def _lower_states(encoder: Any, ids: Tensor, mask: Tensor) -> Tensor:
    """Return the states [B, T, d_h] a third of the way up, and spare the layers above."""
    count = encoder.config.num_hidden_layers
    layer = max(count // 3, 1)

    def stop(_module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        raise _Reached(output[0] if isinstance(output, tuple) else output)

    with ExitStack() as hooks:
        for layers in encoder.modules():  # An encoder whose layers share weights has no such list.
            if isinstance(layers, nn.ModuleList) and len(layers) == count:
                hooks.enter_context(layers[layer - 1].register_forward_hook(stop))
                break
        try:
            output = encoder(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            states: Tensor = output.hidden_states[layer]
        except _Reached as reached:
            (states,) = reached.args
    return states


# MERGED absa_fl.insights.reading:
# (the docstring above is this part's)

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
