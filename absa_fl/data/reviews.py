"""Whole reviews, each with the other columns of its row, for `extract`."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from absa_fl.data.annotated import Record
from absa_fl.data.columns import Columns
from absa_fl.data.rows import Row, cell
from absa_fl.data.source import SEMEVAL, Source, distinct_reviews


@dataclass(frozen=True)
class Review:
    row: Row
    columns: Mapping[str, JsonValue] = field(default_factory=dict)  # All but its text and its id.


def reviews_of(source: Source) -> Iterator[Review]:
    for row, record in distinct_reviews(source.texts()):
        has_columns = record and source.format != SEMEVAL
        yield Review(row, other_columns(record, source.columns) if record and has_columns else {})


def other_columns(record: Record, roles: Columns) -> dict[str, JsonValue]:
    """Return the values beside a record's text and id, each under a name of its own."""
    read = {place for role, place in roles.places(record.names).items() if role in ("text", "id")}
    columns: dict[str, JsonValue] = {}
    for place, (name, value) in enumerate(zip(record.names, record.values, strict=False)):
        if place not in read and (name.strip() or cell(value)):
            columns[unused_name(name.strip() or f"column {place + 1}", columns)] = _as_json(value)
    return columns


def unused_name(name: str, taken: Collection[str]) -> str:
    """Return `name`, or if that is taken, "name (2)" and so on."""
    unused, number = name, 1
    while unused in taken:
        unused = f"{name} ({(number := number + 1)})"
    return unused


def _as_json(value: object) -> JsonValue:
    if isinstance(value, Mapping):
        return {cell(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_as_json, value)]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else cell(value)
