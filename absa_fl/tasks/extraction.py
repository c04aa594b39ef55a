"""The task of `--find-aspects`: find a text's aspects, their polarities and their opinions."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise, product
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Ints
from absa_fl.core.errors import ReportableError
from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES, Document, Mention, overlap
from absa_fl.privacy.options import NO_NOISE_ON_SPANS
from absa_fl.tasks.base import LabelledInputs
from absa_fl.tasks.encoding import Featurizer, encode_words
from absa_fl.tasks.found import BEGIN, INSIDE, LINKED, OUTSIDE, UNLINKED
from absa_fl.tasks.inputs import Head, Inputs
from absa_fl.tasks.metrics import (
    COUNTS_SHAPE,
    GOLD,
    PREDICTED,
    RIGHT,
    THRESHOLDS,
    USUAL_THRESHOLD,
    ExtractionScores,
    GoldSpans,
    Scores,
    best_threshold,
)
from absa_fl.tasks.polarity import PolarityTask

# MERGED absa_fl.tasks.span_labels:
# Turns marked texts into the units that a model learns from, and the spans that it is scored on.
#
#     "Hot soup" gives the units:   Hot: O   soup: B   (aspect tags)    soup: positive
#                                   Hot: B   soup: O   (opinion tags)   soup + Hot: linked
#
# A text has units only for what its file has marked, so each site teaches only that.

MAX_UNITS = 2048  # In one window. An ordinary one has about 40.

_NOWHERE = (-1, -1)  # The tokens of a span that the model cannot give.


class _Unit(NamedTuple):
    head: Head
    span: Span  # In tokens.
    label: int
    partner: Span = (0, 0)


def encode_marked(featurizer: Featurizer, texts: Sequence[Document]) -> LabelledInputs:
    inputs, characters = encode_words(featurizer, [one.text for one in texts])
    edges = list(pairwise([0, *np.cumsum(inputs.unit_counts).tolist()]))

    def words() -> Iterator[_Words]:
        return (_Words(inputs.spans[slice(*own)], characters[slice(*own)]) for own in edges)

    by_text = list(map(_unit_table, texts, words()))
    units = np.concatenate([np.empty((0, 6), np.int32), *by_text])
    labelled = replace(
        inputs,
        spans=units[:, :2],
        unit_counts=np.array([*map(len, by_text)], dtype=np.int32),
        partners=units[:, 2:4],
        heads=units[:, 4].astype(np.int8),
    )
    return LabelledInputs(labelled, units[:, 5], GoldSpans.of(texts, words()))


class _Words:
    """The words of one text, by which a span of characters becomes one of tokens."""

    def __init__(self, tokens: Ints, characters: Ints) -> None:
        self.tokens: list[Span] = [(first, after) for first, after in tokens.tolist()]
        self._starts, self._ends = characters.T.tolist()

    def touching(self, span: Span) -> range:
        return range(bisect_right(self._ends, span[0]), bisect_left(self._starts, span[1]))

    def around(self, span: Span) -> Span | None:
        """Return the tokens of the words that the span touches."""
        words = self.touching(span)
        return (self.tokens[words[0]][0], self.tokens[words[-1]][1]) if words else None

    def exactly(self, span: Span) -> Span:
        """Return the span's tokens, if it is made of whole words of this text."""
        words = self.touching(span)
        whole = words and (self._starts[words[0]], self._ends[words[-1]]) == span
        return (whole and self.around(span)) or _NOWHERE

    def owned(self, text: Document) -> Span:
        """Return the tokens at which the window's own aspects can begin."""
        spans = zip(self._starts, self._ends, self.tokens, strict=True)
        own = [tokens for start, end, tokens in spans if start < end and text.owns((start, end))]
        return (own[0][0], own[-1][1]) if own else (0, 0)


def _unit_table(text: Document, words: _Words) -> Ints:
    """Return the text's units, [U, 6]. An example needs one, even if its marks were cut off."""
    units = [*islice(_units(text, words), MAX_UNITS)] or [_Unit(Head.ASPECT_TAG, (0, 1), OUTSIDE)]
    return np.array([(*one.span, *one.partner, one.head, one.label) for one in units], np.int32)


