"""A list or a mapping written into one cell, as JSON or as Python and NumPy print it.

`ast.literal_eval` does not serve: it lacks JSON's words and NumPy's `array(...)`, and it joins the
items of NumPy's `['soup' 'wine']` into one string.
"""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from absa_fl.data.rows import MAX_DEPTH, TooLong, is_missing, too_deep

MAX_LITERAL_CHARACTERS = 2**17

_OPENING = re.compile(r"""\s*(?:\[\s*(?:[\[\]{("']|np\.)|\{\s*["'}]|\(\s*[('].*\)\s*$)""", re.S)
_TOKEN = re.compile(
    r"""[\s,]*+(?:
        (?P<string>u?"(?:[^"\\]++|\\.)*+"|u?'(?:[^'\\]++|\\.)*+')
        | (?P<number>[-+]?\d{1,15}(?!\d)(?:\.\d*)?)
        | (?P<ignored>dtype=(?:'[^']*'|\w+)|:)
        | (?P<open>(?:array|list|np\.\w+)\(|[\[{(])
        | (?P<close>[\]})])
        | (?P<word>None|null|nan|NaN|[Tt]rue|[Ff]alse)
    )""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = {"[": "]", "{": "}", "(": ")"}
_WORDS = {"true": True, "false": False}


def is_nested(value: object) -> bool:
    """Return whether a value is a list or a mapping, or a cell that begins like one."""
    return bool(_OPENING.match(value)) if isinstance(value, str) else isinstance(value, list | dict)


def is_list_of(value: object, kind: type) -> bool:
    """Return whether a value is a list with some items, all of one kind."""
    return isinstance(value, list) and bool(value) and all(type(item) is kind for item in value)


def unpacked(value: object, file: object, line: int) -> Any:
    """Return the list or mapping that a value holds, or None if it holds none."""
    if not is_nested(value):
        return None
    return parse_literal(value, file, line) if isinstance(value, str) else value


def parse_literal(text: str, file: object, line: int) -> Any:
    """Return the value that `text` spells, or None if it is broken. A tuple becomes a list."""
    if len(text) > MAX_LITERAL_CHARACTERS:
        raise TooLong(
            f"{file}: line {line} has a list of over {MAX_LITERAL_CHARACTERS:,} characters. "
            "Divide its text into shorter ones."
        )
    stack: list[tuple[str, list[Any]]] = [("", [])]
    position, end = 0, len(text.rstrip())
    try:
        while position < end:
            if not (match := _TOKEN.match(text, position)):
                return None
            kind, position = str(match.lastgroup), match.end()
            if kind == "open":
                stack.append((match[kind], []))
                if len(stack) > MAX_DEPTH + 1:
                    raise too_deep(file, line)
            elif kind == "close":
                value = _closed(*stack.pop(), match[kind])
                stack[-1][1].append(value)
            elif kind != "ignored":
                stack[-1][1].append(_scalar(kind, match[kind]))
    except (ValueError, SyntaxError):
        return None
    values = stack[0][1]
    if len(stack) > 1 or not values:
        return None
    return values[0] if len(values) == 1 else values


def plain_value(value: object, file: object, line: int, depth: int = 0) -> object:
    """Copy a program's value with lists and dicts in the place of other sequences and mappings."""
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers.
        value = value.tolist()
    if not isinstance(value, Mapping | list | tuple):
        return None if is_missing(value) else value
    if depth >= MAX_DEPTH:
        raise too_deep(file, line)
    if isinstance(value, Mapping):
        return {str(key): plain_value(item, file, line, depth + 1) for key, item in value.items()}
    return [plain_value(item, file, line, depth + 1) for item in value]


def _closed(opener: str, items: list[Any], closer: str) -> Any:
    if _CLOSERS.get(opener[-1:]) != closer:
        raise ValueError("the brackets do not match")
    if opener == "{":
        mapping = dict(zip(map(str, items[::2]), items[1::2], strict=True))
        if 2 * len(mapping) < len(items):
            raise ValueError("a repeated key would lose a value")
        return mapping
    if len(opener) == 1:
        return items
    (argument,) = items  # Of a call such as np.int64(4).
    return argument


def _scalar(kind: str, token: str) -> object:
    if kind == "number":
        return float(token) if "." in token else int(token)
    if kind == "word":
        return _WORDS.get(token.lower())
    if "\\" not in token:
        return token.removeprefix("u")[1:-1]
    try:
        return json.loads(token, strict=False)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):  # About a backslash that escapes nothing.
            return ast.literal_eval(token)
