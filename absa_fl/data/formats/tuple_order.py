"""Decides what each place in a file's tuples holds, which one tuple alone cannot show.

In ("soup", "service", "negative"), "service" may be a category or the opinion's words, even if the
text has it. Over many tuples, terms and opinion words stand in their texts, and categories do not.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from absa_fl.data.rows import NO_VALUE

# A place holds categories if under half of its values stand in their texts. So does one with a few
# values that keep coming back, unless nearly all do.
_HALF, _NEARLY_ALL, _REPEATS = 0.5, 0.8, 5


@dataclass
class _Place:
    """The values that one place has held."""

    count: int = 0
    in_text: int = 0
    values: set[str] = field(default_factory=set)

    def add(self, value: str, letters: str) -> None:
        self.count += 1
        self.values.add(value)
        is_implicit = value.strip() in NO_VALUE
        self.in_text += is_implicit or _letters(value) in letters

    @property
    def share(self) -> float:
        return self.in_text / self.count

    @property
    def holds_categories(self) -> bool:
        repeats = self.count >= _REPEATS * len(self.values)
        return self.share < (_NEARLY_ALL if repeats else _HALF)


class TupleOrder:
    """Judges each tuple by itself until it is `settled`, and then by all those that it has seen."""

    def __init__(self) -> None:
        self.settled = False
        self._places: dict[tuple[int, bool], list[_Place]] = {}
        self._count_characters: dict[bool, int] = defaultdict(int)

    @property
    def has_seen_tuples(self) -> bool:
        return bool(self._places or self._count_characters)

    def category_places(self, values: Sequence[str], text: str, has_term: bool) -> list[int]:
        """Return which of a tuple's `values`, without its label and offsets, are categories."""
        if len(values) <= has_term:
            return []
        shape = len(values), has_term
        if not (self.settled and (places := self._places.get(shape))):
            places, letters = [_Place() for _ in values], _letters(text)
            seen = self._places.setdefault(shape, [_Place() for _ in values])
            for place, value in zip(places + seen, [*values, *values], strict=True):
                place.add(value, letters)

        def likeness(index: int) -> tuple[bool, float, bool]:
            has_hash = all("#" in value for value in places[index].values)
            return has_hash, -places[index].share, index == 1

        likeliest = sorted(range(len(values)), key=likeness, reverse=True)
        found = [i for i in likeliest if places[i].holds_categories or likeness(i)[0]]
        if has_term and len(values) == 3:  # A quad has one, and its other two are spans.
            return likeliest[:1]
        return found[: len(values) - has_term]

    def counts_characters(self, end: int, text: str) -> bool:
        """Return whether ranges such as "4,8" count characters, and not words. One has this end."""
        past_the_words = end > len(text.split())
        if not self.settled:
            self._count_characters[past_the_words] += 1
            return past_the_words
        return 4 * self._count_characters[True] > self._count_characters[False]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())) or text.strip()
