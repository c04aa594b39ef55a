"""Finds a layout by what the columns hold, where their usual names do not give every role."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import (
    CATEGORY_LISTS,
    CATEGORY_NAMES,
    TERM_NAMES,
    AmbiguousColumn,
    Columns,
    is_counter,
    plain_name,
)
from absa_fl.data.formats.literal import is_nested
from absa_fl.data.labels import is_absent, is_polarity, label_key
from absa_fl.data.layout.reader import FLAT, Layout, RecordReader
from absa_fl.data.rows import Annotation, Record, cell, number

_SAMPLE = 100  # Records kept for each column.
_DISTINCT, _LABEL_CHARACTERS = 200, 40

# Columns that judge the review as a whole, and so are no aspect of a wide table.
_WHOLE_REVIEW = {"star", "stars", "rating", "score", "overallrating", "reviewrating"}
_VERDICT = re.compile("label|sentiment|polarity|predict|annotator|rater", re.IGNORECASE)
_SMALL_NUMBERS = {str(value) for value in range(-3, 6)}
_FEW_VALUES = 9

_MOST_KEYS = 20  # No more lists than these are tried.


@dataclass
class ColumnProfile:
    """What one column holds."""

    filled: int = 0  # The cells that hold something.
    nested: int = 0  # Those that hold a list or a mapping.
    short: Counter[str] = field(default_factory=Counter)  # The values that could be labels.
    sample: list[Record] = field(default_factory=list)  # The first records that fill it.

    def mostly(self, test: Callable[[str], bool]) -> bool:
        """Return whether most filled cells hold a short value that passes the test."""
        return 2 * sum(count for value, count in self.short.items() if test(value)) > self.filled


class FileProfile:
    """What each column of a file holds, as its records are added."""

    def __init__(self) -> None:
        self.records = 0
        self.fault = ""  # The first reason why a record could not be read.
        self.columns: dict[str, ColumnProfile] = {}

    def add(self, record: Record) -> None:
        self.records += not record.fault
        self.fault = self.fault or record.fault
        for name, value in zip(record.names, record.values, strict=False):
            if name not in self.columns:
                self.columns[name] = ColumnProfile()
            column, nested, written = self.columns[name], is_nested(value), cell(value).strip()
            if value in ([], {}, "[]", "{}") if nested else is_absent(written):
                continue
            column.filled += 1
            column.nested += nested
            has_room = written in column.short or len(column.short) < _DISTINCT
            if not nested and len(written) <= _LABEL_CHARACTERS and has_room:
                column.short[written] += 1
            if len(column.sample) < _SAMPLE:
                column.sample.append(record)

    def nested_names(self) -> list[str]:
        """Return the columns that mostly hold lists or mappings."""
        return [name for name, column in self.columns.items() if 2 * column.nested > column.filled]

    def sample(self) -> list[Record]:
        """Return some records, among which the first columns are all filled."""
        columns = list(self.columns.values())[:_SAMPLE]
        return list({id(record): record for column in columns for record in column.sample}.values())

    def values(self, name: str, beside: str) -> list[tuple[str, str]]:
        """Return some values of a column, each with the value `beside` it."""
        records = (record.fields() for record in self.columns[name].sample)
        return [(cell(fields[name]).strip(), cell(fields.get(beside))) for fields in records]

    def share_in(self, name: str, text: str) -> float:
        """Return the share of a column's values that are words in the column `text`."""
        pairs = self.values(name, text)
        in_text = (
            any(map(str.isalpha, value))
            and len(value) < len(whole)
            and value.lower() in whole.lower()
            for value, whole in pairs
        )
        return sum(in_text) / max(len(pairs), 1)


