"""Any data file as a stream of rows. The format is told from the content."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from absa_fl.data.columns import Columns
from absa_fl.data.formats import marked, records, semeval, table
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.rows import MAX_FILE_BYTES, NO_OPINION, Row, check_length, numbered_lines
from absa_fl.errors import AbsaError
from absa_fl.storage.text import encoding_of

REVIEWS: tuple[Role, ...] = ("text",)
PAIRS: tuple[Role, ...] = ("text", "aspect")
LABELLED: tuple[Role, ...] = ("text", "aspect", "label")

TABLE, WORKBOOK, JSON, JSON_LINES = "table", "xlsx", "JSON", "JSON Lines"
SEMEVAL, THREE_LINE, PYABSA, PLAIN = "SemEval XML", "three-line", "PyABSA", "plain text"

_UNREAD = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pdf", ".doc", ".docx", ".zip", ".gz"}
_XML = re.compile(r"<(\?xml|!DOCTYPE|!--|sentences?\b|reviews\b)", re.IGNORECASE)
_JSON = re.compile(r'\{\s*["}]|\[\s*["{\[\]]')


class Source:
    """`needs` names the roles that the file must have. It can be read any number of times."""

    def __init__(self, file: Path, options: ReadOptions, needs: Sequence[Role]) -> None:
        self.file = file
        self.columns = Columns(file, options.columns, needs)
        self.header = table.Header()
        self._options, self._needs = options, needs
        _check_file(file)
        with file.open("rb") as stream:
            self.format = WORKBOOK if stream.read(4) == b"PK\3\4" else ""
        if not self.format:
            self._encoding = options.encoding or encoding_of(file.read_bytes(), str(file))
            with self._open() as stream:
                head = list(islice(stream, table.HEADER_LINES))
            self.format = self._recognise(head)

    def __iter__(self) -> Iterator[Row]:
        return _needed(self._rows(), self._needs, f"{self.file}: line")

    def _recognise(self, head: list[str]) -> str:
        lines, suffix = [line for line in head if line.strip()], self.file.suffix.lower()
        if not lines:
            raise AbsaError(f"{self.file} is empty. Name a file with some rows.")
        start = "".join(lines[:3]).lstrip()
        if _XML.match(start) or suffix == ".xml":
            return SEMEVAL
        if _JSON.match(start) or suffix in {".json", ".jsonl", ".ndjson"}:
            # The first line may be a broken one.
            whole = len(lines) > 1 and any(map(records.is_object, lines[:2]))
            return JSON_LINES if whole and start[0] != "[" and lines[0].strip() != "{" else JSON
        self.header = header = table.find_text_header(head, self.columns)
        if header.roles > 1:
            return TABLE
        if any(marked.ASPECT_MARK.search(line) for line in lines[:10]):
            return PYABSA
        if any(marked.PLACEHOLDER.search(line) for line in lines[:10]):
            return THREE_LINE
        on_top = header.roles and header.line == head.index(lines[0]) + 1
        named = on_top and all(len(name.split()) <= 3 for name in header.names)
        must_be = suffix in {".csv", ".tsv"} or self._options.columns or "aspect" in self._needs
        return TABLE if named or must_be else PLAIN

    def _rows(self) -> Iterator[Row]:
        file, columns = self.file, self.columns
        if self.format == WORKBOOK:
            from absa_fl.data.formats.workbook import workbook_rows  # Slow to import.

            yield from workbook_rows(file, self._options, columns)
            return
        with self._open() as stream:
            if self.format == TABLE:
                cells = table.split_cells(stream, self.header.separator, file)
                yield from table.table_rows(cells, self.header, columns)
            elif self.format == JSON:
                yield from records.json_rows(stream.read(), file, columns)
            elif self.format == JSON_LINES:
                yield from records.json_lines_rows(stream, file, columns)
            elif self.format == SEMEVAL:
                yield from semeval.semeval_rows(stream, file, columns)
            elif self.format == THREE_LINE:
                yield from marked.three_line_rows(stream, file)
            elif self.format == PYABSA:
                yield from marked.pyabsa_rows(stream, file)
            else:
                yield from (Row(number, line) for number, line in numbered_lines(stream, file))

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.file.open(encoding=self._encoding) as stream:
                if stream.read(1) != "\ufeff":  # `--encoding utf-8` keeps a byte-order mark.
                    stream.seek(0)
                yield stream
        except UnicodeError:
            raise AbsaError(
                f"{self.file} is not in {self._encoding}. Name its encoding with --encoding."
            ) from None


def record_rows(
    items: Iterable[object], options: ReadOptions, needs: Sequence[Role]
) -> Iterator[Row]:
    """Read a program's mappings as the objects of a JSON file. A place, from 1, is the line."""
    columns = Columns("The input", options.columns, needs)
    return _needed(records.item_rows(items, columns), needs, "Input")


def _needed(rows: Iterable[Row], needs: Sequence[Role], place: str) -> Iterator[Row]:
    previous = None
    for row in rows:
        check_length(f"{place} {row.line}", row.text, row.aspect)
        # A file with aspects repeats its text for each of them, and that is one review.
        repeated = needs == REVIEWS and row.aspect and row.text == previous
        if not repeated and not (needs == PAIRS and row.fault == NO_OPINION):
            yield row
        previous = row.text


def _check_file(file: Path) -> None:
    if not file.is_file():
        fault = "is not a plain file" if file.exists() else "does not exist"
        raise AbsaError(f"{file} {fault}. Name a data file, such as reviews.csv.")
    if file.suffix.lower() in _UNREAD:
        raise AbsaError(f"{file}: {file.suffix} files are not read. Save it as CSV or xlsx.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise AbsaError(f"{file} is over {MAX_FILE_BYTES // 2**20} MiB. Divide it into parts.")
