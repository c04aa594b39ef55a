"""Takes addresses, numbers, @names and an owner's own terms out of examples."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import regex

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import decode_lines
from absa_fl.data.aspects import Span
from absa_fl.data.categories import category_key
from absa_fl.data.document import Document, Opinion, overlap

BLANK = "***"  # No word, so it adds no topic word either.
_MAX_TERMS_BYTES = 16 * 2**20

SomeDocument = TypeVar("SomeDocument", bound=Document)

# All of these read folded text. A pattern starts only at a word's start, which keeps it linear.
_REST = r"""\S*[^\s.,;:!?)\]>"']"""
_HOST = r"(?<![\w.-])(?:[\w-]++\.)+"
_ENDINGS = "com|org|net|edu|gov|info|biz|io|co|uk|de|fr|es|nl|eu|ch|ca|au|ru|cn|jp|br|ly"
_ADDRESS = regex.compile(
    "|".join(
        [
            r"(?<![\w.+'%-])[\w.+'%-]++ ?(?:@|\[at\]|\(at\)) ?[\w-]++(?:\.[\w-]++)+",
            rf"(?:https?|ftp) ?: ?/ ?/ ?{_REST}",
            rf"\bwww\.{_REST}",
            rf"{_HOST}[a-z]{{2,}}/{_REST}",
            rf"{_HOST}(?:{_ENDINGS})\b",
            r"@\w++(?:[.-]\w++)*",
        ]
    )
)
# Phones and cards: seven digits or more, perhaps with an area code in brackets.
_NUMBER = regex.compile(r"(?:\((?=\+?\d{1,5}\)))?\+?\d(?:[\s()./-]{0,3}+\d){6,}")
# The same, as people write them to get past filters. A spaced dot must lead to a known ending, or
# the sentence after an address would go with it.
_AT = r"(?:\s{0,3}@\s{0,3}|\s{0,3}[\[({<]\s{0,3}(?:at|@)\s{0,3}[\])}>]\s{0,3})"
_MARKED_DOT = r"\s{0,3}[\[({<]\s{0,3}(?:dot|\.)\s{0,3}[\])}>]\s{0,3}"
_DOT = rf"(?:{_MARKED_DOT}|\s{{1,3}}(?:dot|\.)\s{{1,3}}|\.)"
_LOOSE_DOT = rf"(?:{_DOT}|\s{{0,3}}\.\s{{0,3}})"
_NAME = rf"(?<![\w.+'%-])[\w.+'%-]++(?:{_DOT}[\w.+'%-]++){{0,4}}"
_DISGUISED = regex.compile(
    "|".join(
        [
            rf"{_NAME}{_AT}[\w-]++(?:{_LOOSE_DOT}[\w-]++){{0,4}}{_LOOSE_DOT}(?:{_ENDINGS})\b",
            rf"{_NAME}{_AT}[\w-]++(?:(?:{_MARKED_DOT}|\.)[\w-]++)+",
            rf"{_NAME}\s{{1,3}}at\s{{1,3}}(?:[\w-]++(?:{_MARKED_DOT}|\sdot\s)){{1,4}}(?:{_ENDINGS})\b",
            rf"(?<![\w-])(?:[\w-]++{_DOT}){{0,4}}[\w-]++{_MARKED_DOT}[a-z]{{2,}}(?:/{_REST})?",
            r"(?:[\[{](?=\+?\d{1,5}[\]}]))?\+?\d(?:[\s()\[\]{}./_\u00b7\u2022-]{0,3}+\d){6,}",
        ]
    )
)
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d"
_DATE = regex.compile(rf"{_YEAR}([./-]){_DAY}\1{_DAY}|{_DAY}([./-]){_DAY}\2{_YEAR}")
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{Mc}}]--[{_UNSPACED}]]+|\p{{N}}+", regex.V1)

# Letters that Unicode does not take apart into a base and an accent, and how people type them.
_STROKES = dict(zip("øłđðħŧ\u0131\u02bc", "olddhti'", strict=True))
_WITHOUT_STROKES = str.maketrans(_STROKES | {"æ": "ae", "œ": "oe", "þ": "th"})
_TRANSLITERATED = str.maketrans({"ä": "ae", "ö": "oe", "ø": "oe", "ü": "ue", "å": "aa", "đ": "dj"})
# What may stand inside a name: a hyphen, an apostrophe, a dot, an ampersand or a space.
_JOINT = regex.compile(r"[^\w,;:!?()\n]{0,3}|_")


