"""Asks the model what each review mentions, and with which polarity."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.data.sentences import sentence_around, sentence_spans
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.summary import AspectSummary
from absa_fl.tasks.base import Decision

_NEGATION = re.compile(
    r"(?i)\b(?:not|never|no|hardly|too|\w+n['\u2019]t)\s+(?:(?:very|so|too|that|as|really)\s+)?$"
)
_NEGATION_REACH = 25


class JudgedMention(NamedTuple):
    """An opinion in a review. If it names no aspect, its `term` and its `span` are empty."""

    review: int  # Its place in the collection.
    term: str  # As the review spells it, less any markup.
    span: Span
    sentence: Span
    polarity: int  # An index into POLARITIES.
    confidence: float  # That both the span and the polarity are right.
    opinions: Sequence[Span] = ()
    category: str | None = None


def found_mentions(finder: AspectFinder, rows: Iterable[Row]) -> Iterator[JudgedMention]:
    """Yield the opinions that the model finds by itself."""
    for place, result in enumerate(finder.extract(rows)):
        text = result.text
        decisions = {aspect.span: aspect.decision for aspect in result.aspects}
        for group in result.grouped_opinions():
            first = group[0]
            span, confidence = first.aspect or (first.start, first.start), first.confidence
            if first.aspect:
                confidence *= decisions[first.aspect].probabilities[first.polarity]
            yield JudgedMention(
                review=place,
                term=words_at(text, span),
                span=span,
                sentence=first.sentence,
                polarity=POLARITIES.index(first.polarity),
                confidence=confidence,
                opinions=[_with_negation(text, item.words) for item in group if item.words],
                category=first.category,
            )


def named_mentions(
    predictor: Predictor, aspects: AspectSummary, rows: Iterable[Row]
) -> Iterator[JudgedMention]:
    """Yield each occurrence of the named `aspects`."""
    # A result keeps its row's line, which here carries the review's place in the collection.
    numbered = (replace(row, line=place) for place, row in enumerate(rows))
    for result in predictor.predict(mention.row for mention in aspects.mentions(numbered)):
        if result.decision:
            row = result.review
            span = int(row.start), int(row.start) + len(row.aspect)
            sentence = sentence_around(sentence_spans(row.text), span)
            judged = _polarity_and_probability(result.decision)
            yield JudgedMention(row.line, words_at(row.text, span), span, sentence, *judged)


def _polarity_and_probability(decision: Decision) -> tuple[int, float]:
    return POLARITIES.index(decision.label), decision.probabilities[decision.label]


def _with_negation(text: str, opinion: Span) -> Span:
    """Take in a "not" or a "too", without which "not good" would be the complaint "good"."""
    start, end = opinion
    negation = _NEGATION.search(text, max(start - _NEGATION_REACH, 0), start)
    return (negation.start() if negation else start), end
