"""The steps in which a file is read, the limits on them, and the values in their cells.

    Record          a table's row or an object, whose names have no roles yet
    AnnotatedText   a text with an `Annotation` for each mention, which every format gives
    Row             a text with one of its mentions, or a raw review

All three hold strings as the file has them. `Row.mention` and `Row.opinions` turn those into spans.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import JsonValue

from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.aspects import Span
from absa_fl.data.document import Mention, Opinion

MAX_FILE_BYTES = 256 * 2**20
MAX_TEXT_CHARACTERS = 20_000
MAX_DEPTH = 32

# These two hold no example, so they are noted and not counted as skipped.
EMPTY_ROW = "empty row"
NO_OPINION = "sentence without an aspect"

# The reasons why a row is skipped.
TOO_LONG = f"text of over {MAX_TEXT_CHARACTERS:,} characters"
NOT_LABELLED = "not labelled yet"
HIDDEN_ROW = "hidden row"
HIDDEN_ADVICE = "Rows that a workbook hides or filters out are read only with --hidden-rows."

# The notes on an aspect whose place is in doubt.
NOT_IN_TEXT = "aspect not in its text"
WRONG_POSITION = "offset or ordinal does not fit"
SEVERAL = "aspect occurs again, first taken"

_LONGEST_OFFSETS = 60
_RANGE = re.compile(r"[\[(]?\s*(\d{1,9})\s*(?:--?|[:;,\u2013\u2014 ]|\.\.|to)\s*(\d{1,9})\s*[\])]?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# What spreadsheets, databases and SemEval write where there is no value.
NO_VALUE = {"", "NULL", "#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}


class Record(NamedTuple):
    """A table's row or an object, as names and values whose roles are not known yet.

    A record with one value and no name is a bare text. `fault` says why there are no values, and
    `note` what was doubtful about them.
    """

    line: int
    names: tuple[str, ...] = ()
    values: Sequence[object] = ()
    fault: str = ""
    note: str = ""
    of_cells: bool = False  # It is a table's row, so its values are all strings.
    submitted: bool | None = None  # Whether a labelling tool says that someone has labelled it.

    @classmethod
    def of(cls, line: int, fields: Mapping[Any, object]) -> "Record":
        return cls(line, tuple(map(cell, fields)), list(fields.values()))

    def fields(self) -> dict[str, object]:
        return dict(zip(self.names, self.values, strict=False))  # A row may end early.


class OpinionWords(NamedTuple):
    """The words that carry a polarity. `start` is their offset, if the file gives it."""

    text: str
    start: int | None = None


class Annotation(NamedTuple):
    """One mention as its file gives it. `start` counts characters of the text that holds it."""

    line: int
    aspect: str = ""
    label: str = ""
    start: str = ""
    ordinal: str = ""
    id: str = ""
    categories: tuple[str, ...] = ()
    opinions: tuple[OpinionWords, ...] = ()
    fault: str = ""
    note: str = ""
    record: Record | None = None  # The row or object that it was read from, if there is one.
    merged_from: tuple[Any, ...] = ()  # Its tuples, which pair opinion words with categories.

    def as_opinion_words(self) -> OpinionWords:
        """Return a span that marks opinion words, and no aspect, as such."""
        return OpinionWords(self.aspect, offsets(self.start)[0])

    def by_category(self) -> "Annotation":
        """Return the mention with its category in the place of its term."""
        category = self.categories[0] if self.categories else ""
        return self if category == self.aspect else self._replace(aspect=category, start="")


class Part(NamedTuple):
    """The stretch of a review's text that one column has given."""

    column: str
    span: Span
    polarity: str = ""  # The one that the column asks for, as "cons" asks for "negative".
    one_of_several: bool = False


class LocatedMention(NamedTuple):
    mention: Mention
    note: str  # It is empty unless the aspect's place was open to doubt.


@dataclass(frozen=True, slots=True)
class Row:
    """One text with at most one aspect, as the file writes them.

    `fault` says why the row could not be read, and `note` what was doubtful in reading it. `row`
    counts the input's data rows from 0, as pandas does. Without one, the input is a list, and
    `line` is the item's place in it, from 1.
    """

    line: int
    text: str = ""
    aspect: str = ""
    label: str = ""
    start: str = ""
    ordinal: str = ""
    id: str = ""
    fault: str = ""
    note: str = ""
    row: int = -1
    columns: Mapping[str, JsonValue] = field(default_factory=dict, hash=False)  # Its other cells.
    file: str = ""  # It is named only if the input can have several.
    parts: tuple[Part, ...] = ()  # Only a raw review from a table or an object has them.
    annotation: Annotation | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.row < 0:
            object.__setattr__(self, "row", self.line - 1)

    def unusable(self, needs_aspect: bool = True) -> str:
        """Return the reason why this row cannot be used, if there is one."""
        if self.fault and (needs_aspect or self.fault != NO_OPINION):
            return self.fault
        if is_too_long(self.text, self.aspect):
            return TOO_LONG
        if self.text.strip() in NO_VALUE:
            return "no text"
        return "no aspect" if needs_aspect and self.aspect.strip() in NO_VALUE else ""

    def as_category(self) -> "Row":
        """Return the row without an aspect, since what stands in that place is a category."""
        annotation = self.annotation or Annotation(self.line)
        categories = annotation.categories if self.aspect.strip() in NO_VALUE else (self.aspect,)
        filed = annotation._replace(aspect="", categories=categories, opinions=(), merged_from=())
        return replace(self, aspect="", annotation=filed)

    def mention(self) -> LocatedMention:
        """Locate the aspect in the text, and spell it as the text does."""
        text, aspect = self.text.strip(), self.aspect.strip()
        start, ordinal = offsets(self.start)[0], offsets(self.ordinal)[0]
        span, note = None, ""
        if start is not None:
            span = aspects.at_offset(text, aspect, start - self.indent)
        if not span and ordinal is not None:
            span = aspects.at_ordinal(text, aspect, ordinal)
        if not span:
            span, count = aspects.search(text, aspect, start or 0)
            if not span:
                return LocatedMention(Mention(text, aspect, None), NOT_IN_TEXT)
            if start is not None or ordinal is not None:
                note = WRONG_POSITION
            elif count > 1:
                note = SEVERAL
        return LocatedMention(Mention(text, text[slice(*span)], span[0]), self.note or note)

    def opinions(self, polarity: int | None, aspect: Span | None) -> list[Opinion]:
        """Return an opinion on `aspect` for each of the row's opinion words and categories."""
        annotation = self.annotation or Annotation(self.line)
        return [
            Opinion(polarity, aspect, words and self.words_span(words, aspect), category)
            for written in annotation.merged_from or [annotation]
            for words in written.opinions or [None]
            for category in written.categories or [None]
        ]

    def words_span(self, words: OpinionWords, aspect: Span | None) -> Span | None:
        """Locate opinion words by their offset, or else take the occurrence nearest the aspect."""
        text, wanted = self.text.strip(), words.text.strip()
        start = -1 if words.start is None else words.start - self.indent
        span = aspects.at_offset(text, wanted, start) if wanted else None
        return span or aspects.search(text, wanted, aspect[0] if aspect else 0).span

    def part_at(self, offset: int) -> Part | None:
        """Return the column that has given the character at `offset`."""
        return next((part for part in self.parts if part.span[0] <= offset < part.span[1]), None)

    @property
    def indent(self) -> int:
        """The number of spaces in front of the text, which the file's offsets include."""
        return len(self.text) - len(self.text.lstrip())


class AnnotatedText(NamedTuple):
    """A text with all its mentions. `fault` says why nothing could be read."""

    line: int
    text: str = ""
    mentions: Sequence[Annotation] = ()
    id: str = ""
    categories: Sequence[Annotation] = ()  # Labelled for the whole text, as in SemEval 2014.
    fault: str = ""
    note: str = ""
    record: Record | None = None
    row: int = 0  # Which of its file's data rows holds it, counted from 0.
    person: str = ""
    parts: tuple[Part, ...] = ()

    def rows(self) -> Iterator[Row]:
        """Yield a row for each mention, or else one that says why there is none."""
        if not self.mentions:
            fault = self.fault or NO_OPINION
            yield Row(self.line, self.text, id=self.id, fault=fault, row=self.row)
        for mention in self.mentions:
            cells = self.text, mention.aspect, mention.label, mention.start, mention.ordinal
            rest = self.id or mention.id, mention.fault, mention.note or self.note, self.row
            yield Row(mention.line, *cells, *rest, annotation=mention)


class TooLong(AbsaError):
    """A text is over the limit. In a file, only its row is lost."""


def is_missing(value: object) -> bool:
    """Return whether a value is None, a NaN, or the NA or NaT of pandas or NumPy."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    is_scalar = isinstance(value, float) or getattr(value, "shape", None) == ()
    return is_scalar and bool(value != value)


def cell(value: object) -> str:
    """Write a value from a workbook, JSON or Python, as a CSV file would hold it."""
    if type(value) is str and value.isascii():
        return value
    if is_missing(value) or isinstance(value, list | dict):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return _SURROGATE.sub("\ufffd", str(value))  # Half an emoji, as left by a cut in JavaScript.


def number(text: str) -> float | None:
    """Return the number that a cell holds, with a decimal point or comma, or else None."""
    plain = text.strip().replace("\u2212", "-").replace("\u2013", "-").replace(",", ".")
    return float(plain) if re.fullmatch(r"[+-]?\d{1,15}(\.\d+)?([eE][+-]?\d\d?)?", plain) else None


def offsets(text: str) -> tuple[int | None, int | None]:
    """Read a start, or a start and an end as in 4--7, 4:7 or (4, 7). A -1 stands for none."""
    if not 0 < len(text := text.strip()) < _LONGEST_OFFSETS:
        return None, None
    if match := _RANGE.fullmatch(text):
        start, end = int(match[1]), int(match[2])
        return start, end if end > start else None  # 4,0 is a number with a decimal comma.
    value = number(text)
    return int(value) if value is not None and value >= 0 else None, None


def is_too_long(*texts: str) -> bool:
    return max(map(len, texts)) > MAX_TEXT_CHARACTERS


def check_length(place: str, *texts: str) -> None:
    if is_too_long(*texts):
        raise TooLong(f"{place} has a {TOO_LONG}. Divide it into shorter ones.")


def numbered_lines(lines: Iterable[str], keep_indent: bool = False) -> Iterator[tuple[int, str]]:
    stripped = map(str.rstrip if keep_indent else str.strip, lines)
    return ((number, line) for number, line in enumerate(stripped, start=1) if line)


def too_deep(file: object, line: int) -> AbsaError:
    return AbsaError(
        f"{file}: line {line} nests more than {MAX_DEPTH} levels deep. Save a flat list of rows."
    )


def merge_tuples(mentions: Iterable[Annotation]) -> list[Annotation]:
    """Make one mention of the tuples that differ only in their opinion words or their category."""
    groups: dict[tuple[str, ...], list[Annotation]] = {}
    for mention in mentions:
        key = mention.aspect, mention.start, mention.label, mention.fault
        groups.setdefault(key, []).append(mention)
    return [
        group[0]._replace(
            categories=tuple(dict.fromkeys(name for quad in group for name in quad.categories)),
            opinions=tuple(dict.fromkeys(words for quad in group for words in quad.opinions)),
            merged_from=tuple(group),
        )
        for group in groups.values()
    ]
