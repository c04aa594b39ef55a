"""Splits the lines of a CSV or TSV file into cells, so that no stray quote swallows a row."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from absa_fl.data.labels import is_polarity
from absa_fl.data.rows import MAX_FILE_BYTES, number, offsets

STRAY_QUOTE = "stray quote read as text"


class Cells(NamedTuple):
    line: int
    values: list[str]  # A blank line has none.
    note: str = ""

    @property
    def filled(self) -> int:
        return sum(bool(value.strip()) for value in self.values)


def split_cells(lines: Iterable[str], separator: str) -> Iterator[Cells]:
    """Split the lines of a table into cells.

    A line has its quotes as text if they break the CSV rules, or if they would join lines that are
    each a row.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))  # A huge cell may be unused.
    source, line_number = iter(lines), 1
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(source, ""):
            taken.append(line)
            yield line

    def reader() -> Iterator[list[str]]:
        return csv.reader(feed(), delimiter=separator, skipinitialspace=True, strict=True)

    rows = reader()
    while True:
        taken.clear()
        try:
            cells = next(rows, None)
            stray = len(taken) > 1 and _are_rows(taken, separator, len(cells or ()))
            note = STRAY_QUOTE * stray
        except csv.Error:
            stray, note = True, ""
        if stray:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells, rows = _split(taken[0], separator), reader()
        if cells is None:
            return
        yield Cells(line_number, cells if taken[0].strip(" \n") else [], note)
        line_number += len(taken)


def _split(line: str, separator: str) -> list[str]:
    return line.removesuffix("\n").split(separator)


def _are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Say whether the lines that two quotes join into `width` cells are each a row of their own.

    They are if they have numbers and labels in the same cells. Where the first has neither, a term
    that stands in the text beside it serves. The lines of a real paragraph do not agree like that.
    """
    first, *rest = (_split(line, separator) for line in lines if line.strip(f"{separator} \n"))
    shape = _kinds if any(_kinds(first)) else _terms
    if len(first) < max(width, 2) or not any(expected := shape(first)):
        return False
    alike = sum(shape(cells) == expected for cells in rest)
    # A numbered list in a review looks much like rows of an id and a text.
    return 2 * alike > len(rest) if len(first) > 2 else alike == len(rest) > 0


def _kinds(cells: Sequence[str]) -> list[str]:
    def kind(value: str) -> str:
        if number(value) is not None or offsets(value)[0] is not None:
            return "number"
        return "label" * is_polarity(value)

    return [kind(value[:40]) for value in cells]


def _terms(cells: Sequence[str]) -> list[str]:
    text = max(cells, key=len).lower()
    terms = (value.strip(' "').lower() for value in cells)
    return ["term" * (1 < len(term) < len(text) / 2 and term in text) for term in terms]
