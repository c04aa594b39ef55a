"""Divides a review into sentences, and into the windows in which a model looks for aspects.

A line of a list, or an item after a bullet, is a sentence too.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regex
import sentencex

from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Document, Mention, Opinion, overlap
from absa_fl.data.prose import SYMBOL, Prose
from absa_fl.data.splits import short_digest

SHORT_TEXT = 160  # In characters. A longer text of several sentences is a whole review.

_NARROWEST_PAGE, _USUAL_PAGE = 35, 60  # In characters, for hard-wrapped prose.
_LINE = re.compile(r"(\r\n|[\n\r\v\f\x85\u2028\u2029])")
_BULLET = regex.compile(rf"\s*(?:[-+*\u2013\u2014\u2022\u00b7>]|{SYMBOL}|\(?\d\d?[.)]\s)")
# No sentence ends in one of these words, so the next line or the rest after a pause belongs to it.
_UNFINISHED = re.compile(
    r"""(?ix)(?:&|(?<![\w'\u2019])(?:a|although|an|and|are|as|at|be|because|been|but|by|for|from|had|has
    |have|if|in|is|its|just|my|not|of|or|our|quite|really|so|than|that|the|their|to|very|was|were
    |when|which|while|with|\w+n['\u2019]t))\s*$"""
)
_PAUSE = regex.compile(rf"(?:\.{{2,}}|\u2026|[|\u2022\u00b7]|{SYMBOL})[\W_]*+")
_WORD = re.compile(r"[^\W\d_]+(?:['\u2019-]\w+)*")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")
_LOOK_BACK = 200

WINDOW_WORDS = 80  # Punctuation counts too. They make about 100 tokens.


def sentence_spans(text: str) -> list[Span]:
    """Return the span of each sentence, without the spaces and the markup around it."""
    prose = Prose.of(text)
    return [*map(prose.span_as_given, _prose_sentences(prose.text))]


def in_its_sentence(mention: Mention, even_if_short: bool = False) -> Mention:
    """Return the mention within its own sentence, or sentences if the aspect spans several.

    It is returned as it is if its text lacks the aspect, or is a short line of up to two sentences.
    Division does not help such a line, and it lowers the scores on tweets.
    """
    text, start = mention.text, mention.start
    is_short = len(text) <= SHORT_TEXT and not _LINE.search(Prose.of(text).text.strip())
    if start is None or len(spans := sentence_spans(text)) <= 1 + (is_short and not even_if_short):
        return mention
    first, after = sentence_around(spans, (start, start + len(mention.aspect)))
    return Mention(text[first:after], mention.aspect, start - first)


def sentence_around(sentences: list[Span], span: Span) -> Span:
    """Return the stretch of `sentences` that holds `span`."""
    first = bisect_right(sentences, span[0], key=lambda sentence: sentence[1])
    after = bisect_left(sentences, span[1], key=lambda sentence: sentence[0])
    edges = [*span, *(edge for sentence in sentences[first:after] for edge in sentence)]
    return min(edges), max(edges)


def is_whole_review(text: str) -> bool:
    """Return whether a text is long and has several sentences."""
    return len(text) > SHORT_TEXT and len(sentence_spans(text)) > 1


class Window(NamedTuple):
    span: Span  # The characters that the model reads.
    own: Span  # Those at which its aspects may begin. No two windows own the same.

    def owns(self, span: Span) -> bool:
        """Return whether a span counts in this window, and not in one that overlaps it."""
        return self.own[0] <= span[0] < self.own[1]


def windows(text: str, most_words: int = WINDOW_WORDS) -> list[Window]:
    """Divide a text into the windows in which a model looks for aspects.

    Each sentence is a window. One of over `most_words` has several, which overlap, so that no
    aspect is lost at an edge. No tokenizer is used, since a node counts windows before it has one.
    """
    in_prose, prose = [], Prose.of(text)
    for start, end in _prose_sentences(prose.text):
        if end - start <= most_words:  # Then it cannot have more words.
            in_prose.append(Window((start, end), (start, end)))
            continue
        words = words_and_signs(prose.text, start, end)
        margin, first_own = most_words // 5, 0
        while first_own < len(words):
            first = max(min(first_own - margin, len(words) - most_words), 0)
            after = min(first + most_words, len(words))
            after_own = after if after == len(words) else after - margin
            span = words[first][0], words[after - 1][1]
            in_prose.append(Window(span, (words[first_own][0], words[after_own - 1][1])))
            first_own = after_own
    return [Window(*map(prose.span_as_given, window)) for window in in_prose]


def document_windows(document: Document, left_out: Collection[str] = ()) -> list[Document]:
    """Return each window with the opinions that touch it. One that teaches nothing is left out.

    An opinion without any span cannot be placed, so it is kept only if there is one window. A
    text that has no other kind stays whole. A window whose `short_digest` is in `left_out` is
    dropped too.
    """
    if document.opinions and not (document.complete or document.spans()):
        parts = [document]
    else:
        spans = windows(document.text)
        parts = [_cut_to_window(document, window, is_whole=len(spans) == 1) for window in spans]
    kept = [part for part in parts if part.complete or part.opinions]
    if left_out:
        kept = [part for part in kept if short_digest(part.text) not in left_out]
    return kept[:1] + [replace(part, continues=True) for part in kept[1:]]


@lru_cache(maxsize=16)  # A review's mentions come one after the other.
def _prose_sentences(text: str) -> list[Span]:
    """Return the span of each sentence in a text that has no markup."""
    spans = []
    for start, line in _unwrapped_lines(text):
        for first, after in pairwise([0, *_sentence_starts(line), len(line)]):
            if sentence := line[first:after].lstrip():
                begin = start + after - len(sentence)
                spans.append((begin, begin + len(sentence.rstrip())))
    return spans


def _unwrapped_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield each line with its offset. Lines that one sentence runs over are joined by spaces."""
    first, *rest = _LINE.split(text)
    lines = [first, *rest[1::2]]
    width = max(map(len, lines))
    # A line is full if the next one's first word would not have fitted on it.
    full = [
        width >= _NARROWEST_PAGE and len(line) + len(following.split(" ", 1)[0]) >= 0.85 * width
        for line, following in pairwise(lines)
    ]
    cut = [
        line.rstrip()[-1:] not in ".!?" and below[:1].islower() for line, below in pairwise(lines)
    ]
    # Without a small letter after any break, only several wide lines that are all full show it.
    is_wrapped = any(map(min, full, cut)) or (width >= _USUAL_PAGE and len(full) > 1 and all(full))
    start, joined = 0, first
    for (line, following), gap, is_full in zip(pairwise(lines), rest[::2], full, strict=True):
        unfinished = _is_unfinished(line) and (is_full or following[:1].islower())
        goes_on = (is_wrapped and is_full) or unfinished or line.rstrip().endswith(":")
        if goes_on and following.strip() and not _BULLET.match(following):
            joined += " " * len(gap) + following
        else:
            yield start, joined
            start, joined = start + len(joined) + len(gap), following
    yield start, joined


def _sentence_starts(line: str) -> list[int]:
    """Return where each of a line's later sentences begins."""
    # The language chooses the known abbreviations. Every script's full stops count in each.
    starts = {boundary["start_index"] for boundary in sentencex.get_sentence_boundaries("en", line)}
    starts |= {pause.end() for pause in _PAUSE.finditer(line)}
    kept = [0]
    for start, end in pairwise([*sorted(starts - {0, len(line)}), len(line)]):
        if _stand_apart(line[max(kept[-1], start - _LOOK_BACK) : start], line[start:end]):
            kept.append(start)
    return kept[1:]


def _stand_apart(before: str, after: str) -> bool:
    """Return whether each of two neighbouring pieces of a line makes sense without the other.

    These do not: "Tried the soup. Awful.", "The soup? Never again." and "It was... not good."
    """
    if _UNSPACED.search(after):
        return True
    words = _WORD.findall(before)
    if not words or len(_WORD.findall(after)) < 2:
        return False
    end = before[before.rindex(words[-1]) + len(words[-1]) :]
    if _PAUSE.search(end):
        return len(words) > 1 and not _is_unfinished(words[-1])
    return len(words) > 3 or "?" not in end


def _is_unfinished(line: str) -> bool:
    return bool(_UNFINISHED.search(line, max(len(line.rstrip()) - 12, 0)))


def _cut_to_window(document: Document, window: Window, is_whole: bool) -> Document:
    start, end = window.span

    def touches(opinion: Opinion) -> bool:
        spans = [*filter(None, (opinion.aspect, opinion.words))]
        return any(overlap(span, window.span) for span in spans) if spans else is_whole

    placed = is_whole or all(opinion.aspect or opinion.words for opinion in document.opinions)
    part = replace(
        document,
        opinions=tuple(filter(touches, document.opinions)),
        own=window.own,
        all_opinions=document.all_opinions and placed,
        omits_opinions=document.omits_opinions or not placed,
    )
    return part.moved(document.text[start:end], lambda span: (span[0] - start, span[1] - start))
