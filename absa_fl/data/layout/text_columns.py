"""Which columns hold a raw review, by their names and by what they hold.

A name alone misleads: "review" can hold the stars, "title" the product's name, and "feedback" a 0
or a 1. So a column is read if it holds words, and if it is named as a review or as a part of one.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import distinct_words, words
from absa_fl.data.columns import (
    TITLE_NAMES,
    AmbiguousColumn,
    Columns,
    flag_name,
    is_counter,
    name_words,
    names_a_review,
    plain_name,
    polarity_asked_for,
    text_rank,
)
from absa_fl.data.formats.literal import is_nested
from absa_fl.data.labels import is_absent, is_polarity
from absa_fl.data.rows import Part, Record, cell
from absa_fl.data.splits import sentence_key

_BETWEEN_PARTS = "\n\n"
_VALUES, _CHARACTERS, _MOST_COLUMNS = 100, 300, 300  # So much of a file is looked at.
_PROSE_WORDS, _TITLE_WORDS = 3, 8  # On average: prose has at least, and a title at most, so many.
_COPY = 0.8  # The share of a column's words that another has too, if it is a copy.
# What booking sites and writers put into a part in which they have nothing to say.
_NOTHING = re.compile(
    r"(?i)\W*+(?:no (?:negative|positive|con|pro|comment)s?|nothing|none|n/?a)?\W*"
)
_NO_WORDS = re.compile(
    r"""(?ix) [!-~]*[@/_\d][!-~]* | yes | no | true | false | [\d.,]+\s*(?:out\ of\ \d+)?\s*stars?
    | .{0,60}\b(?:19|20)\d\d\b[\d\s:]*(?:[ap]m)?"""
)
# These hold someone else's words, facts about the writer, or another form of the review.
_NOT_THE_REVIEW = set(
    "reply response answer owner developer management name author address email location url link "
    "product item tags clean cleaned processed translated translation original".split()
)


@dataclass(frozen=True)
class TextColumns:
    """The columns that are `read` as one review, and those with text that are not."""

    read: tuple[str, ...]
    unread: tuple[str, ...]
    polarities: Mapping[str, str]  # The one that each column asks for, if any.
    by_content: bool = False  # Neither the user nor a name has said that they hold the review.

    def review_in(self, record: Record) -> tuple[str, tuple[Part, ...]]:
        """Return a record's text, with a blank line between its columns, and its parts."""
        fields, several = _fields_with_paths(record), len(self.read) > 1
        cells = {name: cell(fields.get(name)) for name in self.read}
        text, parts = "", list[Part]()
        for name, written in cells.items():
            polarity = self.polarities[name]
            if (several or polarity) and _adds_nothing(name, cells):
                continue
            text += _BETWEEN_PARTS * bool(parts)
            parts.append(Part(name.strip(), (len(text), len(text + written)), polarity, several))
            text += written
        return text, tuple(parts)

    def __str__(self) -> str:
        plural = "s" * (len(self.read) > 1)
        message = f"The reviews are read from the column{plural} {_listed(self.read)}."
        if not self.unread:
            return message
        flag = _flag([*self.read, self.unread[0]])
        return f"{message} Not read, though it has text: {_listed(self.unread)}. To add one: {flag}"


def text_columns(sample: Sequence[Record], columns: Columns) -> TextColumns | None:
    """Choose the columns of a raw review. Return None if no column holds plain text."""
    profiles = _profile_columns(sample, columns.questions)
    if "text" in columns.named:
        read = _named_by_user(profiles, columns)
    elif not (read := _named_as_review(profiles, columns.file)):
        read = _only_prose_column(profiles, columns.file)
    if not read:
        return None
    unread = [column.name for column in profiles if column not in read and column.has_text]
    return TextColumns(
        tuple(column.name for column in read),
        tuple(unread),
        {column.name: polarity_asked_for(column.heading) for column in read},
        by_content="text" not in columns.named and not any(column.is_named for column in read),
    )


