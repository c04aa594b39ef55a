"""JSON and JSON Lines. A row is an object, which may hold a list of aspects."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absa_fl.data.columns import Columns
from absa_fl.data.rows import EMPTY_ROW, MAX_DEPTH, NO_OPINION, Row, cell, too_deep
from absa_fl.errors import AbsaError

_ASPECT_LISTS = {"aspects", "aspectterms", "opinions", "targets", "terms", "spans", "annotations"}
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(strict=False)


def is_object(line: str) -> bool:
    try:
        return isinstance(_DECODER.decode(line), dict)
    except (ValueError, RecursionError):
        return False


def json_lines_rows(lines: Iterable[str], file: Path, columns: Columns) -> Iterator[Row]:
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            value = _DECODER.decode(line)
        except RecursionError:
            raise too_deep(file, number) from None
        except ValueError:
            yield Row(number, fault="not valid JSON")
        else:
            yield from _rows(number, value, file, columns)
    columns.require()


def json_rows(text: str, file: Path, columns: Columns) -> Iterator[Row]:
    for line, value in _Document(text, file, columns).items():
        yield from _rows(line, value, file, columns)
    columns.require()


def item_rows(items: Iterable[object], columns: Columns) -> Iterator[Row]:
    place = 0
    for place, item in enumerate(items, start=1):
        value = dict(item) if isinstance(item, Mapping) else item
        yield from _rows(place, value, Path("The input"), columns)
    if place:
        columns.require()


def object_row(line: int, fields: Mapping[Any, Any], columns: Columns) -> Row:
    return columns.row(line, [str(key) for key in fields], list(fields.values()))


def _rows(line: int, value: Any, file: Path, columns: Columns) -> Iterator[Row]:
    if _too_deep(value):
        raise too_deep(file, line)
    if isinstance(value, str):
        columns.used.setdefault("text", "")
        yield Row(line, cell(value))
    elif not isinstance(value, dict) or not value:
        yield Row(line, fault="not an object" if value else EMPTY_ROW)
    elif (key := _aspect_list(value)) is None:
        yield object_row(line, value, columns)
    else:
        own = {name: item for name, item in value.items() if name != key}
        if not value[key]:
            yield Row(line, object_row(line, own, columns).text, fault=NO_OPINION)
        # A label beside the text is the whole review's, and no aspect may inherit it.
        shared = {name: own[name] for name in own if columns.roles([name]) & {"text", "id"}}
        for aspect in value[key]:
            fields = aspect if isinstance(aspect, dict) else {"aspect": aspect}
            # Beside the review's text, an aspect's own "text" is its term.
            renamed = {"span" if name == "text" else name: fields[name] for name in fields}
            has_term = "aspect" in columns.roles(list(fields))
            yield object_row(line, (fields if has_term else renamed) | shared, columns)


def _aspect_list(value: dict[str, Any]) -> str | None:
    lists = (key for key, item in value.items() if isinstance(item, list))
    return next((key for key in lists if re.sub("[ _-]", "", key.lower()) in _ASPECT_LISTS), None)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        parents = [item for item in level if isinstance(item, dict | list)]
        if not parents:
            return False
        level = [item for p in parents for item in (p.values() if isinstance(p, dict) else p)]
    return True


class _Document:
    """Decodes one row at a time, since `json.loads` forgets the lines."""

    def __init__(self, text: str, file: Path, columns: Columns) -> None:
        self._text, self._file, self._columns = text, file, columns
        self._position, self._line = 0, 1

    def items(self) -> Iterator[tuple[int, Any]]:
        while first := self._peek():
            if first == "[":
                yield from self._list()
                continue
            start = self._position, self._line
            value = self._value()
            if not isinstance(value, dict):
                yield start[1], value
                continue
            if _too_deep(value):
                raise too_deep(self._file, start[1])
            texts = [value[key] for key in value if "text" in self._columns.roles([key])]
            if not texts or _holds_objects(texts[0]):
                yield from self._wrapped(value, start)
            elif isinstance(texts[0], dict | list):
                yield from _by_column(value)
            else:
                yield start[1], value

    def _wrapped(self, value: dict[str, Any], start: tuple[int, int]) -> Iterator[tuple[int, Any]]:
        """Return the rows of {"data": [...]}."""
        lists = [key for key in value if _holds_objects(value[key])]
        if len(lists) > 1:
            raise AbsaError(
                f"{self._file}: the object at line {start[1]} holds {len(lists)} lists of rows. "
                "Save each in a file of its own."
            )
        if not lists:
            yield start[1], value
            return
        self._position, self._line = start[0] + 1, start[1]
        while self._peek() != "}":
            if self._value() == lists[0] and self._peek() == "[":
                yield from self._list()
            else:
                self._value()
        self._position += 1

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
