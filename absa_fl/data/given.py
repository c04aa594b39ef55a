"""What a Python program passes in, as rows. An item's place, from 1, stands in for its line."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, TypeVar

from pydantic import JsonValue

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns
from absa_fl.data.formats.records import object_row
from absa_fl.data.frames import FrameSource, frame_objects, is_frame
from absa_fl.data.layout.text_columns import TextColumns
from absa_fl.data.layout.texts import reader_for
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.reviews import Review, other_columns, reviews_of, rows_with_columns
from absa_fl.data.rows import AnnotatedText, Record, Row, cell, is_missing
from absa_fl.data.source import (
    LABELLED,
    PAIRS,
    REVIEWS,
    Source,
    TextSource,
    record_rows,
    record_texts,
)

_FILE_HAS_ASPECTS = "A file names its own aspects. To look for some in it, use summarize."
_FILE_NAME = re.compile(r"(?i)\S+\.(csv|tsv|txt|xlsx?|xml|jsonl?|gz)")  # Mistyped, it is no review.
_SAMPLED_ITEMS = 1000  # These show which keys hold the text.

Item = TypeVar("Item", Row, Review)


def given_pairs(inputs: Any, aspect: Any, options: ReadOptions) -> Iterable[Row]:
    """Return the rows of `Model.predict`, which describes the forms of its arguments."""
    if aspect is None:
        if isinstance(inputs, str) and not _is_path(inputs):
            raise AbsaError(
                f"There is no file {inputs[:60]!r}. To judge a text, give its aspect too: "
                "predict(text, aspect)."
            )
        return _rows(inputs, options, PAIRS)
    if isinstance(inputs, os.PathLike):
        raise AbsaError(_FILE_HAS_ASPECTS)
    terms = None if isinstance(aspect, str) else list(items_of(aspect, "aspects"))
    if in_frame := is_frame(inputs):  # Each of its rows gets an aspect, even if texts repeat.
        inputs = frame_objects(inputs, options)
    if isinstance(inputs, str):
        if _is_path(inputs) and not Path(inputs).is_dir():
            warning = f"{inputs!r} is judged as a text, though it is a file. {_FILE_HAS_ASPECTS}"
            warnings.warn(warning, stacklevel=2)
        inputs = [inputs] * (1 if terms is None else len(terms))
    elif terms is not None:
        if isinstance(inputs, Set) or isinstance(aspect, Set):
            raise AbsaError("A set has no order by which to pair texts and aspects. Pass lists.")
        inputs = list(items_of(inputs, "texts"))
        if len(inputs) != len(terms):
            raise AbsaError(
                f"There are {len(inputs)} texts and {len(terms)} aspects. Pair them up."
            )
    if in_frame:
        reviews = given_whole_reviews(inputs, options)
        texts: Iterable[Row] = (replace(one.row, columns=one.columns) for one in reviews)
    else:
        texts = _rows(inputs, options, REVIEWS)
    return map(_with_aspect, texts, repeat(aspect) if terms is None else terms)


def given_reviews(reviews: Any, options: ReadOptions) -> Iterable[Row]:
    return _rows(reviews, options, REVIEWS)


def given_whole_reviews(given: Any, options: ReadOptions) -> Iterator[Review]:
    """Yield the reviews of `Model.extract`. A string is a file if it names one, and else a text."""
    if isinstance(given, str) and not (_is_path(given) or _FILE_NAME.fullmatch(given)):
        given = [given]
    if source := _source(given, options, REVIEWS):
        yield from _warning_of_columns(reviews_of(source), source)
        return
    for row, columns in _items(items_of(given, "texts"), options, REVIEWS):
        yield Review(row, columns)


def given_labelled(records: Any, options: ReadOptions) -> Iterable[AnnotatedText]:
    """Return the texts of labelled records, each of which is read as an object of a JSON file."""
    items = list(items_of(records, "records"))
    for place, item in enumerate(items, start=1):
        if not isinstance(item, Mapping):
            raise AbsaError(f"Input {place} should be a mapping with a text, aspect and label.")
    return record_texts(items, options, LABELLED)


def items_of(given: Any, what: str) -> Iterable[Any]:
    """Return `given`, if iterating over it yields its items and not names or numbers."""
    if isinstance(given, Mapping) or hasattr(given, "columns"):  # Both iterate over their names.
        raise AbsaError(
            f"Pass a list of {what}, and not {type(given).__name__}. A table of texts can also be "
            "a pandas data frame."
        )
    if isinstance(given, bytes | bytearray) or not isinstance(given, Iterable):
        raise AbsaError(f"Pass a list of {what}, and not {type(given).__name__}.")
    return given


def _is_path(text: str) -> bool:
    """Return whether something exists at `text`, which may be a review and too long for a path."""
    path = Path(text).expanduser() if text.startswith("~/") else text
    return os.path.exists(path)  # noqa: PTH110


def _source(given: object, options: ReadOptions, needs: Sequence[Role]) -> TextSource | None:
    """Return the reader of a file or a data frame, and None for anything else."""
    if isinstance(given, str | os.PathLike):
        return Source(Path(given).expanduser(), options, needs)
    return FrameSource(given, options, needs) if is_frame(given) else None


def _rows(items: Any, options: ReadOptions, needs: Sequence[Role]) -> Iterator[Row]:
    if source := _source(items, options, needs):
        yield from _warning_of_columns(rows_with_columns(source), source)
    else:
        yield from (row for row, _ in _items(items_of(items, "rows"), options, needs))


def _warning_of_columns(rows: Iterator[Item], source: TextSource) -> Iterator[Item]:
    first = list(islice(rows, 1))
    _warn_of(source.text_columns)
    return chain(first, rows)


def _warn_of(text_columns: TextColumns | None) -> None:
    """Say which columns were read, if others have text too or if no name has shown them."""
    if text_columns and (text_columns.unread or text_columns.by_content):
        warnings.warn(str(text_columns), stacklevel=2)


def _items(
    given: Iterable[Any], options: ReadOptions, needs: Sequence[Role]
) -> Iterator[tuple[Row, Mapping[str, JsonValue]]]:
    """Yield the rows of a program's items. A review that is a mapping comes with its other keys."""
    items = iter(given)
    first = list(islice(items, _SAMPLED_ITEMS))
    sample = [Record.of(0, one) for one in first if isinstance(one, Mapping)]
    reader = reader_for(sample, Columns("The input", options.columns, needs), options.labels)
    columns, review = reader.columns, reader.layout.review
    _warn_of(review)
    for place, item in enumerate(chain(first, items), start=1):
        others: Mapping[str, JsonValue] = {}
        if needs == PAIRS and isinstance(item, tuple | list) and len(item) in (2, 3):
            start = cell(item[2]) if item[2:] else ""
            row = Row(place, _words(item[0], place), _words(item[1], place), start=start)
        elif isinstance(item, Mapping):
            row = object_row(place, item, columns)
            if needs == PAIRS and not row.aspect and (nested := _nested(place, item, options)):
                yield from ((one, others) for one in nested)
                continue
            if needs == REVIEWS:
                others = other_columns(record := Record.of(place, item), columns)
                text, parts = review.review_in(record) if review else (row.text, ())
                row = replace(row, text=text, parts=parts)
            if item:
                columns.require()
        elif is_missing(item) or (needs == REVIEWS and not isinstance(item, tuple | list)):
            row = Row(place, _words(item, place))
        else:
            form = "a text" if needs == REVIEWS else "(text, aspect), (text, aspect, start)"
            raise AbsaError(f"Input {place} should be {form} or a mapping.")
        yield row, others


def _nested(place: int, record: Mapping[Any, Any], options: ReadOptions) -> list[Row]:
    """Return a row for each mention that a record lists, or one for its text if it lists none."""
    lists = [value for value in record.values() if isinstance(value, list | dict)]
    if not lists:
        return []
    rows = list(record_rows([record], options, PAIRS)) if any(lists) else []
    rows = rows or list(record_rows([record], options, REVIEWS))
    return [replace(row, line=place, row=place - 1) for row in rows]


def _with_aspect(text: Row, aspect: object) -> Row:
    """Give a row this aspect, in the place of any that its record had."""
    term = _words(aspect, text.line)
    if text.aspect.strip().casefold() in ("", term.strip().casefold()):
        return replace(text, aspect=term)  # Its offset is that of this aspect.
    return replace(text, aspect=term, start="", ordinal="")


def _words(value: object, place: int) -> str:
    """Return a text or an aspect, and refuse a value that would only be read as it prints."""
    if not isinstance(value, str) and isinstance(value, Iterable | os.PathLike):
        raise AbsaError(
            f"Input {place} has {type(value).__name__} in the place of a text or an aspect. "
            "Pass a string for each."
        )
    return cell(value)
