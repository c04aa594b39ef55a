"""Reads rows and reviews with the other columns that results pass on, or as bare texts."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue

from absa_fl.core import events
from absa_fl.data.columns import Columns
from absa_fl.data.formats.detection import SEMEVAL, inner_suffix
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import HIDDEN_ADVICE, HIDDEN_ROW, MAX_DEPTH, Record, Row, cell, is_missing
from absa_fl.data.source import REVIEWS, Source, TextSource
from topic_model.corpus import text_lines

STRUCTURED_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl", ".ndjson", ".xml"}


def rows_with_columns(source: TextSource) -> Iterator[Row]:
    """Yield the rows of a source, each with its other cells as its `columns`."""
    last, columns = None, dict[str, JsonValue]()
    for row, record in source.rows_with_records():
        if record is None or source.format == SEMEVAL:
            yield row
            continue
        if record is not last:  # A record with a list of mentions gives many rows.
            last, columns = record, other_columns(record, source.columns)
        yield replace(row, columns=columns)


def corpus_texts(file: Path, options: ReadOptions) -> Iterable[str]:
    """Return a file's reviews as bare texts, for a topic model or a student to learn from."""
    suffix = inner_suffix(file)
    if suffix not in STRUCTURED_SUFFIXES and (suffix == ".zip" or not options.encoding):
        return text_lines(file)
    source = Source(file, options, REVIEWS)
    if suffix == ".tsv" and not source.header.roles and options == ReadOptions():
        return text_lines(file)  # Public corpora put a tab and a label after each review.
    return _usable_texts(source)


def other_columns(record: Record, roles: Columns) -> dict[str, JsonValue]:
    """Return a record's values, each under a name of its own, less those that a result repeats.

    Those are the text, the id and, where they have been read, the aspect or the list of them. The
    columns of a text that has several are kept, so that offsets can count in them.
    """
    repeated = ("id",) if len(roles.texts) > 1 else ("text", "id")
    left_out = {place for role, place in roles.places(record.names).items() if role in repeated}
    aspects: Collection[str | None] = ()
    if "aspect" in roles.needs:
        aspects = roles.lists or [roles.used.get("aspect")]
    columns: dict[str, JsonValue] = {}
    for place, (name, value) in enumerate(zip(record.names, record.values, strict=False)):
        name = name.strip()
        if place not in left_out and name not in aspects and (name or cell(value)):
            columns[unused_name(name or f"column {place + 1}", columns)] = as_json(value)
    return columns


def unused_name(name: str, taken: Collection[object]) -> str:
    """Return `name`, or if that is taken, "name (2)" and so on."""
    unused, number = name, 1
    while unused in taken:
        unused = f"{name} ({(number := number + 1)})"
    return unused


def as_json(value: object, within: tuple[int, ...] = ()) -> JsonValue:
    """Return any value in JSON's types. `within` has the ids of the containers around it.

    A missing value becomes None, and so does a container that holds itself or lies too deep.
    """
    if isinstance(value, str):
        return cell(value)
    if is_missing(value) or id(value) in within or len(within) >= MAX_DEPTH:
        return None
    within = (*within, id(value))
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {cell(key): as_json(item, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, within) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int) else cell(value)


def _usable_texts(source: Source) -> Iterator[str]:
    hidden = 0
    for row in source:
        hidden += row.fault == HIDDEN_ROW
        if not row.unusable(needs_aspect=False):
            yield row.text
    if source.text_columns:
        events.info(f"{source.file}: {source.text_columns}")
    if hidden:
        events.warn(f"{source.file}: skipped {hidden:,} ({HIDDEN_ROW}). {HIDDEN_ADVICE}")
