"""Any data file as a stream of texts with their mentions. The format is told from the content."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import TextIO

from absa_fl.data.annotated import AnnotatedText, Annotation, Record
from absa_fl.data.columns import Columns
from absa_fl.data.formats import header, marked, records, semeval, table, tagged, tuples
from absa_fl.data.formats.literal import MAX_LITERAL_CHARACTERS
from absa_fl.data.layout.advice import Noun
from absa_fl.data.layout.texts import RecordTexts
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.persons import with_persons
from absa_fl.data.rows import MAX_FILE_BYTES, MAX_TEXT_CHARACTERS, Row, numbered_lines, too_long
from absa_fl.errors import AbsaError
from absa_fl.storage.text import encoding_of

REVIEWS: tuple[Role, ...] = ("text",)
PAIRS: tuple[Role, ...] = ("text", "aspect")
LABELLED: tuple[Role, ...] = ("text", "aspect", "label")

TABLE, WORKBOOK, JSON, JSON_LINES = "table", "xlsx", "JSON", "JSON Lines"
SEMEVAL, THREE_LINE, PYABSA, PLAIN = "SemEval XML", "three-line", "PyABSA", "plain text"
TUPLES, ACOS, WORD_TAGS, BIO = "tuple lines", "ACOS", "word=TAG lines", "BIO columns"

# The formats that hold records, and what each calls a record's parts.
_NOUNS: dict[str, Noun] = {
    TABLE: "column",
    WORKBOOK: "column",
    JSON: "key",
    JSON_LINES: "key",
    SEMEVAL: "attribute",
}
# The formats that most lines of a file must show.
_LINE_TESTS: dict[str, Callable[[str], bool]] = {
    TUPLES: tuples.is_tuple_line,
    WORD_TAGS: tagged.is_word_tag_line,
    ACOS: tuples.is_acos_line,
}
_UNREAD = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pdf", ".doc", ".docx", ".zip", ".gz"}
_XML = re.compile(r"<(\?xml|!DOCTYPE|!--|sentences?\b|reviews\b)", re.IGNORECASE)
_JSON = re.compile(r'\{\s*["}]|\[\s*["{\[\]]')


class TextSource(ABC):
    """A file or a data frame. It must have the roles in `needs`, and can be read many times.

    Iterating gives a `Row` for each mention. `texts` gives all that it says of each text.
    """

    format = ""
    needs: Sequence[Role]
    _record_texts: RecordTexts

    @property
    def columns(self) -> Columns:
        """The columns that reading has found."""
        return self._record_texts.columns

    def __iter__(self) -> Iterator[Row]:
        return (row for row, _ in rows_with_records(self.texts(), self.needs))

    @abstractmethod
    def texts(self) -> Iterator[AnnotatedText]:
        """Yield each text with its mentions. A table repeats a text for each of its rows."""


class Source(TextSource):
    """A data file of any format."""

    def __init__(self, file: Path, options: ReadOptions, needs: Sequence[Role]) -> None:
        self.file = file
        self.header = header.Header()
        self._columns = Columns(file, options.columns, needs)
        self._options, self.needs = options, needs
        _check_file(file)
        with file.open("rb") as stream:
            self.format = WORKBOOK if stream.read(4) == b"PK\3\4" else ""
        if not self.format:
            self._encoding = options.encoding or encoding_of(file.read_bytes(), str(file))
            with self._open() as stream:
                head = list(islice(stream, header.HEADER_LINES))
            self.format = self._recognise(head)
        noun = _NOUNS.get(self.format, "column")
        self._record_texts = RecordTexts(self._records, self._columns, options.labels, noun)

    def texts(self) -> Iterator[AnnotatedText]:
        texts = self._record_texts if self.format in _NOUNS else _numbered(self._line_texts())
        limited = within_limits(texts, f"{self.file}: line")
        column = self._options.columns.get("person")
        return (
            with_persons(limited, column, self.file)
            if column and self.needs == LABELLED
            else limited
        )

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
        self.header = found = header.find_text_header(head, self._columns)
        for name, fits in _LINE_TESTS.items():
            if 2 * sum(fits(line[:MAX_LITERAL_CHARACTERS]) for line in lines) >= len(lines):
                return name
        if found.roles > 1:
            return TABLE
        if any(marked.ASPECT_MARK.search(line) for line in lines[:10]):
            return PYABSA
        if any(marked.PLACEHOLDER.search(line) for line in lines[:10]):
            return THREE_LINE
        if tagged.is_bio(lines):
            return BIO
        on_top = found.roles and found.line == head.index(lines[0]) + 1
        named = on_top and all(len(name.split()) <= 3 for name in found.names)
        must_be = suffix in {".csv", ".tsv"} or self._options.columns or "aspect" in self.needs
        return TABLE if named or must_be else PLAIN

    def _records(self) -> Iterator[Record]:
        file, columns = self.file, self._columns
        if self.format == WORKBOOK:
            from absa_fl.data.formats.workbook import workbook_records  # Slow to import.

            yield from workbook_records(file, self._options, columns)
            return
        with self._open() as stream:
            if self.format == TABLE:
                yield from table.text_records(stream, self.header, file)
            elif self.format == JSON:
                yield from records.json_records(stream.read(), file, columns)
            elif self.format == JSON_LINES:
                yield from records.json_lines_records(stream, file)
            else:
                yield from semeval.semeval_records(stream, file, columns)

    def _line_texts(self) -> Iterator[AnnotatedText]:
        file, options = self.file, self._options
        with self._open() as stream:
            # In these formats the marks come after the text, and have a limit of their own.
            annotated = numbered_lines(stream, file, MAX_LITERAL_CHARACTERS)
            if self.format == TUPLES:
                yield from tuples.tuple_texts(annotated, file, options, self._columns)
            elif self.format == ACOS:
                yield from tuples.acos_texts(annotated, file, options, self._columns)
            elif self.format == WORD_TAGS:
                yield from tagged.word_tag_texts(annotated, file)
            elif self.format == BIO:
                yield from tagged.bio_texts(stream, file)
            elif self.format == THREE_LINE:
                yield from marked.three_line_texts(stream, file)
            elif self.format == PYABSA:
                yield from marked.pyabsa_texts(stream, file)
            else:
                for number, line in numbered_lines(stream, file):
                    yield AnnotatedText(number, line, [Annotation(number)])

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


def record_texts(
    items: Iterable[object], options: ReadOptions, needs: Sequence[Role]
) -> Iterator[AnnotatedText]:
    """Read a program's mappings as the objects of a JSON file. A place, from 1, is the line."""
    columns = Columns("The input", options.columns, needs)
    if held := list(records.item_records(items, columns.file)):
        texts = RecordTexts(lambda: held, columns, options.labels, "key")
        yield from within_limits(texts, "Input")


