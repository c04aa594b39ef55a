"""Finds aspects and whole opinions, from what the heads say. Any runtime can supply their logits.

Exact spans miss most complaints. So the sentence is first asked whether it holds a complaint or
praise at all, and one that no confident span accounts for is still an opinion.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints, ranges, softmax, starts
from absa_fl.data.aspects import Span
from absa_fl.data.document import NEGATIVE, POSITIVE, overlap
from absa_fl.tasks.found import (
    NO_SPAN,
    OPINION_THRESHOLD,
    WHOLE_COLUMNS,
    YES,
    Found,
    WordSpans,
    likely_spans,
    rough_spans,
)
from absa_fl.tasks.inputs import HeadNumber

# Dev data of trades that the base has not seen chose these.
SENTENCE_THRESHOLDS = {NEGATIVE: 0.3, POSITIVE: 0.6}  # For a sentence to hold such an opinion.
FAINTEST_WORD = 0.1  # For a word to be in a rough span.

_MOST_OPINIONS = 16  # In one example. Each is tried with every aspect.
_SENTENCE_HEADS = {NEGATIVE: HeadNumber.COMPLAINT, POSITIVE: HeadNumber.PRAISE}

# It takes a head's number and units [U, 5], each an example, a span and a partner's span.
HeadLogits = Callable[[int, Ints], Floats]


class Candidate(NamedTuple):
    """A span that may be an aspect, or opinion words."""

    span: Span
    confidence: float
    polarity: int


class Reading(NamedTuple):
    """What the heads say about one sentence."""

    holds: dict[int, float]  # The probability of a complaint and of praise, by polarity.
    aspects: list[Candidate]
    words: list[Candidate]
    rough_words: list[Candidate]  # They serve an opinion that has no others.
    links: dict[Span, list[Candidate]]  # The words that judge each aspect.


class WholeOpinion(NamedTuple):
    """An opinion that has been found. A missing span is `NO_SPAN`."""

    aspect: Span
    words: Span
    polarity: int
    confidence: float


def find(
    logits_of: HeadLogits, words: Ints, thresholds: Floats, implicit: bool, has_words: bool
) -> Found:
    """Tag the words, link the spans that follow from the tags, and judge them.

    The whole opinions get no category here.

    Args:
        logits_of: Asks a head about some units of this batch.
        words: A unit for each word of the B examples, [W, 5].
        thresholds: Each example's least confidences of an aspect, [B, T].
        implicit: Whether the model has learnt opinions that name no aspect.
        has_words: Whether it has learnt opinion words.
    """

    def probabilities(head: int, units: Ints) -> Floats:
        return softmax(logits_of(head, units))

    def in_tokens(spans: WordSpans) -> tuple[Ints, Floats]:
        return np.column_stack([words[spans.first, :2], words[spans.last, 2]]), spans.confidences

    owners, tags = words[:, 0], probabilities(HeadNumber.ASPECT_TAG, words)
    aspects, confidences = in_tokens(likely_spans(tags, owners, thresholds.min()))
    tags = probabilities(HeadNumber.OPINION_TAG, words)
    least, faintest = (OPINION_THRESHOLD, FAINTEST_WORD) if has_words else (np.inf, np.inf)
    opinions, sureness = in_tokens(likely_spans(tags, owners, least))

    # Each aspect is tried with the likeliest opinion words of its example.
    order = np.lexsort([-sureness, opinions[:, 0]])
    counts = np.bincount(opinions[order, 0], minlength=len(thresholds))
    tried = counts.clip(max=_MOST_OPINIONS)[aspects[:, 0]]
    of_aspect = np.repeat(np.arange(len(aspects)), tried)
    of_opinion = order[ranges(starts(counts)[aspects[:, 0]], tried)]
    pairs = np.column_stack([aspects[of_aspect], opinions[of_opinion, 1:]])
    linked = probabilities(HeadNumber.LINK, pairs)[:, YES] * sureness[of_opinion]
    kept = linked >= OPINION_THRESHOLD
    links = np.column_stack([of_aspect, pairs[:, 3:]])[kept]
    polarity_logits = logits_of(HeadNumber.POLARITY, _without_partners(aspects))

    examples, firsts, sizes = np.unique(owners, return_index=True, return_counts=True)
    sentences = np.column_stack([words[firsts, :2], words[firsts + sizes - 1, 2]])
    readings = {example: Reading({}, [], [], [], {}) for example in examples.tolist()}
    words_logits = np.zeros((len(opinions), 1))
    if implicit:
        words_logits = logits_of(HeadNumber.WORDS_POLARITY, _without_partners(opinions))
        rough, roughness = in_tokens(rough_spans(tags, owners, faintest))
        rough_logits = logits_of(HeadNumber.WORDS_POLARITY, _without_partners(rough))
        for example, candidate in _candidates(rough, roughness, rough_logits):
            readings[example].rough_words.append(candidate)
        for polarity, head in _SENTENCE_HEADS.items():
            holds = probabilities(head, _without_partners(sentences))[:, YES]
            for reading, probability in zip(readings.values(), holds.tolist(), strict=True):
                reading.holds[polarity] = probability
    all_aspects = _candidates(aspects, confidences, polarity_logits)
    all_words = _candidates(opinions, sureness, words_logits)
    for example, aspect in all_aspects:
        readings[example].aspects.append(aspect)
    for example, candidate in all_words:
        readings[example].words.append(candidate)
    for first, second in zip(of_aspect[kept].tolist(), of_opinion[kept].tolist(), strict=True):
        example, aspect = all_aspects[first]
        readings[example].links.setdefault(aspect.span, []).append(all_words[second][1])

    rows = [
        (example, place, *opinion.aspect, *opinion.words, opinion.polarity, -1, opinion.confidence)
        for example, reading in readings.items()
        for place, threshold in enumerate(thresholds[example].tolist())
        for opinion in whole_opinions(reading, threshold)
    ]
    table = np.array(rows).reshape(-1, WHOLE_COLUMNS + 1)
    return Found(
        aspects, confidences, polarity_logits, links, table[:, :-1].astype(np.int64), table[:, -1]
    )


def whole_opinions(reading: Reading, threshold: float) -> list[WholeOpinion]:
    """Return a sentence's opinions. `threshold` is the least confidence of an aspect."""
    opinions, aspects = [], [a for a in reading.aspects if a.confidence >= threshold]
    for span, confidence, polarity in aspects:
        linked = reading.links.get(span, [])
        # An aspect has its own polarity, unless its words disagree, as in "cheap but bland".
        agree = len({words.polarity for words in linked}) < 2
        opinions += [
            WholeOpinion(span, words.span, polarity if agree else words.polarity, confidence)
            for words in linked
        ] or [WholeOpinion(span, NO_SPAN, polarity, confidence)]

    taken = [span for opinion in opinions for span in (opinion.aspect, opinion.words)]

    def free(candidates: list[Candidate], polarity: int) -> list[Candidate]:
        fitting = (words for words in candidates if words.polarity == polarity)
        return [words for words in fitting if not any(overlap(words.span, s) for s in taken)]

    for polarity, confidence in reading.holds.items():
        if confidence < SENTENCE_THRESHOLDS[polarity]:
            continue
        spans = [words.span for words in free(reading.words, polarity)]
        if not spans and all(opinion.polarity != polarity for opinion in opinions):
            rough = free(reading.rough_words, polarity)
            spans = [max(rough, key=_expected_tokens).span if rough else NO_SPAN]
        opinions += [WholeOpinion(NO_SPAN, span, polarity, confidence) for span in spans]
    return opinions


def _expected_tokens(words: Candidate) -> float:
    return words.confidence * (words.span[1] - words.span[0])


def _without_partners(spans: Ints) -> Ints:
    return np.pad(spans, ((0, 0), (0, 2)))


def _candidates(spans: Ints, confidences: Floats, logits: Floats) -> list[tuple[int, Candidate]]:
    """Return each span's example, and the span with its likeliest polarity."""
    rows = zip(spans.tolist(), confidences.tolist(), logits.argmax(axis=1).tolist(), strict=True)
    return [(example, Candidate((first, after), *rest)) for (example, first, after), *rest in rows]
