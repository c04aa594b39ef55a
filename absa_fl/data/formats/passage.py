"""Turns a file's token indices and offsets into spans of a text, and undoes its tokenisation."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from absa_fl.data import aspects
from absa_fl.data.aspects import Span
from absa_fl.data.rows import Annotation, OpinionWords, offsets

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_DETOKENISE = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in [
        # Tweets open a quotation with '' as well as closing it so.
        (r"(?:``|'') ?(.*?) ?''", r'"\1"'),
        (r"`` ?| ?''", '"'),
        (r" [`'] ?(s|m|d|re|ve|ll)\b(?!')", r"'\1"),
        (r" (n't)\b", r"\1"),
        (r"` ([^`']+) '", r"'\1'"),
        (r"\b(gon|wan) (na)\b", r"\1\2"),
        (r"\b(got) (ta)\b", r"\1\2"),
        (r" ([.,!?]+|[;:%)\]}])(?=[\s\"']|$)", r"\1"),
        (r"([(\[{]) ", r"\1"),
        (r"([$#]) (?=\d)", r"\1"),
    ]
]

_CUTS_A_WORD = "span cuts a word"
_COUNT_IN_DOUBT = "offsets may count an emoji twice, or CRLF once"

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\u3000-\u303f\uff00-\uffef]"
# Other tokenisers divide more than the Treebank's does. These rules run before its own are undone.
_REJOIN = [
    (regex.compile(pattern, regex.IGNORECASE), replacement)
    for pattern, replacement in [
        (r"- ([LR][RSC]B) -", r"-\1-"),
        (r"(?<!\S)([`']) \1(?!\S)", r"\1\1"),
        (r"`` ([^`']*) ``", r"`` \1 ''"),
        (r"(?<=n) ' ?t\b", "'t"),
        (r"(?<=\w) ' (s|m|d|re|ve|ll)\b", r"'\1"),
        (r"(?<=\w) ([-/])(?=\p{L})(?![LR][RSC]B-)", r"\1"),
        (rf"(?<={_UNSPACED}) | (?={_UNSPACED})", ""),
    ]
]
_BRACKET_NAME = re.compile("|".join(_BRACKETS), re.IGNORECASE | re.ASCII)
_TOKENISED = re.compile(r" (?:[.,](?: |$)|[!?]$|n't\b|' ?s\b)")
_QUOTES = "`'\"\u2018\u2019\u201c\u201d"
_ONE_QUOTE = str.maketrans(dict.fromkeys(_QUOTES, "'"))
_INSIDE_A_WORD = regex.compile(
    r"(?<=[\p{Latin}\p{Cyrillic}\p{Greek}\p{Mn}])[\p{Latin}\p{Cyrillic}\p{Greek}]|(?<=\p{L})\p{Mn}"
)
_LOOK_AHEAD = 8  # So many characters may stand between two tokens, beside those of lost tokens.

OUTSIDE = "span outside its text"


class Passage(NamedTuple):
    """A text with its tokens, if its file lists them.

    `tokens` has the span of each token in `text`, which is empty if the text lacks that token.
    """

    text: str
    tokens: Sequence[Span] = ()
    from_a_browser: bool = False  # Its record is one that doccano exports.

    @classmethod
    def of_tokens(cls, tokens: Sequence[str], text: str = "") -> "Passage":
        """Find the tokens in their `text`. Without one, join them as people write."""
        text = text or join_tokens(tokens)
        folded, position, lost = _fold(text), 0, 0
        spans: list[Span] = []
        for token, pieces in _whole_tokens(tokens):
            while position < len(text) and text[position].isspace():
                position += 1
            span = _find_token(token, folded, position, lost)
            position, lost = (span[1], 0) if span else (position, lost + len(token) + 1)
            spans += [span or (position, position)] * pieces
        return cls(text, spans)

    def token_span(self, first: int, stop: int) -> Span | None:
        """Return the span of the tokens from `first` up to `stop`, if the text has them."""
        if not 0 <= first < stop <= len(self.tokens):
            return None
        spans = [span for span in self.tokens[first:stop] if span[0] < span[1]]
        return (spans[0][0], spans[-1][1]) if spans else None

    def offset_span(self, start: int, end: int) -> tuple[Span | None, str]:
        """Return the span that two offsets mark, and a note if it is open to doubt.

        They count tokens if there are some, and else characters. Tools that run in a browser, such
        as doccano, count most emoji twice and CRLF once. That count is taken if the text is from
        such a tool, or where it alone fits the words.
        """
        if span := self.token_span(start, end):
            return span, ""
        end = min(end, 2 * len(self.text) + 1)  # Past the text under either count.
        if not 0 <= start < end:
            return None, ""
        readings = [(start, end), *self._in_a_browser(start, end)]
        readings = readings[:: -1 if self.from_a_browser else 1]
        fitting = list(dict.fromkeys(span for span in readings if self._fits(*span)))
        start, end = (fitting or readings)[0]
        term = self.text[start:end]
        if not term.strip():
            return None, ""
        start += len(term) - len(term.lstrip())
        span = start, start + len(term.strip())
        if len(set(readings)) > 1 and len(fitting) != 1 and not self.from_a_browser:
            return span, _COUNT_IN_DOUBT
        return span, "" if self._fits(*span) else _CUTS_A_WORD

    def _in_a_browser(self, start: int, end: int) -> Iterator[Span]:
        """Yield the span if emoji count twice, and then the span if CRLF also counts once."""
        if max(self.text, default="") > "\uffff" or "\r\n" in self.text:
            units = [
                index for index, sign in enumerate(self.text) for _ in range(1 + (sign > "\uffff"))
            ]
            one_for_crlf = [index for index in units if self.text[index : index + 2] != "\r\n"]
            for places in (units, one_for_crlf):
                if end <= len(places):
                    yield places[start], places[end - 1] + 1

    def _fits(self, start: int, end: int) -> bool:
        """Return whether a span lies in the text, with whole words and no outer spaces."""
        term = self.text[start:end]
        whole = not any(_INSIDE_A_WORD.match(self.text, edge) for edge in (start, end))
        return whole and len(term.strip()) == end - start > 0


def at_words(mention: Annotation, passage: Passage, aspect: Span, opinion: Span) -> Annotation:
    """Place a mention by two ranges of tokens. A range that starts at -1 is implicit."""
    if span := passage.token_span(*opinion):
        mention = mention._replace(opinions=(OpinionWords(passage.text[slice(*span)], span[0]),))
    elif opinion[0] >= 0:  # It has words, though they cannot be found.
        mention = mention._replace(opinions=(OpinionWords(""),))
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
            letters = _letters(passage.text[slice(*span)]) if span else ""
            if span and letters == wanted:
                return at_span(mention, passage, span)
            if not span or not wanted.startswith(letters):
                break
    return mention._replace(aspect=spelt(term, passage))


def at_span(mention: Annotation, passage: Passage, span: Span) -> Annotation:
    return mention._replace(aspect=passage.text[slice(*span)], start=str(span[0]))


def spelt(term: str, passage: Passage) -> str:
    """Undo a term's tokenisation, where its text's has been undone."""
    as_it_is = not passage.tokens or len(term) > 2 * len(passage.text) or term in passage.text
    return term if as_it_is else join_tokens(term.split())


def is_tokenised(text: str) -> bool:
    return bool(_TOKENISED.search(text))


def join_tokens(tokens: Sequence[str]) -> str:
    """Join the tokens of any usual tokeniser as people write them."""
    text = " ".join(tokens)
    for pattern, replacement in _REJOIN:
        text = pattern.sub(replacement, text)
    return detokenize(_BRACKET_NAME.sub(lambda name: name[0].upper(), text))


def detokenize(text: str) -> str:
    """Undo Treebank tokenisation, so that the model trains on text as people write it."""
    text = " ".join(text.split())
    for name, bracket in _BRACKETS.items():
        text = text.replace(name, bracket)
    for pattern, replacement in _DETOKENISE:
        text = pattern.sub(replacement, text)
    return text


def _whole_tokens(tokens: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Yield each token with its number of pieces, as some tokenisers divide -LRB- and `` again."""
    index = 0
    while index < len(tokens):
        pieces = tokens[index : index + 1]
        if tokens[index] == "-" and "".join(tokens[index : index + 3]).upper() in _BRACKETS:
            pieces = tokens[index : index + 3]
        elif tokens[index] in ("`", "'") and "".join(tokens[index : index + 2]) in ("``", "''"):
            pieces = tokens[index : index + 2]
        yield "".join(pieces), len(pieces)
        index += len(pieces)


def _find_token(token: str, text: str, position: int, lost: int) -> Span | None:
    """Find a token at `position`. It may stand further on only if those before it were `lost`."""
    for form in _spellings(token):
        start = text.find(form, position, position + lost + _LOOK_AHEAD + len(form))
        if start >= 0 and (lost or not any(map(str.isalnum, text[position:start]))):
            return start, start + len(form)
    return None


@lru_cache(maxsize=4096)  # Most tokens are common words.
def _spellings(token: str) -> tuple[str, ...]:
    """Return the forms that a token may have in a folded text."""
    token = _fold(token)
    bracketed = _BRACKET_NAME.sub(lambda name: _BRACKETS[name[0].upper()], token)
    return tuple(filter(None, (token, bracketed, bracketed.strip("'") or token[:1])))


def _fold(text: str) -> str:
    """Return the text in lower case and with one kind of quote, at the same length."""
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3").translate(_ONE_QUOTE)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
