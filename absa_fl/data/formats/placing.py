"""Gives a mention its place in a passage, from whatever the file counts: tokens or characters."""

from absa_fl.data import aspects
from absa_fl.data.annotated import Annotation, OpinionWords
from absa_fl.data.aspects import Span
from absa_fl.data.formats.passage import Passage, join_tokens
from absa_fl.data.rows import offsets

OUTSIDE = "span outside its text"


def at_words(mention: Annotation, passage: Passage, aspect: Span, opinion: Span) -> Annotation:
    """Place a mention by two ranges of tokens. A range that starts at -1 is implicit."""
    if span := passage.token_span(*opinion):
        mention = mention._replace(opinions=(OpinionWords(passage.text[slice(*span)], span[0]),))
    if span := passage.token_span(*aspect):
        return at_span(mention, passage, span)
    return mention if aspect[0] < 0 else mention._replace(fault=OUTSIDE)


def at_offsets(mention: Annotation, passage: Passage, start: int, end: int) -> Annotation:
    """Place a mention that has no term by its start and its end."""
    if start < 0 or start == end == 0:  # The two usual ways to mark an implicit aspect.
        return mention
    span, note = passage.offset_span(start, end)
    if not span:
        return mention._replace(fault=OUTSIDE)
    return at_span(mention, passage, span)._replace(note=note)


def at_token(mention: Annotation, passage: Passage) -> Annotation:
    """Turn a start that counts tokens into one that counts characters, if the term stands there."""
    first, term = offsets(mention.start)[0], mention.aspect.strip()
    if first is not None and first < len(passage.tokens) and len(term) <= 2 * len(passage.text):
        start = passage.tokens[first][0]
        if aspects.at_offset(passage.text, term, start):
            return mention._replace(start=str(start))
        # The text may space or spell the term's punctuation in another way.
        wanted = _letters(term)
        for stop in range(first + 1, first + len(term) + 1):
            span = passage.token_span(first, stop)
            found = _letters(passage.text[slice(*span)]) if span else ""
            if span and found == wanted:
                return at_span(mention, passage, span)
            if not span or not wanted.startswith(found):
                break
    return mention._replace(aspect=spelt(term, passage))


def at_span(mention: Annotation, passage: Passage, span: Span) -> Annotation:
    return mention._replace(aspect=passage.text[slice(*span)], start=str(span[0]))


def spelt(term: str, passage: Passage) -> str:
    """Undo a term's tokenisation, where its text's has been undone."""
    as_it_is = not passage.tokens or len(term) > 2 * len(passage.text) or term in passage.text
    return term if as_it_is else join_tokens(term.split())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
