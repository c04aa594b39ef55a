"""Divides a text into the windows in which a model looks for aspects.

Each sentence is a window. One of very many words has several, which overlap, so that no aspect is
lost at an edge. No tokenizer is needed, since a node counts its windows before it has one.
"""

from dataclasses import replace
from typing import NamedTuple

from absa_fl.data.aspects import Span, words_and_signs
from absa_fl.data.document import Document, Opinion, overlap
from absa_fl.data.prose import Prose
from absa_fl.data.sentences import sentences_of_prose

WINDOW_WORDS = 80  # Punctuation counts too. They make about 100 tokens.


class Window(NamedTuple):
    span: Span  # The characters that the model reads.
    own: Span  # Those at which its aspects may begin. No two windows own the same.


def windows(text: str, most_words: int = WINDOW_WORDS) -> list[Window]:
    found, prose = [], Prose.of(text)
    for start, end in sentences_of_prose(prose.text):
        if end - start <= most_words:  # Then it cannot have more words.
            found.append(Window((start, end), (start, end)))
            continue
        words = words_and_signs(prose.text, start, end)
        margin, first_own = most_words // 5, 0
        while first_own < len(words):
            first = max(min(first_own - margin, len(words) - most_words), 0)
            after = min(first + most_words, len(words))
            after_own = after if after == len(words) else after - margin
            span = words[first][0], words[after - 1][1]
            found.append(Window(span, (words[first_own][0], words[after_own - 1][1])))
            first_own = after_own
    return [Window(*map(prose.span_as_given, window)) for window in found]


def document_windows(document: Document) -> list[Document]:
    """Return each window with the opinions that touch it. One that teaches nothing is left out.

    An opinion without any span cannot be placed, so it is kept only if there is one window.
    """
    found = windows(document.text)
    parts = (_within(document, window, is_whole=len(found) == 1) for window in found)
    kept = [part for part in parts if part.complete or part.aspects]
    return kept[:1] + [replace(part, continues=True) for part in kept[1:]]


def _within(document: Document, window: Window, is_whole: bool) -> Document:
    start, end = window.span

    def touches(opinion: Opinion) -> bool:
        spans = [*filter(None, (opinion.aspect, opinion.words))]
        return any(overlap(span, window.span) for span in spans) if spans else is_whole

    part = replace(document, opinions=tuple(filter(touches, document.opinions)), own=window.own)
    return part.moved(document.text[start:end], lambda span: (span[0] - start, span[1] - start))