def _units(text: Document, words: _Words) -> Iterator[_Unit]:
    aspects = [one.span for one in text.aspects]
    opinions = list(dict.fromkeys(one.words for one in text.triplets))
    yield from _tags(Head.ASPECT_TAG, aspects, words, text.complete)
    if text.has_words:
        yield from _tags(Head.OPINION_TAG, opinions, words, text.complete)
    for span, label in text.aspects:
        if label is not None and text.owns(span) and (tokens := words.around(span)):
            yield _Unit(Head.POLARITY, tokens, label)
    for aspect, opinion in product(filter(text.owns, aspects), opinions):
        tokens, partner = words.around(aspect), words.around(opinion)
        if tokens and partner:
            about = (one.aspect for one in text.triplets if one.words == opinion)
            linked = any(overlap(aspect, span) for span in about if span)
            yield _Unit(Head.LINK, tokens, LINKED if linked else UNLINKED, partner)


def _tags(head: Head, spans: Sequence[Span], words: _Words, complete: bool) -> Iterator[_Unit]:
    """Tag the words. Of two spans that overlap, the longer one is taught.

    If the marks are incomplete, only they and the word on each side are taught. Those show where
    a span ends, and without any word that is outside, the model would learn to tag all.
    """
    marked: dict[int, int] = {}
    for span in sorted(spans, key=lambda span: span[0] - span[1]):
        own = words.touching(span)
        if own and not marked.keys() & own:
            marked |= dict.fromkeys(own, INSIDE) | {own[0]: BEGIN if span[0] >= 0 else INSIDE}
    for word, tokens in enumerate(words.tokens):
        if complete or marked.keys() & {word - 1, word, word + 1}:
            yield _Unit(head, tokens, marked.get(word, OUTSIDE))


# MERGED absa_fl.tasks.extraction:
# (the docstring above is this part's)

_CELLS = len(POLARITIES) ** 2


class Statistics(NamedTuple):
    """What a node reports about its dev or test data, as the parts of one vector."""

    examples: int
    confusion: Ints  # [3, 3] of the polarities of the true aspects
    counts: Ints  # of `COUNTS_SHAPE`

    def vector(self) -> Ints:
        return np.concatenate([[self.examples], self.confusion.ravel(), self.counts.ravel()])

    @classmethod
    def of(cls, vector: Ints) -> "Statistics":
        confusion = vector[1 : 1 + _CELLS].reshape(len(POLARITIES), -1)
        return cls(int(vector[0]), confusion, vector[1 + _CELLS :].reshape(COUNTS_SHAPE))


class ExtractionTask(PolarityTask):
    """An example is a window of a text. span_labels.py shows its units.

    Each of the four kinds of unit has three classes, so all share one table of logits, and their
    joint loss is the plain sum. The `classes` are those of the polarity units.
    """

    finds_aspects = True
    max_units = MAX_UNITS
    most_examples = 4096

    def encode(self, featurizer: Featurizer, mentions: Sequence[Mention]) -> Inputs:
        """Encode given aspects, for `predict`. The model reads the text alone, as in training."""
        return featurizer.encode(mentions, with_aspect=False).with_heads(Head.POLARITY)

    def encode_labelled(self, featurizer: Featurizer, rows: Sequence[Document]) -> LabelledInputs:
        return encode_marked(featurizer, rows)

    def noise_rate(self, label_epsilon: float | None) -> float:
        if label_epsilon is not None:
            raise ReportableError(NO_NOISE_ON_SPANS)
        return 0

    @property
    def statistics_shape(self) -> tuple[int, ...]:
        return (1 + _CELLS + int(np.prod(COUNTS_SHAPE)),)

    def could_count(self, statistics: Ints, examples: int) -> bool:
        told = Statistics.of(statistics)
        most_right = np.minimum(told.counts[..., PREDICTED], told.counts[..., GOLD])
        return told.examples == examples and bool((told.counts[..., RIGHT] <= most_right).all())

    def best_threshold(self, statistics: Sequence[Ints]) -> float:
        return best_threshold([Statistics.of(one).counts for one in statistics])

    def scores(
        self,
        statistics: Sequence[Ints],
        noise_rates: Sequence[float],
        threshold: float = USUAL_THRESHOLD,
    ) -> Scores:
        total = Statistics.of(np.sum(statistics, axis=0))
        counts = total.counts[np.abs(THRESHOLDS - threshold).argmin()]
        return ExtractionScores.of_counts(total.confusion, counts, threshold)


EXTRACTION = ExtractionTask()
