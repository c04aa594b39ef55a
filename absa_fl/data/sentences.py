"""The sentence in which an aspect stands."""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import pairwise

import sentencex

from absa_fl.data.aspects import Span
from absa_fl.data.example import Mention

# A text of up to this many characters is never divided. On dev data, tweets lost by division, and
# two short sentences gained nothing.
SHORT_TEXT = 160


def own_sentence(mention: Mention) -> Mention:
    """Return the mention within its own sentence, or sentences if the aspect spans several.

    It is returned as it is if its text is short, or lacks the aspect.
    """
    text, start = mention.text, mention.start
    if start is None or len(text) <= SHORT_TEXT:
        return mention
    edges = _edges(text)
    first = edges[bisect_right(edges, start) - 1]
    last = edges[bisect_left(edges, start + len(mention.aspect))]
    first = start - len(text[first:start].lstrip())
    return Mention(text[first:last].rstrip(), mention.aspect, start - first)


def sentence_spans(text: str) -> list[Span]:
    """Return the span of each sentence, without the spaces around it."""
    spans = []
    for first, after in pairwise(_edges(text)):
        if sentence := text[first:after].lstrip():
            start = after - len(sentence)
            spans.append((start, start + len(sentence.rstrip())))
    return spans


def is_whole_review(text: str) -> bool:
    """Return whether a text is long and has several sentences."""
    return len(text) > SHORT_TEXT and len(_edges(text)) > 2


@lru_cache(maxsize=16)  # A review's mentions come one after the other.
def _edges(text: str) -> list[int]:
    """Return 0, the start of each later sentence, and the text's length."""
    # The language chooses the known abbreviations. Every script's full stops count in each.
    found = sentencex.get_sentence_boundaries("en", text)
    starts = [one["start_index"] for one in found if one["text"].strip()]
    return [0, *starts[1:], len(text)]
