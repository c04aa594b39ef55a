"""Files opinions under a list of categories, from the category head's vectors for both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.data.aspects import Span
from absa_fl.data.prose import words_at
from absa_fl.tasks.found import Found, Whole

CATEGORY_THRESHOLD = 0.2  # An opinion whose categories have less in all fits none.

_SHARPNESS, _OFFSET = 12.0, -4.0  # They turn a similarity into a logit.
_EXAMPLES_GAIN, _RIDGE = 0.6, 1.0

_Vectors = TypeVar("_Vectors", bound=Any)  # Of NumPy or of torch.

# It takes units [U, 5], and gives the logits of each one's list, end to end, and their numbers.
ListLogits = Callable[[Ints], tuple[Floats, Ints]]


class Statement(NamedTuple):
    """An opinion as the category head reads it. Its spans count the characters of its sentence."""

    sentence: str
    aspect: Span | None = None
    words: Span | None = None

    @property
    def term(self) -> str:
        return words_at(self.sentence, self.aspect) if self.aspect else ""


def category_logits(opinions: _Vectors, names: _Vectors) -> _Vectors:
    """Return the logits [U, K] that each of the `opinions` belongs under each of the `names`."""
    logits: _Vectors = _SHARPNESS * opinions @ names.T + _OFFSET
    return logits


def filed(found: Found, logits_of: ListLogits) -> Found:
    """Give each whole opinion its category, as a place in its list, or -1 if it fits none."""
    if not len(found.whole):
        return found
    units = category_units(
        found.whole[:, Whole.EXAMPLE], found.whole[:, Whole.ASPECT : Whole.POLARITY]
    )
    units, places = np.unique(units, axis=0, return_inverse=True)
    logits, counts = logits_of(units)
    whole = found.whole.copy()
    whole[:, Whole.CATEGORY] = likeliest_categories(_sigmoid(logits), counts)[places]
    return replace(found, whole=whole)


def file_vectors(opinions: Floats, names: Floats) -> Ints:
    """Do as `filed`, for opinions whose vectors are at hand and that all have one list."""
    probabilities = _sigmoid(category_logits(opinions, names))
    return likeliest_categories(probabilities.ravel(), np.full(len(opinions), len(names)))


def category_units(examples: Ints, spans: Ints) -> Ints:
    """Return the category head's units [J, 5] for opinions with these aspects and words, [J, 4].

    An example's first token stands for a missing aspect.
    """
    units = np.column_stack([examples, spans])
    units[:, 2] = units[:, 2].clip(min=1)
    return units


def likeliest_categories(probabilities: Floats, counts: Ints) -> Ints:
    """Return each opinion's category as a place in its list, or -1 if it fits none.

    `probabilities` has each opinion's whole list, end to end, and `counts` the lists' lengths.
    """
    lists = np.zeros((len(counts), np.max(counts, initial=1)))
    lists[np.arange(lists.shape[1]) < np.asarray(counts)[:, None]] = probabilities
    return np.where(lists.sum(axis=1) >= CATEGORY_THRESHOLD, lists.argmax(axis=1), -1)


def with_examples(names: Floats, examples: Floats, counts: Sequence[int]) -> Floats:
    """Move each category's vector towards what sets its examples apart from the others.

    That direction is a ridge regression from the `examples`, which are opinion vectors, to their
    categories. `counts` has their number for each of the `names`.
    """
    features = examples - examples.mean(axis=0)
    targets = np.eye(len(names)).repeat(counts, axis=0)
    gram = features.T @ features + _RIDGE * np.eye(features.shape[1])
    moved: Floats = names + _EXAMPLES_GAIN * np.linalg.solve(gram, features.T @ targets).T
    return moved


def _sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities
