"""A row as every format yields it, the limits on it, and the mention that it names."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import JsonValue

from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.document import Mention

# MERGED absa_fl.data.rows:
# (the docstring above is this part's)

MAX_FILE_BYTES = 256 * 2**20
MAX_TEXT_CHARACTERS = 20_000
MAX_DEPTH = 32

# These two hold no example, so they are noted and not counted as skipped.
EMPTY_ROW = "empty row"
NO_OPINION = "sentence without an aspect"

TOO_LONG = f"text of over {MAX_TEXT_CHARACTERS:,} characters"
NOT_LABELLED = "not labelled yet"

HIDDEN_ROW = "hidden row"
HIDDEN_ADVICE = "Rows that a workbook hides or filters out are read only with --hidden-rows."

NOT_IN_TEXT = "aspect not in its text"
WRONG_POSITION = "offset or ordinal does not fit"
SEVERAL = "aspect occurs again, first taken"

_LONGEST_OFFSETS = 60
_RANGE = re.compile(r"[\[(]?\s*(\d{1,9})\s*(?:--?|[:;,\u2013\u2014 ]|\.\.|to)\s*(\d{1,9})\s*[\])]?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# What spreadsheets, databases and SemEval write where there is no value.
NO_VALUE = {"", "NULL", "#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"}


class LocatedMention(NamedTuple):
    mention: Mention
    note: str  # It is empty unless the aspect's place was open to doubt.


class Part(NamedTuple):
    """The stretch of a review's text that one column has given."""

    column: str
    span: aspects.Span
    polarity: str = ""  # That which the column asks for, as "cons" asks for "negative".
    one_of_several: bool = False


class TooLong(AbsaError):
    """A text is over the limit. In a file, only its row is lost."""


@dataclass(frozen=True, slots=True)
class Row:
    """The cells as written. `fault` says why the format could make nothing of them.

    `note` says what was doubtful in reading them. `row` counts the input's data rows from 0, as
    pandas does. Without one, the input is a list, and `line` is the item's place in it, from 1.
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
    person: str = ""
    parts: tuple[Part, ...] = ()  # Only a raw review from a table or an object has them.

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

    def part_at(self, offset: int) -> Part | None:
        return next((one for one in self.parts if one.span[0] <= offset < one.span[1]), None)

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip())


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
    plain = text.strip().replace("\u2212", "-").replace("\u2013", "-").replace(",", ".")
    return float(plain) if re.fullmatch(r"[+-]?\d{1,15}(\.\d+)?([eE][+-]?\d\d?)?", plain) else None


def offsets(text: str) -> tuple[int | None, int | None]:
    """Read a start, or a start and an end as in 4--7, 4:7 or (4, 7). -1 is the usual none."""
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


def numbered_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(map(str.strip, lines), start=1) if line)


def too_deep(file: object, line: int) -> AbsaError:
    return AbsaError(
        f"{file}: line {line} nests more than {MAX_DEPTH} levels deep. Save a flat list of rows."
    )


# MERGED absa_fl.data.annotated:
# A text with its mentions, which is what every format yields in the end.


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
    merged_from: tuple[Any, ...] = ()  # The annotations that show which words have which category.

    @property
    def implicit(self) -> bool:
        """Whether it judges something that no word of the text names."""
        return self.aspect.strip() in NO_VALUE and bool(self.label) and not self.fault

    def by_category(self) -> "Annotation":
        """Return the mention with its category in the place of its term."""
        category = self.categories[0] if self.categories else ""
        return self if category == self.aspect else self._replace(aspect=category, start="")


class AnnotatedText(NamedTuple):
    """A text without `mentions` has no aspect. `fault` says why nothing could be read."""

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
            yield Row(
                self.line, self.text, id=self.id, fault=fault, row=self.row, person=self.person
            )
        for one in self.mentions:
            cells = self.text, one.aspect, one.label, one.start, one.ordinal, self.id or one.id
            yield Row(
                one.line, *cells, one.fault, one.note or self.note, self.row, person=self.person
            )


def merged(mentions: Iterable[Annotation]) -> list[Annotation]:
    """Make one mention of the tuples that differ only in their opinion or their category."""
    groups: dict[tuple[str, ...], list[Annotation]] = {}
    for one in mentions:
        groups.setdefault((one.aspect, one.start, one.label, one.fault), []).append(one)
    return [
        group[0]._replace(
            categories=tuple(dict.fromkeys(name for one in group for name in one.categories)),
            opinions=tuple(dict.fromkeys(opinion for one in group for opinion in one.opinions)),
            merged_from=tuple(group),
        )
        for group in groups.values()
    ]
