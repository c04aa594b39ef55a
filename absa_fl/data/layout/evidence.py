"""Finds a layout for records whose usual names do not give every role."""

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

# MERGED absa_fl.data.layout.survey:
# What each column of a file holds. It is gathered only where the usual names fail.

_SAMPLE = 100  # Records kept for each column.
_DISTINCT, _LABEL_CHARACTERS = 200, 40


@dataclass
class ColumnSurvey:
    filled: int = 0  # The cells that hold something.
    nested: int = 0  # Those that hold a list or a mapping.
    short: Counter[str] = field(default_factory=Counter)  # The values that could be labels.
    sample: list[Record] = field(default_factory=list)  # The first records that fill it.

    def mostly(self, test: Callable[[str], bool]) -> bool:
        return 2 * sum(count for value, count in self.short.items() if test(value)) > self.filled


class Survey:
    def __init__(self) -> None:
        self.records = 0
        self.fault = ""  # The first reason why a record could not be read.
        self.columns: dict[str, ColumnSurvey] = {}

    def add(self, record: Record) -> None:
        self.records += not record.fault
        self.fault = self.fault or record.fault
        for name, value in zip(record.names, record.values, strict=False):
            if name not in self.columns:
                self.columns[name] = ColumnSurvey()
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
        return [name for name, one in self.columns.items() if 2 * one.nested > one.filled]

    def sample(self) -> list[Record]:
        """Return some records, among which the first columns are all filled."""
        columns = list(self.columns.values())[:_SAMPLE]
        return list({id(record): record for one in columns for record in one.sample}.values())

    def values(self, name: str, beside: str) -> list[tuple[str, str]]:
        """Return some values of a column, each with the value `beside` it."""
        records = (record.fields() for record in self.columns[name].sample)
        return [(cell(fields[name]).strip(), cell(fields.get(beside))) for fields in records]

    def share_in(self, name: str, text: str) -> float:
        """Return how many of a column's values are words that stand in the column `text`."""
        pairs = self.values(name, text)
        found = (
            any(map(str.isalpha, value))
            and len(value) < len(whole)
            and value.lower() in whole.lower()
            for value, whole in pairs
        )
        return sum(found) / max(len(pairs), 1)


# MERGED absa_fl.data.layout.wide:
# Tables and objects with a column for each aspect, which holds that aspect's label.

_WHOLE_REVIEW = {"star", "stars", "rating", "score", "overallrating", "reviewrating"}
_VERDICT = re.compile("label|sentiment|polarity|predict|annotator|rater", re.IGNORECASE)
_SMALL_NUMBERS = {str(value) for value in range(-3, 6)}
_FEW_VALUES = 9


def wide_reader(survey: Survey, columns: Columns, labels: Mapping[str, str]) -> RecordReader | None:
    """Return a reader of the columns that `aspect=a|b` names, or else of those that hold labels."""
    text = columns.places(names := list(survey.columns)).get("text")
    if text is None or "label" in columns.named:
        return None
    if "aspect" in columns.named:
        by_name = {plain_name(name): name for name in names}
        wide = [by_name.get(plain_name(name), "") for name in columns.named["aspect"].split("|")]
        alone = len(wide) == 1 and wide[0] and not _holds_labels(survey.columns[wide[0]], labels)
        if not all(wide) or alone:
            return None
    elif len(wide := _label_columns(survey, columns, labels, names[text])) < 2:
        return None
    values: Counter[str] = Counter()
    for name in wide:
        for value, count in survey.columns[name].short.items():
            values[label_key(value)] += count
    if "label" in columns.needs:
        empty = sum(survey.records - survey.columns[name].filled for name in wide)
        _check_numbers(columns, wide, values, empty, labels)
    # A dash is a negative label only where a plus is the positive one.
    absent = frozenset({"-"} - labels.keys() if "+" not in values else ())
    columns = columns.without("aspect")
    columns.choose(names, ("text", "id"))
    listed = "|".join(name.strip() for name in wide)
    columns.used |= {"aspect": listed, "label": listed}
    layout = Layout(wide=frozenset(wide), absent=absent)
    return None if columns.missing() else RecordReader(columns, labels, layout)


def _label_columns(
    survey: Survey, columns: Columns, labels: Mapping[str, str], text: str
) -> list[str]:
    others = {
        name: column
        for name, column in survey.columns.items()
        if name != text and not is_counter(name) and not name.strip().isdigit()
        if "label" not in columns.roles([name.strip().rstrip("0123456789")])
        if plain_name(name) not in _WHOLE_REVIEW
    }
    words = [name for name, column in others.items() if _holds_words(column, labels)]
    # Beside a column of terms, several columns of labels are several people's verdicts on a term.
    rest = [name for name in others if name not in words]
    if any("aspect" in columns.roles([name]) or survey.share_in(name, text) > 0.9 for name in rest):
        return []
    # "food sentiment" is an aspect, which some texts lack. "true label" is none, and has no gaps.
    if any(map(_VERDICT.search, words)) and all(others[n].filled == survey.records for n in words):
        return []
    if words or "label" not in columns.needs:  # Without labels to map, numbers prove nothing.
        return words
    return [name for name, column in others.items() if _holds_labels(column, labels)]


