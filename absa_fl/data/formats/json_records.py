"""Reads JSON, JSON Lines and a program's mappings as records."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, tee
from pathlib import Path
from typing import Any

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import Columns, side_places
from absa_fl.data.formats.labelling_tools import (
    awaits_labels,
    is_label_studio_task,
    label_studio_record,
    with_doccanos_text,
)
from absa_fl.data.formats.literal import is_list_of, plain_value
from absa_fl.data.rows import EMPTY_ROW, MAX_DEPTH, Record, too_deep

_DECODER = json.JSONDecoder(strict=False)

_GAP = re.compile(r"[\s,:]*")


def json_records(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    items, ahead = tee(_JsonRows(text, file, columns).items())
    awaiting = ("label" in columns.needs and _only_predicted(item, columns) for _, item in ahead)
    if next(awaiting, False) and all(awaiting):
        raise AbsaError(
            f"{file} holds Label Studio tasks with a model's predictions, and nobody has submitted "
            "any. Import it, correct and submit the tasks, and give the project's JSON export."
        )
    del ahead, awaiting  # Otherwise `tee` would keep every item.
    for line, value in items:
        yield _record(line, value, file)


def json_lines_records(lines: Iterable[str], file: Path) -> Iterator[Record]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            value = _DECODER.decode(line)
        except RecursionError:
            raise too_deep(file, number) from None
        except ValueError:
            yield Record(number, fault="not valid JSON")
        else:
            yield _record(number, value, file)


def item_records(items: Iterable[object], name: object) -> Iterator[Record]:
    """Yield a record for each item of a program's list. Its place, from 1, is its line."""
    for place, item in enumerate(items, start=1):
        yield _record(place, plain_value(item, name, place), name)


def is_object(line: str) -> bool:
    try:
        return isinstance(_DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def _record(line: int, value: Any, file: object) -> Record:
    if _is_too_deep(value):
        raise too_deep(file, line)
    if isinstance(value, str):
        return Record(line, values=[value])
    if not value or not isinstance(value, dict | list):
        return Record(line, fault="not an object" if value else EMPTY_ROW)
    if isinstance(value, list):  # Its items are numbered, as the columns of a table are.
        return Record.of(line, dict(enumerate(value, start=1)))
    if is_label_studio_task(value):
        return label_studio_record(line, value)
    return Record.of(line, with_doccanos_text(value))


def _only_predicted(item: Any, columns: Columns) -> bool:
    """Return whether a task awaits its labels, and has none among its data either."""
    return awaits_labels(item) and "label" not in columns.places([*map(str, item["data"])])


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        parents = [item for item in level if isinstance(item, dict | list)]
        if not parents:
            return False
        level = [*chain(*(item.values() if isinstance(item, dict) else item for item in parents))]
    return True


class _JsonRows:
    """Finds the rows in a JSON document: in a list, under one key, by id, or by column.

    It decodes one row at a time, since `json.loads` forgets the lines.
    """

    def __init__(self, text: str, file: Path, columns: Columns) -> None:
        self._text, self._file = text, file
        self._columns = columns.fresh()  # A copy, so that errors list no id as a key.
        self._position, self._line = 0, 1

    def items(self) -> Iterator[tuple[int, Any]]:
        """Yield each row with its line."""
        while first := self._peek():
            yield from self._list() if first == "[" else self._object()

    def _object(self) -> Iterator[tuple[int, Any]]:
        """Yield the rows of the next value, which may be one row or hold many."""
        position, line = self._position, self._line
        value = self._value()
        if _is_too_deep(value):
            raise too_deep(self._file, line)
        if not isinstance(value, dict) or self._is_row(value):
            yield line, value
            return
        texts = [value[key] for key in value if "text" in self._columns.roles([key])]
        has_text_column = texts and not _holds_objects(texts[0]) and not self._is_keyed(texts[0])
        if has_text_column or _is_numbered_columns(value):
            yield from _by_column(value)
            return
        holders = [key for key in value if _holds_objects(value[key])]
        holders = holders or [key for key in value if self._is_keyed(value[key])]
        if len(holders) > 1:
            raise AbsaError(
                f"{self._file}: the object at line {line} holds {len(holders)} lists of rows. "
                "Save each in a file of its own."
            )
        by_id = not holders and value and all(isinstance(row, dict) for row in value.values())
        if not holders and not by_id:
            yield line, value
            return
        self._position, self._line = position + 1, line
        while self._peek() != "}":
            key, first = self._value(), self._peek()
            if by_id:
                line, row = self._line, self._value()
                yield line, _with_id(row, key, self._columns)
            elif key == holders[0] and first in "[{":
                yield from self._list() if first == "[" else self._object()
            else:
                self._value()
        self._position += 1

    def _is_row(self, value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        names = tuple(value := with_doccanos_text(value))
        if (text := self._columns.places(names).get("text")) is not None:
            return not isinstance(value[names[text]], dict | list)
        tokens = [value[names[i]] for kind, i in side_places(names) if kind == "tokens"]
        return is_label_studio_task(value) or any(isinstance(listed, list) for listed in tokens)

    def _is_keyed(self, value: Any) -> bool:
        """Return whether a value holds rows under their ids."""
        rows = value.values() if isinstance(value, dict) and not self._is_row(value) else ()
        return any(map(self._is_row, rows))

    def _list(self) -> Iterator[tuple[int, Any]]:
        self._position += 1
        while self._peek() != "]":
            yield self._line, self._value()
        self._position += 1

    def _peek(self) -> str:
        gap = _GAP.match(self._text, self._position)
        self._move(gap.end() if gap else self._position)
        return self._text[self._position : self._position + 1]

    def _value(self) -> Any:
        self._peek()
        try:
            value, end = _DECODER.raw_decode(self._text, self._position)
        except RecursionError:
            raise too_deep(self._file, self._line) from None
        except ValueError as error:
            raise AbsaError(
                f"{self._file} is not valid JSON at line {getattr(error, 'lineno', self._line)} "
                f"({getattr(error, 'msg', 'a number is too long')}). Correct it, or save it again."
            ) from None
        self._move(end)
        return value

    def _move(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _is_numbered_columns(value: dict[str, Any]) -> bool:
    """Return whether an object has pandas' default layout, whatever its columns are called."""
    columns = list(value.values())
    if not is_list_of(columns, dict) or not all(map(str.isdigit, chain(*columns))):
        return False
    return all(columns) and not any(isinstance(item, dict) for item in columns[0].values())


def _with_id(row: Any, key: str, columns: Columns) -> Any:
    has_id = not isinstance(row, dict) or "id" in columns.roles(list(row))
    return row if has_id or not row else row | {"id": key}


def _by_column(table: dict[str, Any]) -> Iterator[tuple[int, Any]]:
    """Read pandas' default layout. A row has no line there, so its place stands in."""
    columns = {
        name: values if isinstance(values, dict) else dict(enumerate(values))
        for name, values in table.items()
        if isinstance(values, dict | list)
    }
    keys = dict.fromkeys(key for values in columns.values() for key in values)
    for place, key in enumerate(keys, start=1):
        yield place, {name: values.get(key) for name, values in columns.items()}
