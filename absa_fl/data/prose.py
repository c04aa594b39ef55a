"""The words of a review as a person would see them, which is what a model is given.

    prose = Prose.of("<p>The sauce isn&#39;t good😡😡</p>")
    prose.text.strip()            # "The sauce isn't good 😡"
    prose.span_as_given((6, 11))  # (7, 12)

HTML tags go, and entities become their characters. An emoji is set apart from its neighbours, since
some tokenizers lose a word that touches one. Of a review that Google has translated, only the
translation stays.
"""

import html
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import regex

from absa_fl.data.aspects import Span

SYMBOL = r"[\p{So}\p{Extended_Pictographic}]"

# Only these count as tags, so that "<3" and "<name removed>" stay text.
_BLOCKS = (
    "article blockquote body center dd div dl dt footer h[1-6] head header hr html li ol p pre "
    "section table tbody td th thead tr ul"
)
_INLINE = (
    "a abbr b button code del em font i img input ins label link mark meta o:p s small span strike "
    "strong sub sup time u wbr"
)
_ATTRIBUTES = r"""(?:\s++[\w:-]++\s*+=(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+|\s*+/?)"""
_TRANSLATED = r"\(Translated by Google\)"


def _tag(names: str) -> str:
    return rf"</?(?:{'|'.join(names.split())}){_ATTRIBUTES}>"


_NOT_PROSE = regex.compile(
    rf"""(?P<line><br\s*+/?>|&lt;br\s*+/?&gt;|(?-i:(?:\\r)?\\n(?![a-z])))
    | (?P<paragraph>{_tag(_BLOCKS)})
    | <(?P<code>script|style)\b[^<>]*+>[^<]*+</(?P=code)> | <!--[^<>]*+> | {_tag(_INLINE)}
    | [\ufffe\uffff]
    | (?P<entity>&(?:amp;)?(?:\#\d{{1,7}}|\#x[\da-f]{{1,6}}|[a-z][a-z\d]{{1,9}});)
    | (?P<symbols>(?={SYMBOL})(?P<first>\X)(?:[ ]?(?={SYMBOL})\X)*+)""",
    regex.IGNORECASE | regex.VERBOSE,
)
_MAY_BE_NO_PROSE = regex.compile(rf"[<&\\\ufffe\uffff]|{SYMBOL}|{_TRANSLATED}")
_TRANSLATION = regex.compile(rf"(?s){_TRANSLATED}(.*?)(?:\(Original\)|\Z)")


class Prose(NamedTuple):
    """Character i of `text` stands for the original ones from `starts[i]` up to `ends[i]`.

    Both are None if nothing has been changed.
    """

    text: str
    starts: Sequence[int] | None = None
    ends: Sequence[int] | None = None

    @classmethod
    def of(cls, original: str) -> "Prose":
        if not _MAY_BE_NO_PROSE.search(original):
            return cls(original)
        translation = _TRANSLATION.search(original)
        position, stop = translation.span(1) if translation else (0, len(original))
        pieces: list[str] = []
        starts: list[int] = []
        ends: list[int] = []

        def keep(up_to: int) -> None:
            pieces.append(original[position:up_to])
            starts.extend(range(position, up_to))
            ends.extend(range(position + 1, up_to + 1))

        for match in _NOT_PROSE.finditer(original, position, stop):
            keep(match.start())
            pieces.append(shown := _as_shown(match))
            starts += [match.start()] * len(shown)
            ends += [position := match.end()] * len(shown)
        keep(stop)
        return cls("".join(pieces), starts, ends)

    def span_as_given(self, span: Span) -> Span:
        """Return where a span of `text`, which is not empty, stands in the original."""
        if self.starts is None or self.ends is None:
            return span
        return self.starts[span[0]], self.ends[span[1] - 1]

    def span_of(self, span: Span) -> Span:
        """Return where a span of the original stands in `text`. It is empty for pure markup."""
        if self.starts is None or self.ends is None:
            return span
        start = bisect_right(self.ends, span[0])
        return start, max(bisect_left(self.starts, span[1]), start)


def words_at(text: str, span: Span) -> str:
    """Return the words of a span, less any markup between them."""
    return Prose.of(text[slice(*span)]).text


def _as_shown(match: regex.Match[str]) -> str:
    if match["symbols"]:
        text, (start, end) = match.string, match.span()
        before, after = text[max(start - 1, 0) : start], text[end : end + 1]
        return f"{' ' * bool(before.strip())}{match['first']}{' ' * bool(after.strip())}"
    if match["entity"]:
        shown = html.unescape(html.unescape(match[0]))  # Some exports escape twice.
        return f" {shown} " if regex.match(SYMBOL, shown) else shown.replace("\xa0", " ")
    return "\n" if match["line"] else "\n\n" if match["paragraph"] else ""