class Redactor:
    """Blanks addresses, long numbers and an owner's terms, also where they are disguised.

    A term matches as whole words, in any case, with or without accents, and however it is divided
    or transliterated: `Coca-Cola` matches CocaCola, and `Soren` matches Søren.
    """

    def __init__(self, terms: Sequence[str] = ()) -> None:
        phrases = {_words(term) for term in terms}
        self._terms = phrases | {("".join(phrase),) for phrase in phrases}
        self._starts = _prefixes(self._terms)
        self._joined = {"".join(_words(form)) for term in terms for form in _spellings(term)}
        self._joined_starts = _prefixes(self._joined)

    def __call__(self, document: SomeDocument) -> SomeDocument:
        """Redact a text, and move its marks. One that a blank touches takes that blank in."""
        text, spans = document.text, self.spans(document.text)
        for start, end in document.spans():
            start = max(start, 0)
            inside = self.spans(text[start:end])
            spans += [(start + first, start + after) for first, after in inside]
        spans = _merged(spans)

        def place(old: int) -> int:
            return old + sum(len(BLANK) - (after - first) for first, after in spans if after <= old)

        def move(span: Span) -> Span:
            touched = [span, *(blank for blank in spans if overlap(blank, span))]
            return place(min(first for first, _ in touched)), place(max(end for _, end in touched))

        opinions = tuple(map(self._redact_names, document.opinions))
        names = tuple(name for name in document.categories if not self.hides_name(name))
        redacted = replace(document, opinions=opinions, categories=names)
        return redacted.moved(_blank(text, spans), move)

    def spans(self, text: str) -> list[Span]:
        """Return the stretches of `text` that are to be blanked, in order."""
        folded, places = _fold(text)
        matches = [match.span() for match in _ADDRESS.finditer(folded)]
        matches += [*_undated(_NUMBER, folded), *self._term_spans(folded)]
        spans = [(places[first], places[after - 1] + 1) for first, after in matches]
        for letters in (_WITHOUT_STROKES, _TRANSLITERATED)[: 1 if text.isascii() else 2]:
            folded, places = _fold_with(text, letters)
            matches = [*_undated(_DISGUISED, folded), *self._joined_spans(folded)]
            spans += [(places[first], places[after - 1] + 1) for first, after in matches]
        return _merged(spans)

    def hides_name(self, name: str) -> bool:
        """Return whether a category's name has anything to blank, as written or as it is sent."""
        return bool(self.spans(name) or self.spans(category_key(name)))

    def _redact_names(self, opinion: Opinion) -> Opinion:
        """Redact the words that an opinion has outside its text.

        A category is dropped whole, since with a blank in it two names might become one.
        """
        if opinion.category and self.hides_name(opinion.category):
            opinion = opinion._replace(category=None)
        return opinion._replace(term=_blank(opinion.term, self.spans(opinion.term)))

    def _term_spans(self, folded: str) -> Iterator[Span]:
        """Find the terms word by word, whatever stands between their words."""
        words = list(_WORD.finditer(folded)) if self._terms else []
        for first in range(len(words)):
            phrase: tuple[str, ...] = ()
            for last in range(first, len(words)):
                if (phrase := (*phrase, words[last][0])) not in self._starts:
                    break
                if phrase in self._terms:
                    yield words[first].start(), words[last].end()

    def _joined_spans(self, folded: str) -> Iterator[Span]:
        """Find the terms letter by letter, wherever the text divides them."""
        words = list(_WORD.finditer(folded)) if self._joined else []
        for first in range(len(words)):
            joined, end = "", words[first].start()
            for word in (words[place] for place in range(first, len(words))):
                joined += word[0]
                between = folded[end : word.start()]
                if joined not in self._joined_starts or not _JOINT.fullmatch(between):
                    break
                end = word.end()
                if joined in self._joined:
                    yield words[first].start(), end


def read_terms(file: Path) -> list[str]:
    """Read the terms to redact, one a line.

    Commas, semicolons, tabs and bars part terms too: read as one long term, a list in a single line
    would hide nothing.
    """
    if not file.is_file() or file.stat().st_size > _MAX_TERMS_BYTES:
        raise AbsaError(
            f"{file} is missing, or over {_MAX_TERMS_BYTES // 2**20} MiB. Give --redact-terms a "
            "text file with one term a line."
        )
    terms = []
    for number, line in enumerate(decode_lines(file.read_bytes(), str(file)), start=1):
        for term in regex.split(r"[,;\t|]", unicodedata.normalize("NFKC", line)):
            if _words(term):
                terms.append(term.strip())
            elif regex.search(r"\p{So}", term):
                raise AbsaError(
                    f"{file}, line {number}: a term needs a letter or a digit. Remove this one."
                )
    if not terms:
        raise AbsaError(f"{file} holds no term. Write one a line, or give --redact alone.")
    return terms


def _prefixes(terms: Iterable[Sequence[str]]) -> set[Sequence[str]]:
    return {term[:end] for term in terms for end in range(1, len(term) + 1)}


def _undated(pattern: regex.Pattern[str], text: str) -> list[Span]:
    return [match.span() for match in pattern.finditer(text) if not _DATE.fullmatch(match[0])]


def _spellings(term: str) -> list[str]:
    return [_fold_with(term, letters)[0] for letters in (_WITHOUT_STROKES, _TRANSLITERATED)]


def _fold_with(text: str, letters: Mapping[int, str]) -> tuple[str, Sequence[int]]:
    """Replace these `letters`, take the strokes off any others, and then `_fold` the text."""
    if text.isascii():
        return _fold(text)
    pieces = [
        (part, place)
        for place, character in enumerate(text)
        for part in character.lower().translate(letters).translate(_WITHOUT_STROKES)
    ]
    folded, places = _fold("".join(part for part, _ in pieces))
    return folded, [pieces[place][1] for place in places]


def _words(term: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(_fold(term)[0]))


def _fold(text: str) -> tuple[str, Sequence[int]]:
    """Return the text without what a tokenizer may drop (case, accents, invisible characters), and
    each remaining character's place in `text`.
    """
    if text.isascii() and text.isprintable():
        return text.lower(), range(len(text))
    kept = [
        ("-" if kind == "Pd" else part, place)
        for place, character in enumerate(text)
        # Otherwise a trade mark sign would join its word, as the letters TM.
        for part in (" " if unicodedata.category(character) == "So" else _plain(character))
        if (kind := unicodedata.category(part)) not in ("Mn", "Cf", "Cc") or part.isspace()
    ]
    return "".join(part for part, _ in kept), [place for _, place in kept]


def _plain(character: str) -> str:
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())


def _merged(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, after in sorted(spans):
        if merged and first <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(after, merged[-1][1])
        else:
            merged.append((first, after))
    return merged


def _blank(text: str, spans: list[Span]) -> str:
    firsts, afters = [0, *(span[1] for span in spans)], [*(span[0] for span in spans), len(text)]
    return BLANK.join(text[first:after] for first, after in zip(firsts, afters, strict=True))
