"""Turns what a Python program passes to `Model` into rows.

That is a text, a path, a list or a data frame. An item's place, from 1, stands in for its line.
"""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns
from absa_fl.data.content import STDIN
from absa_fl.data.frames import FrameSource, frame_objects, is_frame
from absa_fl.data.layout.choice import reader_for
from absa_fl.data.layout.text_columns import TextColumns
from absa_fl.data.many_files import InputFiles
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.reviews import other_columns, rows_with_columns
from absa_fl.data.rows import AnnotatedText, Record, Row, cell, is_missing
from absa_fl.data.source import LABELLED, PAIRS, REVIEWS, ObjectSource, Source, TextSource

_FILE_HAS_ASPECTS = "A file names its own aspects. To look for some in it, use summarize."
_FILE_NAME = re.compile(r"(?i)\S+\.(csv|tsv|txt|xlsx?|xml|jsonl?|parquet|gz)")  # It may not exist.
_SAMPLED_ITEMS = 1000  # These show which keys hold the text.


def input_pairs(inputs: Any, aspect: Any, options: ReadOptions) -> Iterable[Row]:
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
    texts = _item_rows(items_of(inputs, "rows"), options, REVIEWS, keep_columns=in_frame)
    return map(_with_aspect, texts, repeat(aspect) if terms is None else terms)


def summary_rows(reviews: Any, options: ReadOptions) -> Iterable[Row]:
    """Return the rows of `Model.summarize`, one for each review."""
    return _rows(reviews, options, REVIEWS)


def input_reviews(texts: Any, options: ReadOptions) -> Iterator[Row]:
    """Yield the reviews of `Model.extract`. A string is a file if it names one, and else a text."""
    if isinstance(texts, str) and not (_is_path(texts) or _FILE_NAME.fullmatch(texts)):
        texts = [texts]
    return _rows(texts, options, REVIEWS, keep_columns=True)


def review_source(reviews: Any, options: ReadOptions) -> TextSource:
    """Return the input of `Model.insights`, which is read more than once."""
    if isinstance(reviews, str | os.PathLike):
        return Source(_path(reviews), options, REVIEWS, streamed=True)
    if is_frame(reviews):
        return FrameSource(reviews, options, REVIEWS)
    items = [
        item if isinstance(item, Mapping) else {"text": _as_text(item, place)}
        for place, item in enumerate(items_of(reviews, "reviews"), start=1)
    ]
    return ObjectSource(lambda: items, options, REVIEWS)


def input_labelled(records: Any, options: ReadOptions) -> Iterable[AnnotatedText]:
    """Return the texts of labelled records, each of which is read as an object of a JSON file."""
    items = list(items_of(records, "records"))
    for place, item in enumerate(items, start=1):
        if not isinstance(item, Mapping):
            raise AbsaError(f"Input {place} should be a mapping with a text, aspect and label.")
    return ObjectSource(lambda: items, options, LABELLED).texts()


def items_of(value: Any, what: str) -> Iterable[Any]:
    """Return `value`, if iterating over it yields its items and not names or numbers."""
    if isinstance(value, Mapping) or hasattr(value, "columns"):  # Both iterate over their names.
        raise AbsaError(
            f"Pass a list of {what}, and not {type(value).__name__}. A table of texts can also be "
            "a pandas data frame."
        )
    if isinstance(value, bytes | bytearray) or not isinstance(value, Iterable):
        raise AbsaError(f"Pass a list of {what}, and not {type(value).__name__}.")
    return value


def _is_path(text: str) -> bool:
    """Return whether something exists at `text`, which may be a review and too long for a path."""
    path = Path(text).expanduser() if text.startswith("~/") else text
    return os.path.exists(path)  # noqa: PTH110


def _path(given: str | os.PathLike[str]) -> Path:
    path = Path(given).expanduser()
    return path.absolute() if path == STDIN else path  # Only a command reads standard input.