def with_words_as_text(sample: Sequence[Record], columns: Columns) -> Columns:
    """For a labelled file: pass over a column with a usual name of the text that holds no words."""
    if len(columns.texts) > 1 and plain_name(columns.named["text"]) not in {
        plain_name(name) for record in sample for name in record.names
    }:
        raise AbsaError(
            f"{columns.file}: only raw reviews can be several columns, since an aspect's place "
            "counts in one text. Give --columns text= one name."
        )
    usual = [] if "text" in columns.named else _profile_columns(sample, {})
    usual = [column for column in usual if text_rank(column.name) and column.values]
    with_words = [column for column in usual if column.has_words]
    if len(with_words) != 1 or len(usual) == 1:
        return columns
    return columns.with_texts((with_words[0].name,))


def with_paths(fields: Mapping[str, object], above: str = "") -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        yield f"{above}{name}", value
        if isinstance(value, dict):
            yield from with_paths(value, f"{above}{name}.")


def _fields_with_paths(record: Record) -> dict[str, object]:
    """Return a record's values. Those of an inner object also stand under names like "a.b"."""
    fields = record.fields()
    return fields if record.of_cells else dict(with_paths(fields))


@dataclass(eq=False)
class _Column:
    """A column with a sample of its values."""

    name: str
    heading: str  # Its name, or the question that it answers.
    values: dict[int, str]  # The first ones that are not empty, by their record.
    nested: bool = False

    @cached_property
    def has_words(self) -> bool:
        def is_words(value: str) -> bool:
            other = is_polarity(value) or _NO_WORDS.fullmatch(value)
            return not other and any(map(str.isalpha, value))

        return 2 * sum(map(is_words, self.values.values())) >= len(self.values) > 0

    @cached_property
    def length(self) -> float:
        """The mean number of words."""
        return fmean([len(words(value)) for value in self.values.values()] or [0])

    @property
    def is_named(self) -> bool:
        asks = "?" in self.heading or polarity_asked_for(self.heading)
        return names_a_review(self.name) or bool(asks and self.may_be_a_review)

    @property
    def has_text(self) -> bool:
        return self.has_words and (self.length >= _PROSE_WORDS or names_a_review(self.name))

    @property
    def may_be_a_review(self) -> bool:
        """Whether it holds prose that varies, as the answers to a closed question do not."""
        varies = 2 * len(set(self.values.values())) > len(self.values) or self.length > _TITLE_WORDS
        barred = is_counter(self.name) or _NOT_THE_REVIEW & set(name_words(self.name))
        return self.has_text and varies and not barred

    def pairs(self, other: "_Column") -> list[tuple[str, str]]:
        return [
            (value, other.values[row]) for row, value in self.values.items() if row in other.values
        ]

    def is_shared_by(self, reviews: "_Column") -> bool:
        """Return whether different reviews have one value here, such as a product's name."""
        values, texts = (len({pair[side] for pair in self.pairs(reviews)}) for side in (0, 1))
        return 0 < 2 * values <= texts

    def is_copy_of(self, other: "_Column") -> bool:
        shares = [
            len(these & those) / max(len(these), 1)
            for these, those in (map(distinct_words, pair) for pair in self.pairs(other))
        ]
        return self.length > other.length / 2 and fmean(shares or [0]) >= _COPY


def _profile_columns(sample: Sequence[Record], questions: Mapping[str, str]) -> list[_Column]:
    by_name: dict[str, _Column] = {}
    for row, record in enumerate(sample):
        fields = dict.fromkeys(record.names) | _fields_with_paths(record)
        for name, value in fields.items():
            if name not in by_name and len(by_name) < _MOST_COLUMNS:
                question = questions.get(name, "")
                by_name[name] = _Column(name, question if "?" in question else name, {})
            if (column := by_name.get(name)) and len(column.values) < _VALUES:
                column.nested |= isinstance(value, list | dict)
                written = cell(value)[:_CHARACTERS].strip()
                if not (is_absent(written) or is_nested(written)):
                    column.values[row] = written
    return [column for column in by_name.values() if column.values or not column.nested]