def _holds_words(column: ColumnSurvey, labels: Mapping[str, str]) -> bool:
    """Say whether a column holds polarities. An unknown mark may fill most of its cells."""

    def is_word(value: str) -> bool:
        return number(value) is None and is_polarity(value, labels)

    few = len(column.short) <= _FEW_VALUES and column.short.total() == column.filled
    return column.mostly(is_word) or (few and any(is_word(v) for v in column.short if v != "-"))


def _holds_labels(column: ColumnSurvey, labels: Mapping[str, str]) -> bool:
    if _holds_words(column, labels):
        return True
    few = len(set(map(label_key, column.short))) <= _FEW_VALUES + len(labels)
    return few and column.mostly(lambda value: label_key(value) in _SMALL_NUMBERS | labels.keys())


def _check_numbers(
    columns: Columns, wide: list[str], values: Counter[str], empty: int, labels: Mapping[str, str]
) -> None:
    """Refuse numbers of which one may stand for an aspect that is not mentioned."""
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


# MERGED absa_fl.data.layout.evidence:
# (the docstring above is this part's)

_MOST_KEYS = 20


def find_reader(
    survey: Survey, columns: Columns, labels: Mapping[str, str], has_aspect: bool
) -> RecordReader | None:
    """Try each layout on a sample of the records, and return a reader of the first that fits.

    `has_aspect` says that a usual name has given an aspect, which no other name may then replace.
    """
    keys = survey.nested_names()[:_MOST_KEYS]
    if named := [key for key in keys if columns.role_named(key) == "aspect"]:
        # The user has named the list, and what its mentions call their term is still open.
        tries = [(columns, False), *_other_aspects(columns.without("aspect"))]
        readers = (_of_list(survey, one, labels, offsets, named[:1]) for one, offsets in tries)
        return next(filter(None, readers), None)
    if reader := _fitting(survey, columns, labels, False, keys):
        return reader
    # Beside a label column, "category" is the aspect. Without one, it is the product's.
    has_label = "label" in columns.roles(list(survey.columns))
    if not has_label and (reader := wide_reader(survey, columns, labels)):
        return reader
    if not has_aspect and "aspect" not in columns.named:
        for other, by_offsets in _other_aspects(columns):
            if reader := _fitting(survey, other, labels, by_offsets, keys):
                return reader
    return wide_reader(survey, columns, labels) if has_label else None


def _other_aspects(columns: Columns) -> Iterator[tuple[Columns, bool]]:
    """Yield the further sources of an aspect: a term's name, offsets alone, a category."""
    for name in TERM_NAMES:
        yield columns.naming(columns.named | {"aspect": name}), False
    yield columns, True
    for name in CATEGORY_NAMES:
        yield columns.naming(columns.named | {"aspect": name}), False


def _fitting(
    survey: Survey, columns: Columns, labels: Mapping[str, str], by_offsets: bool, keys: list[str]
) -> RecordReader | None:
    """Return a reader of the mentions under one of `keys`, or else of the records themselves."""
    if found := _of_list(survey, columns, labels, by_offsets, keys):
        return found
    sample, names = survey.sample(), list(survey.columns)
    holder = columns.naming(columns.named).places(names).get("aspect")
    nested = holder is not None and survey.columns[names[holder]].nested
    for layout in [Layout(None, by_offsets)] + [Layout(FLAT, by_offsets)] * (not nested):
        if _mentions(_reader(columns, labels, layout), sample):
            return _reader(columns, labels, layout)
    return None


def _of_list(
    survey: Survey, columns: Columns, labels: Mapping[str, str], by_offsets: bool, keys: list[str]
) -> RecordReader | None:
    """Return a reader of the list that most plainly holds mentions, if one of `keys` does."""

    def reader(key: str) -> RecordReader:
        return _reader(columns, labels, Layout(key, by_offsets))

    scores = {}
    for key in keys:
        if mentions := _mentions(reader(key), survey.columns[key].sample):
            polar = 2 * sum(is_polarity(one.label, labels) for one in mentions) > len(mentions)
            placed = 2 * sum(bool(one.record or one.start) for one in mentions) > len(mentions)
            named = bool(columns.roles([key]) & {"aspect", "label"})
            if polar or placed or (named and any(one.label for one in mentions)):
                of_terms = plain_name(key) not in CATEGORY_LISTS
                scores[key] = bool(columns.role_named(key)), polar, of_terms, named
    best = [key for key, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise AmbiguousColumn(
            f"{columns.file} has {len(best)} lists that could hold the aspects: "
            f"{' and '.join(best)}. Choose one with --columns aspect=NAME"
        )
    return reader(best[0]) if best else None


def _reader(columns: Columns, labels: Mapping[str, str], layout: Layout) -> RecordReader:
    """Return a reader that has found no column yet."""
    return RecordReader(columns.naming(columns.named), labels, layout)


def _mentions(reader: RecordReader, sample: list[Record]) -> list[Annotation]:
    """Return the sample's aspects, or none if the reader does not find every role in it."""
    with suppress(AmbiguousColumn):
        texts = [text for record in sample for text in reader.texts(record)]
        if not reader.columns.missing():
            return [one for text in texts for one in text.mentions if one.aspect]
    return []
