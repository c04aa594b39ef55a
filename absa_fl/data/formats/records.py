"""JSON, JSON Lines and a program's mappings, as records."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from pathlib import Path
from typing import Any

from absa_fl.data.annotated import Record
from absa_fl.data.columns import Columns
from absa_fl.data.formats.json_document import DECODER, Document, is_too_deep
from absa_fl.data.formats.literal import plain_value
from absa_fl.data.formats.span_tools import (
    awaits_labels,
    is_label_studio_task,
    is_submitted,
    label_studio_fields,
    with_doccanos_text,
)
from absa_fl.data.rows import EMPTY_ROW, Row, too_deep
from absa_fl.errors import AbsaError


def is_object(line: str) -> bool:
    try:
        return isinstance(DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def json_lines_records(lines: Iterable[str], file: Path) -> Iterator[Record]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            value = DECODER.decode(line)
        except RecursionError:
            raise too_deep(file, number) from None
        except ValueError:
            yield Record(number, fault="not valid JSON")
        else:
            yield _record(number, value, file)


def json_records(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    items, ahead = tee(Document(text, file, columns).items())
    awaiting = ("label" in columns.needs and _only_predicted(item, columns) for _, item in ahead)
    if next(awaiting, False) and all(awaiting):
        raise AbsaError(
            f"{file} holds Label Studio tasks with a model's predictions, and nobody has submitted "
            "any. Import it, correct and submit the tasks, and give the project's JSON export."
        )
    del ahead, awaiting  # Otherwise `tee` would keep every item.
    for line, value in items:
        yield _record(line, value, file)


def _only_predicted(item: Any, columns: Columns) -> bool:
    """Return whether a task awaits its labels, and has none among its data either."""
    return awaits_labels(item) and "label" not in columns.places([*map(str, item["data"])])


def item_records(items: Iterable[object], name: object) -> Iterator[Record]:
    """Yield a record for each item of a program's list. Its place, from 1, is its line."""
    for place, item in enumerate(items, start=1):
        yield _record(place, plain_value(item, name, place), name)


def object_row(line: int, fields: Mapping[Any, Any], columns: Columns) -> Row:
    return columns.row(line, [str(key) for key in fields], list(fields.values()))


def _record(line: int, value: Any, file: object) -> Record:
    if is_too_deep(value):
        raise too_deep(file, line)
    if isinstance(value, str):
        return Record(line, values=[value])
    if not value or not isinstance(value, dict | list):
        return Record(line, fault="not an object" if value else EMPTY_ROW)
    if isinstance(value, list):  # Its items are numbered, as the columns of a table are.
        return Record.of(line, dict(enumerate(value, start=1)))
    if is_label_studio_task(value):
        return Record.of(line, label_studio_fields(value))._replace(submitted=is_submitted(value))
    return Record.of(line, with_doccanos_text(value))
