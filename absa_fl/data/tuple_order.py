"""Decides what each place in a file's tuples holds, which one tuple alone cannot show.

In ("soup", "service", "negative"), "service" may be a category or the opinion's words, even if the
text has it. Over many tuples, terms and opinion words stand in their texts, and categories do not.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.categories import category_key
from absa_fl.data.rows import NO_VALUE

_HALF, _NEARLY_ALL, _REPEATS = 0.5, 0.8, 5


@dataclass
class Values:
    """What one place of the tuples, or one column, has held."""

    count: int = 0
    in_text: int = 0
    with_hash: int = 0  # As in FOOD#QUALITY.
    distinct: set[str] = field(default_factory=set)

    def add(self, value: str, text: str) -> None:
        self.count += 1
        self.distinct.add(value)
        self.in_text += value.strip() in NO_VALUE or _letters(value) in _letters(text)
        self.with_hash += "#" in value

    @property
    def share_in_text(self) -> float:
        return self.in_text / self.count if self.count else 1

    @property
    def are_categories(self) -> bool:
        """Whether most are not in their texts, or many are not and a few values keep returning."""
        repeat = self.count >= _REPEATS * len(self.distinct)
        return self.share_in_text < (_NEARLY_ALL if repeat else _HALF)


class TupleOrder:
    """Judges each tuple by itself until it is `settled`, and then by all those that it has seen.

    With an epsilon, one text may not change how another is read. The order is then never settled,
    and a value is known to be a category if its key is `listed`.
    """

    def __init__(self) -> None:
        self.settled = False
        self.listed: frozenset[str] = frozenset()
        self._places: dict[tuple[int, bool], list[Values]] = {}
        self._count_characters: Counter[bool] = Counter()

    @property
    def has_seen_tuples(self) -> bool:
        return bool(self._places or self._count_characters)

    def category_places(self, values: Sequence[str], text: str, has_term: bool) -> list[int]:
        """Return which of a tuple's `values`, without its label and offsets, are categories."""
        if len(values) <= has_term:
            return []
        shape = len(values), has_term
        places = self._places.get(shape) if self.settled else None
        if not places:
            places = [Values() for _ in values]
            # A shape that first comes after the settling is always judged by itself.
            seen = (
                [] if self.settled else self._places.setdefault(shape, [Values() for _ in values])
            )
            for place, value in zip(places + seen, [*values, *values], strict=False):
                place.add(value, text)
        named = [
            place.with_hash == place.count or category_key(value) in self.listed
            for place, value in zip(places, values, strict=True)
        ]
        # Where nothing tells them apart, the category is the second, as is usual.
        likeliest = sorted(
            range(len(values)), key=lambda i: (not named[i], places[i].share_in_text, i != 1)
        )
        if has_term and len(values) == 3:  # A quad has one, and its other two are spans.
            return likeliest[:1]
        found = [index for index in likeliest if named[index] or places[index].are_categories]
        return found[: len(values) - has_term]

    def counts_characters(self, ranges: Sequence[Span], text: str) -> bool:
        """Return whether ranges such as "4,8" count characters, and not words."""
        if self.settled and self._count_characters:
            return self._count_characters[True] > self._count_characters[False]
        if not (ranges := [(start, end) for start, end in ranges if start >= 0]):
            return False
        edges = {edge for span in words_and_signs(text) for edge in span}
        fit = all(start + 1 < end and {start, end} <= edges for start, end in ranges)
        counts_characters = fit or max(end for _, end in ranges) > len(text.split())
        self._count_characters[counts_characters] += 1
        return counts_characters


@lru_cache(maxsize=16)  # A text's tuples come one after the other.
def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())) or text.strip()
