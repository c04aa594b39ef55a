"""Finds the words of a text, and where an aspect stands in it. A span counts characters."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import regex

Span = tuple[int, int]

# In these scripts a word may touch its neighbour or its particle, so no match is "inside a word".
_UNSPACED = "".join(
    rf"\p{{scx={script}}}"
    for script in "Han Hiragana Katakana Hangul Thai Lao Khmer Myanmar Tibetan".split()
)
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[[{_UNSPACED}\p{{VS}}]--\p{{scx=Latin}}]]"
_INSIDE_A_WORD = regex.compile(rf"(?V1)(?<={_LETTER}){_LETTER}")
_WORD = regex.compile(rf"(?V1){_LETTER}+(?:['\u2019]{_LETTER}+)*|(?![\s\p{{P}}])\X")
_WORD_OR_SIGN = regex.compile(rf"(?V1){_LETTER}+|(?!\s)\X")
_ASCII_WORD_OR_SIGN = re.compile(r"[a-zA-Z0-9]+|\S", re.ASCII)  # The same, and thrice as fast.


def words(text: str) -> list[Span]:
    """Return the span of each word.

    An emoji is a word, and so is each character of a script without spaces.
    """
    return [match.span() for match in _WORD.finditer(text)]


def has_few_words(text: str, most: int) -> bool:
    """Return whether a text has at `most` so many words, without reading a long one to its end."""
    return next(islice(_WORD.finditer(text), most, None), None) is None


def distinct_words(text: str) -> set[str]:
    """Return a text's words, whatever their letter case."""
    return {text[start:end].casefold() for start, end in words(text)}


def words_and_signs(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Return the span of each word and of each punctuation mark, even an apostrophe in a word."""
    pattern: Any = _ASCII_WORD_OR_SIGN if text.isascii() else _WORD_OR_SIGN
    return [
        match.span() for match in pattern.finditer(text, start, len(text) if end is None else end)
    ]


def occurrences(text: str, aspect: str, ending: str = "") -> list[Span]:
    """Find whole words in any case: "pizza," holds "Pizza", and "service" lacks "ice"."""
    spans: list[Span] = []
    pattern, position = _pattern(aspect, ending), 0
    while aspect.strip() and (match := pattern.search(text, position)):
        if _is_whole_words(text, match.span()):
            spans.append(match.span())
            position = match.end()
        else:
            position = match.start() + 1
    return spans


def at_offset(text: str, aspect: str, start: int) -> Span | None:
    """Return the aspect's span if it stands at `start`, whatever its case and spacing."""
    if not 0 <= start < len(text):
        return None
    if aspect == aspect.strip() and text.startswith(aspect, start):  # This compiles no pattern.
        return start, start + len(aspect)
    match = _pattern(aspect, "").match(text, start)
    return match.span() if match else None


def at_ordinal(text: str, aspect: str, ordinal: int) -> Span | None:
    """Find the occurrence that a SetFit `ordinal` names.

    SetFit counts exact matches from 0, even those inside a word. Where that count lands inside a
    word or past the end, whoever wrote the file was counting whole words.
    """
    exact = dict(enumerate(_exact_spans(text, aspect))).get(ordinal)
    if exact and _is_whole_words(text, exact):
        return exact
    return dict(enumerate(occurrences(text, aspect))).get(ordinal, exact)


class Search(NamedTuple):
    """The occurrence that `search` has chosen, if there is one."""

    span: Span | None
    occurrences: int  # Of the aspect itself, without its plurals.


def search(text: str, aspect: str, near: int) -> Search:
    """Find the occurrence nearest to an offset, or else the nearest plural."""
    exact = occurrences(text, aspect)
    spans = exact or occurrences(text, aspect, "e?s")
    return Search(min(spans, key=lambda span: abs(span[0] - near), default=None), len(exact))


def _is_whole_words(text: str, span: Span) -> bool:
    return not any(_INSIDE_A_WORD.match(text, edge) for edge in span)


def _exact_spans(text: str, aspect: str) -> Iterator[Span]:
    start = -1
    while (start := text.find(aspect, start + 1)) >= 0:
        yield start, start + len(aspect)


@lru_cache(maxsize=4096)
def _pattern(aspect: str, ending: str) -> re.Pattern[str]:
    """Match the aspect whatever its spacing, its apostrophes and its accents' composition."""
    forms = dict.fromkeys(
        [aspect, *(unicodedata.normalize(norm, aspect) for norm in ("NFC", "NFD"))]
    )
    either = "|".join(r"\s+".join(map(re.escape, form.split())) for form in forms)
    either = re.sub("['\u2019]", "['\u2019]", either)
    return re.compile(f"(?:{either}){ending}", re.IGNORECASE)
