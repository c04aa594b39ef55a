"""CSV rows that are safe to open in a spreadsheet: no text from a user is run as a formula."""

import csv
import json
from collections.abc import Callable, Iterable
from typing import Literal, TextIO

from absa_fl.data.rows import number
from absa_fl.storage.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def row_writer(
    stream: TextIO, quoting: Literal[0, 2] = csv.QUOTE_NONNUMERIC
) -> Callable[[Iterable[object]], None]:
    """Return a function that writes one row to `stream`, with each of its cells made `inert`."""
    on_screen = stream.isatty()  # A file or a pipe gets the text as it is.
    writer = csv.writer(stream, quoting=quoting)

    def write_row(cells: Iterable[object]) -> None:
        safe = map(inert, cells)
        writer.writerow(printable(one) if on_screen and type(one) is str else one for one in safe)

    return write_row


def inert(value: object) -> object:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    if type(value) is str and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def kept_cell(value: object) -> object:
    """Return a cell of the input as it is to be written. A signed number is no formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return _Number(value) if isinstance(value, str) and number(value) is not None else value


class _Number(str):
    """A number as its file has written it."""
