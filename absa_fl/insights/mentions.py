"""The opinions of each review, as `insights` counts them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES, overlap
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.data.sentences import sentence_around, sentence_spans
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, FoundOpinion
from absa_fl.inference.summary import AspectSummary
from absa_fl.tasks.categories import Statement

_NEGATION = re.compile(
    r"(?i)\b(?:not|never|no|hardly|too|\w+n['\u2019]t)\s+(?:(?:very|so|too|that|as|really)\s+)?$"
)
_NEGATION_REACH = 25
_CONTRACTION = re.compile(r"\w+['\u2019]\w+")


class JudgedMention(NamedTuple):
    """An opinion in a review. If it names no aspect, its `term` and its `span` are empty."""

    review: int  # Its place in the collection.
    term: str  # As the review spells it, less any markup.
    span: Span
    sentence: Span
    polarity: int  # An index into POLARITIES.
    confidence: float  # That both the span and the polarity are right.
    opinions: Sequence[Span] = ()
    category: str | None = None  # The one that a saved extraction gives it.
    statement: Statement = Statement("")


def found_mentions(review: int, result: ExtractedText) -> Iterator[JudgedMention]:
    """Yield a mention for each opinion that the model has found in a review."""
    text = result.text
    decisions = {aspect.span: aspect.decision for aspect in result.aspects}
    for opinion in result.opinions:
        span, confidence = opinion.aspect or (opinion.start, opinion.start), opinion.confidence
        if decision := decisions.get(span):
            confidence *= decision.probabilities[opinion.polarity]
        yield JudgedMention(
            review=review,
            term=words_at(text, span) if opinion.aspect else "",
            span=span,
            sentence=opinion.sentence,
            polarity=POLARITIES.index(opinion.polarity),
            confidence=confidence,
            opinions=[_as_read(text, opinion.words)] if opinion.words else [],
            category=opinion.category,
            statement=_statement(text, opinion),
        )


def named_mentions(
    predictor: Predictor, aspects: AspectSummary, rows: Iterable[Row]
) -> Iterator[JudgedMention]:
    """Yield each occurrence of the named `aspects`."""
    # A result keeps its row's line, which here carries the review's place in the collection.
    numbered = (replace(row, line=place) for place, row in enumerate(rows))
    for result in predictor.predict(mention.row for mention in aspects.mentions(numbered)):
        if decision := result.decision:
            row = result.review
            span = int(row.start), int(row.start) + len(row.aspect)
            sentence = sentence_around(sentence_spans(row.text), span)
            judged = POLARITIES.index(decision.label), decision.probabilities[decision.label]
            yield JudgedMention(row.line, words_at(row.text, span), span, sentence, *judged)


def _statement(text: str, opinion: FoundOpinion) -> Statement:
    first, after = opinion.sentence
    aspect, words = (
        span and (span[0] - first, span[1] - first) for span in (opinion.aspect, opinion.words)
    )
    return Statement(text[first:after], aspect, words)


def _as_read(text: str, words: Span) -> Span:
    """Complete a "wasn", and take in a "not", without which "good" would be a complaint."""
    start, end = words
    reach = max(start - _NEGATION_REACH, 0)
    for word in _CONTRACTION.finditer(text, reach, end + _NEGATION_REACH):
        if overlap(word.span(), words):
            start, end = min(start, word.start()), max(end, word.end())
    negation = _NEGATION.search(text, reach, start)
    return (negation.start() if negation else start), end
