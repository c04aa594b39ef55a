"""JSON, JSON Lines and a program's mappings, as records."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absa_fl.data.annotated import Record
from absa_fl.data.columns import Columns
from absa_fl.data.formats.json_document import DECODER, Document, is_too_deep
from absa_fl.data.formats.literal import plain_value
from absa_fl.data.formats.span_tools import (
    is_label_studio_task,
    label_studio_fields,
    with_doccanos_text,
)
from absa_fl.data.rows import EMPTY_ROW, Row, too_deep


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
    for line, value in Document(text, file, columns).items():
        yield _record(line, value, file)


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
        return Record.of(line, label_studio_fields(value))
    return Record.of(line, with_doccanos_text(value))
