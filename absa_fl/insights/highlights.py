"""Chooses what a page quotes of a theme: its commonest phrases, and its clearest sentences."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from absa_fl.data.document import NEGATIVE, POLARITIES, POSITIVE
from absa_fl.data.prose import words_at
from absa_fl.data.rows import Row
from absa_fl.data.splits import sentence_key
from absa_fl.insights.collection import Collection
from absa_fl.insights.mentions import JudgedMention
from absa_fl.insights.result import Quote
from absa_fl.insights.theme_file import as_shown, term_key
from absa_fl.insights.themes import Theme
from topic_model.corpus import split_words

_PHRASES, _QUOTES = 5, 2
_FEWEST_REVIEWS = 3  # A phrase that fewer reviews have is as likely the model's slip.
_QUOTE_LENGTHS = range(40, 200)
_MARGIN = 120  # A longer sentence is cut so many characters from its aspect.
_LONGEST_PHRASE = 60


class Phrase(NamedTuple):
    """A term with an opinion on it, such as "waiter" and "rude", and the reviews that say so."""

    term: str  # It is empty if the opinion names no aspect.
    opinion: str  # It is empty if the model gives no opinions.
    reviews: list[int]


class Highlights(NamedTuple):
    complaints: list[Phrase]
    praise: list[Phrase]
    quotes: list[JudgedMention]  # The negative ones come first.


def highlights_of(theme: Theme, collection: Collection) -> Highlights:
    by_phrase: dict[int, dict[tuple[str, str], dict[int, None]]] = {NEGATIVE: {}, POSITIVE: {}}
    spellings: dict[str, Counter[str]] = {}
    for mention in (mention for stance in theme.stances for mention in stance.mentions):
        text, key = collection.rows[mention.review].text, term_key(mention.term)
        spellings.setdefault(key, Counter())[as_shown(mention.term)] += 1
        for opinion in [as_shown(words_at(text, span)) for span in mention.opinions] or [""]:
            if mention.polarity in by_phrase and len(mention.term + opinion) <= _LONGEST_PHRASE:
                by_phrase[mention.polarity].setdefault((key, opinion), {})[mention.review] = None

    def commonest(polarity: int, opposite: int) -> list[Phrase]:
        """Count each phrase once in a review. Bare terms stand in only where there is no opinion.

        A phrase that mostly has the other polarity is a slip, and so is a lone "very" or "a".
        """
        own, other = by_phrase[polarity], by_phrase[opposite]
        common = [phrase for phrase in own if len(own[phrase]) >= _FEWEST_REVIEWS]
        phrases = [
            phrase
            for phrase in common
            if (split_words(phrase[1]) or (phrase[0] and phrase[1] == "no"))
            and len(own[phrase]) > len(other.get(phrase, ()))
        ] or [(key, opinion) for key, opinion in common if key and not opinion]
        phrases.sort(key=lambda phrase: (-len(own[phrase]), phrase))
        return [
            Phrase(spellings[key].most_common(1)[0][0], opinion, list(own[key, opinion]))
            for key, opinion in phrases[:_PHRASES]
        ]

    quotes = [m for side in (NEGATIVE, POSITIVE) for m in _best_quotes(theme, side, collection)]
    return Highlights(commonest(NEGATIVE, POSITIVE), commonest(POSITIVE, NEGATIVE), quotes)


def quote_of(mention: JudgedMention, rows: Sequence[Row]) -> Quote:
    row, (first, after) = rows[mention.review], mention.sentence
    if after - first > 2 * _MARGIN:
        first, after = max(first, mention.span[0] - _MARGIN), min(after, mention.span[1] + _MARGIN)
    return Quote(
        text=row.text[first:after],
        polarity=POLARITIES[mention.polarity],
        aspect=[edge - first for edge in mention.span],
        opinions=[
            [start - first, end - first]
            for start, end in mention.opinions
            if first <= start and end <= after
        ],
        column=part.column if (part := row.part_at(mention.span[0])) else None,
        row=row.row,
        line=row.line,
    )


def _best_quotes(theme: Theme, polarity: int, collection: Collection) -> list[JudgedMention]:
    """Choose the surest mentions, in different reviews and sentences of a readable length."""
    rated = collection.stars[~np.isnan(collection.stars)]
    middle = (rated.min() + rated.max()) / 2 if len(rated) else np.nan

    def rank(mention: JudgedMention) -> tuple[bool, bool, bool, float]:
        readable = mention.sentence[1] - mention.sentence[0] in _QUOTE_LENGTHS
        stars = collection.stars[mention.review]
        stars_agree = bool(stars < middle if polarity == NEGATIVE else stars > middle)
        return readable, stars_agree, bool(mention.opinions), round(mention.confidence, 3)

    of_reviews = ([m for m in s.mentions if m.polarity == polarity] for s in theme.stances)
    surest = [max(mentions, key=rank) for mentions in of_reviews if mentions]
    quotes: dict[str, JudgedMention] = {}
    for mention in sorted(surest, key=rank, reverse=True):
        sentence = collection.rows[mention.review].text[slice(*mention.sentence)]
        quotes.setdefault(sentence_key(sentence), mention)
        if len(quotes) == _QUOTES:
            break
    return list(quotes.values())