def _rows(
    inputs: Any, options: ReadOptions, needs: Sequence[Role], keep_columns: bool = False
) -> Iterator[Row]:
    """Yield the rows of a file, a frame or a list. Only a `Path` can be a folder or a pattern."""
    if isinstance(inputs, os.PathLike) and (files := InputFiles([_path(inputs)])).names_files:
        files.open(options, needs)
        yield from files
        for text_columns in {str(s.text_columns): s.text_columns for s in files.sources}.values():
            _warn_of(text_columns)
        return
    if isinstance(inputs, str | os.PathLike):
        source: TextSource = Source(_path(inputs), options, needs, streamed=True)
    elif is_frame(inputs):
        source = FrameSource(inputs, options, needs)
    else:
        items = items_of(inputs, "texts" if keep_columns else "rows")
        yield from _item_rows(items, options, needs, keep_columns)
        return
    rows = rows_with_columns(source)
    first = list(islice(rows, 1))  # Reading it chooses the columns.
    _warn_of(source.text_columns)
    yield from chain(first, rows)


def _warn_of(text_columns: TextColumns | None) -> None:
    """Say which columns were read, if others have text too or if no name has shown them."""
    if text_columns and (text_columns.unread or text_columns.by_content):
        warnings.warn(str(text_columns), stacklevel=2)


def _item_rows(
    items: Iterable[Any], options: ReadOptions, needs: Sequence[Role], keep_columns: bool
) -> Iterator[Row]:
    """Yield the rows of a list. With `keep_columns`, a mapping's other keys go with its row."""
    stream = iter(items)
    first = list(islice(stream, _SAMPLED_ITEMS))
    sample = [Record.of(0, item) for item in first if isinstance(item, Mapping)]
    reader = reader_for(sample, Columns("The input", needs, options.columns, options.labels))
    columns, text_columns = reader.columns, reader.layout.review
    _warn_of(text_columns)
    for place, item in enumerate(chain(first, stream), start=1):
        if needs == PAIRS and isinstance(item, tuple | list) and len(item) in (2, 3):
            start = cell(item[2]) if item[2:] else ""
            row = Row(place, _as_text(item[0], place), _as_text(item[1], place), start=start)
        elif isinstance(item, Mapping):
            row = columns.row(record := Record.of(place, item))
            if needs == PAIRS and not row.aspect and (nested := _nested_rows(place, item, options)):
                yield from nested
                continue
            if text_columns:
                text, parts = text_columns.review_in(record)
                row = replace(row, text=text, parts=parts)
            if keep_columns:
                row = replace(row, columns=other_columns(record, columns))
            if item and columns.missing():
                raise columns.refusal("key", f"Name its own with {columns.blank_flag()}")
        elif is_missing(item) or (needs == REVIEWS and not isinstance(item, tuple | list)):
            row = Row(place, _as_text(item, place))
        else:
            form = "a text" if needs == REVIEWS else "(text, aspect), (text, aspect, start)"
            raise AbsaError(f"Input {place} should be {form} or a mapping.")
        yield row


def _nested_rows(place: int, record: Mapping[Any, Any], options: ReadOptions) -> list[Row]:
    """Return a row for each mention that a record lists, or one for its text if it lists none."""
    lists = [value for value in record.values() if isinstance(value, list | dict)]
    if not lists:
        return []
    rows = list(ObjectSource(lambda: [record], options, PAIRS)) if any(lists) else []
    rows = rows or list(ObjectSource(lambda: [record], options, REVIEWS))
    return [replace(row, line=place, row=place - 1) for row in rows]


def _with_aspect(text: Row, aspect: object) -> Row:
    """Give a row this aspect, in the place of any that its record had."""
    term = _as_text(aspect, text.line)
    if text.aspect.strip().casefold() in ("", term.strip().casefold()):
        return replace(text, aspect=term)  # Its offset is that of this aspect.
    return replace(text, aspect=term, start="", ordinal="")


def _as_text(value: object, place: int) -> str:
    """Return a text or an aspect, and refuse a value that would only be read as it prints."""
    if not isinstance(value, str) and isinstance(value, Iterable | os.PathLike):
        raise AbsaError(
            f"Input {place} has {type(value).__name__} in the place of a text or an aspect. "
            "Pass a string for each."
        )
    return cell(value)