def find_reader(profile: FileProfile, columns: Columns, has_aspect: bool) -> RecordReader | None:
    """Try each layout on a sample of the records, and return a reader of the first that fits.

    `has_aspect` says that a usual name has given an aspect, which no other name may then replace.
    """
    keys = profile.nested_names()[:_MOST_KEYS]
    if named := [key for key in keys if columns.role_named(key) == "aspect"]:
        # The user has named the list, and what its mentions call their term is still open.
        tries = [(columns, False), *_other_aspects(columns.without("aspect"))]
        readers = (_list_reader(profile, naming, offsets, named[:1]) for naming, offsets in tries)
        return next(filter(None, readers), None)
    if reader := _fitting_reader(profile, columns, False, keys):
        return reader
    # Beside a label column, "category" is the aspect. Without one, it is the product's.
    has_label = "label" in columns.roles(list(profile.columns))
    if not has_label and (reader := _wide_reader(profile, columns)):
        return reader
    if not has_aspect and "aspect" not in columns.named:
        for other, by_offsets in _other_aspects(columns):
            if reader := _fitting_reader(profile, other, by_offsets, keys):
                return reader
    return _wide_reader(profile, columns) if has_label else None


def _other_aspects(columns: Columns) -> Iterator[tuple[Columns, bool]]:
    """Yield the further sources of an aspect: a term's name, offsets alone, a category."""
    for name in TERM_NAMES:
        yield columns.naming(columns.named | {"aspect": name}), False
    yield columns, True
    named = columns.named.get("category")
    for name in [named] if named else [*CATEGORY_NAMES, *sorted(CATEGORY_LISTS)]:
        yield columns.naming(columns.named | {"aspect": name}), False


def _fitting_reader(
    profile: FileProfile, columns: Columns, by_offsets: bool, keys: list[str]
) -> RecordReader | None:
    """Return a reader of the mentions under one of `keys`, or else of the records themselves."""
    if reader := _list_reader(profile, columns, by_offsets, keys):
        return reader
    sample, names = profile.sample(), list(profile.columns)
    holder = columns.fresh().places(names).get("aspect")
    nested = holder is not None and profile.columns[names[holder]].nested
    for layout in [Layout(None, by_offsets)] + [Layout(FLAT, by_offsets)] * (not nested):
        if _sample_mentions(RecordReader(columns.fresh(), layout), sample):
            return RecordReader(columns.fresh(), layout)
    return None


