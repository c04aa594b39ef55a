"""A theme's commonest praise and complaints, and the sentences that show it best."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from absa_fl.data.aspects import Span
from absa_fl.data.hold_out import sentence_key
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.spelling import as_shown, term_key
from absa_fl.insights.themes import Theme

_PHRASES, _QUOTES = 5, 2
_QUOTE_LENGTHS = range(30, 200)
_MARGIN = 120  # A longer sentence is cut so many characters from its aspect.
_LONGEST_PHRASE = 60


class Phrase(NamedTuple):
    """A term with an opinion on it, such as "waiter" and "rude", and the reviews that say so."""

    term: str
    opinion: str  # It is empty if the model gives no opinions.
    reviews: list[int]


def commonest_phrases(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[Phrase]:
    """Count each phrase once in a review. Bare terms stand in only where there is no opinion."""
    reviews: dict[tuple[str, str], dict[int, None]] = {}
    spellings: dict[str, Counter[str]] = {}
    for stance in theme.stances:
        text = rows[stance.review].text
        for one in (one for one in stance.mentions if one.polarity == polarity):
            key = term_key(one.term)
            spellings.setdefault(key, Counter())[as_shown(one.term)] += 1
            for opinion in [as_shown(words_at(text, span)) for span in one.opinions] or [""]:
                if len(one.term) + len(opinion) <= _LONGEST_PHRASE:
                    reviews.setdefault((key, opinion), {})[stance.review] = None
    phrases = [phrase for phrase in reviews if phrase[1]] or list(reviews)
    phrases.sort(key=lambda phrase: (-len(reviews[phrase]), phrase))
    return [
        Phrase(spellings[key].most_common(1)[0][0], opinion, list(reviews[key, opinion]))
        for key, opinion in phrases[:_PHRASES]
    ]


def best_quotes(theme: Theme, polarity: int, rows: Sequence[Row]) -> list[JudgedMention]:
    """Choose the surest mentions, in different sentences of a readable length.

    Those of the theme's commonest terms come first, as a rare one is likelier to be misplaced.
    """
    usual = set(theme.terms[:_PHRASES])

    def rank(one: JudgedMention) -> tuple[bool, bool, bool, float]:
        readable = one.sentence[1] - one.sentence[0] in _QUOTE_LENGTHS
        return readable, bool(one.opinions), as_shown(one.term) in usual, round(one.confidence, 4)

    surest = [
        max((one for one in stance.mentions if one.polarity == polarity), key=rank)
        for stance in theme.stances
        if stance.polarity == polarity
    ]
    quotes: dict[str, JudgedMention] = {}
    for one in sorted(surest, key=rank, reverse=True):
        quotes.setdefault(sentence_key(rows[one.review].text[slice(*one.sentence)]), one)
        if len(quotes) == _QUOTES:
            break
    return list(quotes.values())


def quoted_span(mention: JudgedMention) -> Span:
    (start, end), (first, after) = mention.span, mention.sentence
    if after - first <= 2 * _MARGIN:
        return first, after
    return max(first, start - _MARGIN), min(after, end + _MARGIN)
