"""Finds a layout for records whose usual names do not give every role."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from absa_fl.data.annotated import Annotation, Record
from absa_fl.data.columns import (
    CATEGORY_LISTS,
    CATEGORY_NAMES,
    TERM_NAMES,
    AmbiguousColumn,
    Columns,
    plain_name,
)
from absa_fl.data.labels import is_polarity
from absa_fl.data.layout.reader import FLAT, Layout, RecordReader
from absa_fl.data.layout.survey import Survey
from absa_fl.data.layout.wide import wide_reader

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