def _list_reader(
    profile: FileProfile, columns: Columns, by_offsets: bool, keys: list[str]
) -> RecordReader | None:
    """Return a reader of the list that most plainly holds mentions, if one of `keys` does."""

    def reader(key: str) -> RecordReader:
        return RecordReader(columns.fresh(), Layout(key, by_offsets))

    scores = {}
    for key in keys:
        if mentions := _sample_mentions(reader(key), profile.columns[key].sample):
            labels, half = [mention.label for mention in mentions], len(mentions) / 2
            polar = sum(is_polarity(label, columns.labels) for label in labels) > half
            placed = sum(bool(mention.record or mention.start) for mention in mentions) > half
            named = bool(columns.roles([key]) & {"aspect", "label"})
            if polar or placed or (named and any(labels)):
                of_terms = plain_name(key) not in CATEGORY_LISTS
                scores[key] = bool(columns.role_named(key)), polar, of_terms, named
    best = [key for key, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise AmbiguousColumn(
            f"{columns.file} has {len(best)} lists that could hold the aspects: "
            f"{' and '.join(best)}. Choose one with --columns aspect=NAME"
        )
    return reader(best[0]) if best else None


def _sample_mentions(reader: RecordReader, sample: list[Record]) -> list[Annotation]:
    """Return the sample's aspects, or none if the reader does not find every role in it."""
    with suppress(AmbiguousColumn):
        texts = [text for record in sample for text in reader.texts(record)]
        if not reader.columns.missing():
            return [mention for text in texts for mention in text.mentions if mention.aspect]
    return []


def _wide_reader(profile: FileProfile, columns: Columns) -> RecordReader | None:
    """Return a reader of a wide table, which has a column of labels for each aspect.

    Those columns are the ones that `aspect=a|b` names, or else those that hold labels.
    """
    text = columns.places(names := list(profile.columns)).get("text")
    if text is None or "label" in columns.named:
        return None
    if "aspect" in columns.named:
        by_name = {plain_name(name): name for name in names}
        wide = [by_name.get(plain_name(name), "") for name in columns.named["aspect"].split("|")]
        if not all(wide):
            return None
        if len(wide) == 1 and not _holds_labels(profile.columns[wide[0]], columns.labels):
            return None
    elif len(wide := _label_columns(profile, columns, names[text])) < 2:
        return None
    values: Counter[str] = Counter()
    for name in wide:
        for value, count in profile.columns[name].short.items():
            values[label_key(value)] += count
    if "label" in columns.needs:
        empty = sum(profile.records - profile.columns[name].filled for name in wide)
        _check_numbers(columns, wide, values, empty)
    # A dash is a negative label only where a plus is the positive one.
    absent = frozenset({"-"} - columns.labels.keys() if "+" not in values else ())
    columns = columns.without("aspect")
    columns.choose(names, ("text", "id"))
    listed = "|".join(name.strip() for name in wide)
    columns.used |= {"aspect": listed, "label": listed}
    layout = Layout(wide=frozenset(wide), absent=absent)
    return None if columns.missing() else RecordReader(columns, layout)


def _label_columns(profile: FileProfile, columns: Columns, text: str) -> list[str]:
    others = {
        name: column
        for name, column in profile.columns.items()
        if name != text and not is_counter(name) and not name.strip().isdigit()
        if "label" not in columns.roles([name.strip().rstrip("0123456789")])
        if plain_name(name) not in _WHOLE_REVIEW
    }
    words = [name for name, column in others.items() if _holds_words(column, columns.labels)]
    # Beside a column of terms, several columns of labels are several people's verdicts on a term.
    rest = [name for name in others if name not in words]
    if "aspect" in columns.roles(rest) or any(profile.share_in(name, text) > 0.9 for name in rest):
        return []
    # "food sentiment" is an aspect, which some texts lack. "true label" is none, and has no gaps.
    has_gaps = any(others[name].filled != profile.records for name in words)
    if any(map(_VERDICT.search, words)) and not has_gaps:
        return []
    if words or "label" not in columns.needs:  # Without labels to map, numbers prove nothing.
        return words
    return [name for name, column in others.items() if _holds_labels(column, columns.labels)]


def _holds_words(column: ColumnProfile, labels: Mapping[str, str]) -> bool:
    """Return whether a column holds polarities. An unknown mark may fill most of its cells."""

    def is_word(value: str) -> bool:
        return number(value) is None and is_polarity(value, labels)

    few = len(column.short) <= _FEW_VALUES and column.short.total() == column.filled
    return column.mostly(is_word) or (few and any(map(is_word, column.short.keys() - {"-"})))


def _holds_labels(column: ColumnProfile, labels: Mapping[str, str]) -> bool:
    if _holds_words(column, labels):
        return True
    few = len(set(map(label_key, column.short))) <= _FEW_VALUES + len(labels)
    return few and column.mostly(lambda value: label_key(value) in _SMALL_NUMBERS | labels.keys())


def _check_numbers(columns: Columns, wide: list[str], values: Counter[str], empty: int) -> None:
    """Refuse numbers of which one may stand for an aspect that is not mentioned."""
    labels = columns.labels
    numbers = {value for value in values if number(value) is not None}
    if 2 * sum(values[value] for value in numbers) < values.total() or numbers <= labels.keys():
        return
    signed = {"-1"} <= numbers <= {"-1", "0", "1"}
    if signed and not labels and values["0"] < max(empty, 1):  # The empty cells stand for it.
        return
    error = AbsaError(
        f"{columns.file} has a column for each aspect, with numbers whose meaning is ambiguous. "
        'Give a mapping for each, with skip for "not mentioned", as in --labels '
        "0=skip,1=positive,2=negative,3=neutral. If a column is no aspect, list those that are, as "
        "in --columns 'aspect=food|service'"
    )
    error.add_note(
        f"It has the labels {', '.join(sorted(numbers)[:10])}, in "
        f"{', '.join(repr(name[:30]) for name in wide[:20])}."
    )
    raise error
