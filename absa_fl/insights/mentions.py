"""Asks the model what each review mentions, and with which polarity."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee
from typing import TYPE_CHECKING, NamedTuple

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES
from absa_fl.data.prose import words_at
from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row
from absa_fl.data.sentences import sentence_around, sentence_spans
from absa_fl.inference.summary import AspectSummary, terms_by_aspect
from absa_fl.insights.theme_file import MOST_THEMES
from absa_fl.tasks.base import Decision

if TYPE_CHECKING:  # They import torch, and a fault in a file should show before that.
    from absa_fl.inference.finder import AspectFinder
    from absa_fl.inference.predictor import Predictor

NamedAspects = Mapping[str, Sequence[str]]  # The terms to look for, under the name of each aspect.

_NEGATION = re.compile(
    r"(?i)\b(?:not|never|no|hardly|too|\w+n['\u2019]t)\s+(?:(?:very|so|too|that|as|really)\s+)?$"
)
_NEGATION_REACH = 25


class JudgedMention(NamedTuple):
    review: int  # Its place in the collection.
    term: str  # As the review spells it, less any markup.
    span: Span
    sentence: Span
    polarity: int  # An index into POLARITIES.
    confidence: float  # That both the span and the polarity are right.
    opinions: Sequence[Span] = ()


def named_aspects(listed: str) -> NamedAspects:
    """Read `--aspects` as `predict` does, and refuse more themes than a page can hold."""
    named = terms_by_aspect(listed)
    if len(named) > MOST_THEMES:
        raise AbsaError(f"--aspects names {len(named)} themes. Give up to {MOST_THEMES}.")
    return named


def found_mentions(finder: "AspectFinder", rows: Iterable[Row]) -> Iterator[JudgedMention]:
    """Yield the aspects that the model finds by itself."""
    for place, result in enumerate(finder.extract(map(Review, rows))):
        text = result.review.row.text
        for one in result.aspects:
            polarity, sureness = _judged(one.decision)
            opinions = [_with_negation(text, span) for span in one.opinions]
            term, confidence = words_at(text, one.span), one.confidence * sureness
            yield JudgedMention(place, term, one.span, one.sentence, polarity, confidence, opinions)


def named_mentions(
    predictor: "Predictor", aspects: NamedAspects, rows: Iterable[Row]
) -> Iterator[JudgedMention]:
    """Yield each occurrence of the named `aspects`."""
    numbered = (replace(row, line=place) for place, row in enumerate(rows))
    search = AspectSummary(["|".join(terms) for terms in aspects.values()])
    found, again = tee(search.mentions(numbered))
    for (_, row), answer in zip(found, predictor.predict(one.row for one in again), strict=True):
        if answer.decision:
            span = int(row.start), int(row.start) + len(row.aspect)
            term = words_at(row.text, span)
            sentence = sentence_around(sentence_spans(row.text), span)
            yield JudgedMention(row.line, term, span, sentence, *_judged(answer.decision))


def _judged(decision: Decision) -> tuple[int, float]:
    return POLARITIES.index(decision.label), decision.probabilities[decision.label]


def _with_negation(text: str, opinion: Span) -> Span:
    """Take in a "not" or a "too", without which "not good" would be the complaint "good"."""
    start, end = opinion
    negation = _NEGATION.search(text, max(start - _NEGATION_REACH, 0), start)
    return (negation.start() if negation else start), end
