"""Finds the rows in a JSON document: in a list, under one key, by id, or by column."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from absa_fl.data.columns import Columns, side_places
from absa_fl.data.formats.literal import is_list_of
from absa_fl.data.formats.span_tools import is_label_studio_task, with_doccanos_text
from absa_fl.data.rows import MAX_DEPTH, too_deep
from absa_fl.errors import AbsaError

DECODER = json.JSONDecoder(strict=False)

_GAP = re.compile(r"[\s,:]*")


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        parents = [item for item in level if isinstance(item, dict | list)]
        if not parents:
            return False
        level = [item for p in parents for item in (p.values() if isinstance(p, dict) else p)]
    return True


class Document:
    """Decodes one row at a time, since `json.loads` forgets the lines."""

    def __init__(self, text: str, file: Path, columns: Columns) -> None:
        self._text, self._file = text, file
        self._columns = columns.naming(columns.named)  # A copy, so that errors list no id as a key.
        self._position, self._line = 0, 1

    def items(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            yield from self._list() if first == "[" else self._object()

    def _object(self) -> Iterator[tuple[int, Any]]:
        """Yield the rows of the next value, which may be one row or hold many."""
        position, line = self._position, self._line
        value = self._value()
        if is_too_deep(value):
            raise too_deep(self._file, line)
        if not isinstance(value, dict) or self._is_row(value):
            yield line, value
            return
        texts = [value[key] for key in value if "text" in self._columns.roles([key])]
        if texts and not _holds_objects(texts[0]) and not self._is_keyed(texts[0]):
            yield from _by_column(value)
            return
        if _is_numbered_columns(value):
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
        return is_label_studio_task(value) or any(isinstance(one, list) for one in tokens)

    def _is_keyed(self, value: Any) -> bool:
        """Say whether a value holds rows under their ids."""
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
            value, end = DECODER.raw_decode(self._text, self._position)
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
    """Say whether an object has pandas' default layout, whatever its columns are called."""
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