def record_rows(
    items: Iterable[object], options: ReadOptions, needs: Sequence[Role]
) -> Iterator[Row]:
    return (row for row, _ in rows_with_records(record_texts(items, options, needs), needs))


def _numbered(texts: Iterable[AnnotatedText]) -> Iterator[AnnotatedText]:
    """Number the texts of a format that has no records. Those of one line are one row."""
    for row, (_, of_line) in enumerate(groupby(texts, lambda text: text.line)):
        yield from (text._replace(row=row) for text in of_line)


def within_limits(texts: Iterable[AnnotatedText], place: str) -> Iterator[AnnotatedText]:
    for text in texts:
        if len(text.text) > MAX_TEXT_CHARACTERS:
            raise too_long(f"{place} {text.line}")
        for one in text.mentions:
            if len(one.aspect) > MAX_TEXT_CHARACTERS:
                raise too_long(f"{place} {one.line}")
        yield text


def distinct_reviews(texts: Iterable[AnnotatedText]) -> Iterator[tuple[Row, Record | None]]:
    """Yield each review, with the record that holds it.

    A file with aspects repeats its text for each of them, and that is one review.
    """
    previous = None
    for text in texts:
        if text.text != previous or not any(one.aspect for one in text.mentions):
            line = text.mentions[0].line if text.mentions else text.line
            yield Row(line, text.text, id=text.id, fault=text.fault, row=text.row), text.record
        previous = text.text


def rows_with_records(
    texts: Iterable[AnnotatedText], needs: Sequence[Role]
) -> Iterator[tuple[Row, Record | None]]:
    """Yield a row for each review or for each mention, with the record that holds its text."""
    if needs == REVIEWS:
        return distinct_reviews(texts)
    wanted = (text for text in texts if text.mentions or text.fault or needs != PAIRS)
    return ((row, text.record) for text in wanted for row in text.rows())


def _check_file(file: Path) -> None:
    if not file.is_file():
        fault = "is not a plain file" if file.exists() else "does not exist"
        raise AbsaError(f"{file} {fault}. Name a data file, such as reviews.csv.")
    if file.suffix.lower() in _UNREAD:
        raise AbsaError(f"{file}: {file.suffix} files are not read. Save it as CSV or xlsx.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise AbsaError(f"{file} is over {MAX_FILE_BYTES // 2**20} MiB. Divide it into parts.")