def _named_by_user(profiles: Sequence[_Column], columns: Columns) -> list[_Column]:
    """Return the columns that the user has named, by their names or by their questions."""
    by_name = {
        plain_name(name): profile
        for profile in profiles
        for name in (profile.heading, profile.name)
    }
    by_name |= {profile.name.strip(): profile for profile in profiles}

    def column(name: str) -> _Column | None:
        return by_name.get(name) or by_name.get(plain_name(name))

    if (whole := columns.named["text"]) in by_name or len(columns.texts) == 1:
        return [*filter(None, [column(whole)])]
    if missing := [name for name in columns.texts if not column(name)]:
        error = AbsaError(f"{columns.file} has no column {missing[0]}. Correct --columns.")
        error.add_note(f"It has {_listed([profile.name for profile in profiles])}.")
        raise error
    return [*dict.fromkeys(filter(None, map(column, columns.texts)))]


def _named_as_review(profiles: Sequence[_Column], file: object) -> list[_Column]:
    """Return the columns that are named as a review or as its parts, without any copy of one."""
    named = [
        column for column in profiles if column.is_named and (column.has_words or not column.values)
    ]
    if not (filled := [column for column in named if column.values]):
        return []
    main = max(filled, key=lambda column: (column.may_be_a_review, column.length))
    others = [column for column in profiles if column.may_be_a_review and column not in named]
    body = max(others, key=lambda column: column.length, default=None)
    is_title = main.length <= _TITLE_WORDS and not polarity_asked_for(main.heading)
    if body and is_title and body.length >= 2 * main.length and not body.is_shared_by(main):
        named.append(main := body)
    for copy in (column for column in filled if column is not main and column.is_copy_of(main)):
        ranks = [text_rank(column.name) or 3 for column in (main, copy)]
        if ranks[0] == ranks[1]:
            raise AmbiguousColumn(
                f"{file} has 2 columns that could hold the text: {main.name.strip()} and "
                f"{copy.name.strip()}. Rename one, or choose with --columns text=NAME"
            )
        named.remove(copy if ranks[0] < ranks[1] else main)
        main = main if ranks[0] < ranks[1] else copy

    def is_part(column: _Column) -> bool:
        if column is main or polarity_asked_for(column.heading):
            return True
        # Single words are a note such as "checked", unless they are titles.
        is_a_note = 0 < column.length < 2 and not TITLE_NAMES & set(name_words(column.name))
        return not (is_a_note or column.is_shared_by(main)) or "review" in name_words(column.name)

    return [column for column in profiles if column in named and is_part(column)]


def _only_prose_column(profiles: Sequence[_Column], file: object) -> list[_Column]:
    """Return the one column of prose in a file whose names say nothing, or ask which to read."""
    prose = [column for column in profiles if column.may_be_a_review]
    if any(text_rank(column.name) and not column.values for column in profiles):
        return []  # Its first reviews are empty, as when people give only stars.
    if len(prose) > 1:
        error = AbsaError(f"{file} has several columns of text. Say with --columns which to read")
        error.add_note(f"By their content, try {_flag([column.name for column in prose])}")
        raise error
    return prose


def _adds_nothing(name: str, cells: Mapping[str, str]) -> bool:
    """Return whether a part is empty, or only repeats how another begins, as titles may."""
    written = cells[name]
    if is_absent(written) or (len(written) <= _CHARACTERS and _NOTHING.fullmatch(written)):
        return True
    if len(written) > _CHARACTERS or polarity_asked_for(name):
        return False
    names, key = list(cells), sentence_key(written)
    return any(
        sentence_key(other[: 2 * _CHARACTERS]).startswith(key)
        for place, other in enumerate(cells.values())
        if (len(other), place) > (len(written), names.index(name)) or written.endswith("\u2026")
        if names[place] != name
    )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name.strip()[:60]) for name in names[:20])


def _flag(names: Sequence[str]) -> str:
    """Write the flag that reads these columns, safe to paste into a shell."""
    return f"--columns {shlex.quote('text=' + '|'.join(map(flag_name, names)))}"
