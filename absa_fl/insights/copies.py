"""Tells copies of a review from the same words by several people.

Many people write "Great service", and hardly two write the same six words. So:

    six words or more    count once in a file
    four or five         count once for all rows that are alike in their other cells too
    fewer                count each time, unless the id or the time of day is the same too, or the
                         rows around them show that the file was pasted more than once

Where most texts recur on other days, they are phrases that a form offers, and count as short ones.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from math import gcd
from typing import NamedTuple

from absa_fl.data.aspects import words
from absa_fl.data.splits import sentence_key

# Among 21,000 reviews of apps, people repeated a third of the texts of three words, one in thirty
# of four words, and next to none of six.
_UNIQUE_WORDS, _RARE_WORDS = 6, 4
_CHARACTERS_OF_A_WORD = 2  # In a script without spaces.
_FEWEST_PASTED, _FEWEST_PHRASES = 10, 3  # Of different rows, and of different texts.
_TIME_OF_DAY = re.compile(r"(?<![\d:+-])(?!00?:00(?::00)?(?![\d:]))\d\d?:\d\d")


class ComparedReview(NamedTuple):
    """A review, and all else that its row says but for row numbers."""

    text: str
    id: str
    other_cells: Hashable  # Their digest.
    day: str  # As its cell has it, which may be with the time.


def copies_among(reviews: Sequence[ComparedReview]) -> list[bool]:
    """Return for each review whether it is a copy of an earlier one."""
    keys = [sentence_key(review.text) for review in reviews]
    lengths = {key: _length(review.text) for key, review in zip(keys, reviews, strict=True)}
    lengths |= dict.fromkeys(_offered_phrases(keys, reviews, lengths), 0)
    rows: list[Hashable] = [
        key if lengths[key] >= _UNIQUE_WORDS else (key, review.other_cells)
        for key, review in zip(keys, reviews, strict=True)
    ]
    is_rare = [lengths[key] >= _RARE_WORDS for key in keys]

    # A short review in a stretch that was pasted three times stands for a third of a person.
    people: dict[Hashable, float] = dict.fromkeys(rows, 0)
    has_ids = any(review.id for review in reviews)
    for row, times in zip(rows, _times_pasted(rows, is_rare, has_ids), strict=True):
        people[row] += 1 / times
    kept, ids, copies = Counter[Hashable](), set[Hashable](), []
    for review, row, rare in zip(reviews, rows, is_rare, strict=True):
        most = 1 if rare or _TIME_OF_DAY.search(review.day) else max(round(people[row]), 1)
        copies.append(kept[row] >= most or (row, review.id) in ids)
        kept[row] += not copies[-1]
        ids.update([(row, review.id)] if review.id else [])
    return copies


def _offered_phrases(
    keys: Sequence[str], reviews: Sequence[ComparedReview], lengths: dict[str, float]
) -> set[str]:
    """Return the texts that recur on other days, if they make up most rows that are not short."""
    rows = [
        (key, review.day or review.other_cells)
        for key, review in zip(keys, reviews, strict=True)
        if lengths[key] >= _RARE_WORDS
    ]
    recurring = {key for key, days in Counter(key for key, _ in set(rows)).items() if days > 1}
    are_most = 2 * sum(key in recurring for key, _ in rows) > len(rows)
    return recurring if are_most and len(recurring) >= _FEWEST_PHRASES else set()


def _times_pasted(rows: Sequence[Hashable], is_rare: Sequence[bool], has_ids: bool) -> list[int]:
    """Return for each row how often the nearest rare texts occur, or else how often all do."""
    times = Counter(rows)
    repeated = {row for row, rare in zip(rows, is_rare, strict=True) if rare and times[row] > 1}
    if len(repeated) < _FEWEST_PASTED:
        can_tell = len(times) >= _FEWEST_PASTED and not has_ids
        return [gcd(*times.values()) if can_tell else 1] * len(rows)

    def nearest(counts: Iterable[int]) -> list[int]:
        filled: Iterable[int] = accumulate(counts, lambda earlier, count: count or earlier)
        return list(filled)

    counts = [times[row] * rare for row, rare in zip(rows, is_rare, strict=True)]
    sides = zip(nearest(counts), nearest(reversed(counts))[::-1], strict=True)
    return [min(before or after, after or before) for before, after in sides]


def _length(text: str) -> float:
    """Count a text's words, up to more than any rule needs. An emoji is none."""
    for enough in (50, 200):  # Characters. Most texts need only the first.
        pieces = (text[start:end] for start, end in words(text[:enough]))
        length = sum(
            1 if len(word) > 1 or word.isascii() else 1 / _CHARACTERS_OF_A_WORD
            for word in pieces
            if word[0].isalnum()
        )
        if length > _UNIQUE_WORDS or len(text) <= enough:
            break
    return length
