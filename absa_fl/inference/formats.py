"""The formats in which `predict` and `extract` write their results.

Each turns a few results at a time into bytes. Those pieces can be made anywhere, and laid end to
end they are the body of the file, from which the format then writes the whole.
"""

import gzip
import io
import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from absa_fl.core.errors import AbsaError
from absa_fl.data.formats.detection import inner_suffix
from absa_fl.data.reviews import unused_name
from absa_fl.inference import tables
from absa_fl.inference.results import Result
from absa_fl.inference.summary import AspectSummary

SUFFIXES = ".csv", ".json", ".jsonl", ".parquet"

_COPIED_BYTES = 2**20
_LONGEST_REPEATED = 4000


@dataclass(frozen=True)
class TableColumns:
    """The columns of a table of results: its `own`, and then the `others` of the input."""

    own: Sequence[str]
    others: Sequence[str] = ()
    types: Mapping[str, Any] = field(default_factory=dict)  # Of the others that came from Parquet.

    def names(self) -> list[str]:
        names = [*self.own]
        for name in self.others:
            names.append(unused_name(name, names))
        return names

    def other_cells(self, result: Result) -> list[object]:
        cells = result.review.columns
        if unknown := cells.keys() - self.others:
            raise AbsaError(
                f"Line {result.line} of the input has the new column {min(unknown)!r}, and a table "
                "cannot gain one halfway. Write the results as .jsonl, or read a finished file."
            )
        return [cells.get(name) for name in self.others]


class Format(ABC):
    """One format. It holds no result, so that it can be sent to another process."""

    columns: Sequence[str] = ()  # Those that a table has fixed.

    @abstractmethod
    def piece(self, results: Sequence[Result]) -> bytes:
        """Return the part of the body that holds these results."""

    @abstractmethod
    def write(self, body: Path, file: Path) -> None:
        """Write the finished `file` from its `body`."""

    @abstractmethod
    def restore(self, file: Path, body: BinaryIO) -> None:
        """Write the `body` of a finished `file` again, so that more can be added."""


class TextFormat(Format):
    """A format whose file is its body between a head and a tail, and may be packed with gzip."""

    def head(self) -> bytes:
        return b""

    def tail(self) -> bytes:
        return b""

    def whole(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the whole text, given its body."""
        yield self.head()
        yield from pieces
        yield self.tail()

    def write(self, body: Path, file: Path) -> None:
        with body.open("rb") as source, _opened(file, "wb") as target:
            target.writelines(self.whole(iter(partial(source.read, _COPIED_BYTES), b"")))

    def restore(self, file: Path, body: BinaryIO) -> None:
        with _opened(file, "rb") as source:
            source.read(len(self.head()))
            shutil.copyfileobj(source, body)
        body.truncate(body.tell() - len(self.tail()))


class JsonLines(TextFormat):
    def piece(self, results: Sequence[Result]) -> bytes:
        return "".join(f"{json.dumps(result.to_json())}\n" for result in results).encode()


@dataclass(frozen=True)
class Json(TextFormat):
    """A list, or with `summary`, an object that has the list under "mentions" beside its keys."""

    summary: AspectSummary | None = None

    def head(self) -> bytes:
        return b'{"mentions": [' if self.summary else b"["

    def tail(self) -> bytes:
        if self.summary:
            return f"\n],{json.dumps(self.summary.result().to_json(), indent=2)[1:]}\n".encode()
        return b"\n]\n"

    def piece(self, results: Sequence[Result]) -> bytes:
        return "".join(f",\n  {json.dumps(result.to_json())}" for result in results).encode()

    def whole(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        pieces = filter(None, pieces)
        yield self.head() + next(pieces, b"").removeprefix(b",")
        yield from pieces
        yield self.tail()

    def restore(self, file: Path, body: BinaryIO) -> None:
        with _opened(file, "rb") as source:
            is_empty = source.read(len(empty := self.head() + self.tail())) == empty
        if not is_empty:
            body.write(b",")
            super().restore(file, body)


class Csv(TextFormat):
    """A table that is safe to open in a spreadsheet, or with `on_screen`, in a terminal.

    A long cell stands only in the first row of its review, which can have a thousand.
    """

    def __init__(self, table: TableColumns, in_file: bool, on_screen: bool = False) -> None:
        self.columns, self._table = table.names(), table
        self._in_file, self._on_screen = in_file, on_screen
        self._above: tuple[object, list[object]] = None, []

    def head(self) -> bytes:
        tables.csv_writer(stream := io.StringIO(), self.columns, self._on_screen)
        # Without a byte-order mark, Excel misreads accents.
        return stream.getvalue().encode("utf-8-sig" if self._in_file else "utf-8")

    def piece(self, results: Sequence[Result]) -> bytes:
        write_row = tables.csv_writer(stream := io.StringIO(), None, self._on_screen)
        for result in results:
            review = result.review.file, result.review.row
            others = [*map(tables.kept_cell, self._table.other_cells(result))]
            for cells in tables.rows_of(result, self._table.own):
                row = [round(c, 4) if isinstance(c, float) else c for c in cells] + others
                earlier, above = self._above
                write_row(map(_unless_long, row, above) if earlier == review else row)
                self._above = review, row
        return stream.getvalue().encode()


def format_named(file: Path) -> str:
    """Return the one of `SUFFIXES` that an output's name asks for."""
    suffix = inner_suffix(file)
    if suffix not in SUFFIXES or file.name.lower().endswith(".parquet.gz"):
        raise AbsaError(
            f"{file}: give --out a file that ends in {', '.join(SUFFIXES)}. The first three may "
            "add .gz."
        )
    return suffix


def _opened(file: Path, mode: str) -> BinaryIO:
    if file.suffix.lower() == ".gz":  # Without a time in it, equal results give equal files.
        return cast(BinaryIO, gzip.GzipFile(file, mode, compresslevel=6, mtime=0))
    return cast(BinaryIO, file.open(mode))


def _unless_long(cell: object, above: object) -> object:
    is_repeated = isinstance(cell, str) and len(cell) > _LONGEST_REPEATED and cell == above
    return None if is_repeated else cell
