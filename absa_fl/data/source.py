"""Reads any data file, or a program's mappings, as rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import StringIO, TextIOWrapper
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TextIO

from absa_fl.core.errors import AbsaError
from absa_fl.core.text import encoding_of
from absa_fl.data import aspects
from absa_fl.data.columns import Columns
from absa_fl.data.content import Content
from absa_fl.data.formats import detection, json_records, lines, semeval, table
from absa_fl.data.formats.fields import FieldReader
from absa_fl.data.formats.literal import MAX_LITERAL_CHARACTERS
from absa_fl.data.formats.table import HEADER_LINES, Header
from absa_fl.data.layout.choice import Noun, choose_reader
from absa_fl.data.layout.reader import RecordReader
from absa_fl.data.layout.text_columns import TextColumns
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.rows import (
    MAX_FILE_BYTES,
    TOO_LONG,
    AnnotatedText,
    Annotation,
    Record,
    Row,
    TooLong,
    is_too_long,
    numbered_lines,
)

# The roles that a source must have for extraction, for prediction and for training.
REVIEWS: tuple[Role, ...] = ("text",)
PAIRS: tuple[Role, ...] = ("text", "aspect")
LABELLED: tuple[Role, ...] = ("text", "aspect", "label")

# The formats that hold records, and what each calls a record's parts.
_NOUNS: dict[str, Noun] = {
    detection.TABLE: "column",
    detection.WORKBOOK: "column",
    detection.PARQUET: "column",
    detection.JSON: "key",
    detection.JSON_LINES: "key",
    detection.SEMEVAL: "attribute",
}
_LINE_READERS = {
    detection.TUPLES: lines.tuple_text,
    detection.WORD_TAGS: lines.word_tag_text,
    detection.ACOS: lines.acos_text,
}
_TEXTS_THAT_SHOW_THE_ORDER = 1000
_BY_FIRST_BYTES = {b"PK\3\4": detection.WORKBOOK, b"PAR1": detection.PARQUET}
_READ_WHOLE = detection.WORKBOOK, detection.JSON, detection.SEMEVAL
# The formats that are not read, by their first bytes. Some exports call a CSV file "reviews.xls".
_UNREAD = {b"\xd0\xcf\x11\xe0": "an old Office file", b"%PDF": "a PDF"}


class TextSource(ABC):
    """A file or a program's data. It must have the roles in `needs`, and can be read many times.

    Iterating gives a `Row` for each mention, or for each review if only the text is needed.
    """

    format = ""
    _noun: Noun = "column"

    def __init__(self, name: object, options: ReadOptions, needs: Sequence[Role]) -> None:
        self.needs, self._options = needs, options
        self._initial_columns = Columns(name, needs, options.columns, options.labels)
        self._reader: RecordReader | None = None  # The first reading chooses it.
        # With an epsilon, the keys of the categories that the owner has listed. See `TupleOrder`.
        self.private_list: frozenset[str] | None = None

    @property
    def columns(self) -> Columns:
        """The columns that reading has found."""
        return self._reader.columns if self._reader else self._initial_columns

    @property
    def text_columns(self) -> TextColumns | None:
        """The columns that reading has taken raw reviews from, if there are columns."""
        return self._reader.layout.review if self._reader else None

    @property
    def aspects_are_categories(self) -> bool:
        """Whether the columns that reading has found show that its aspects are no terms."""
        return self.columns.aspects_are_categories or bool(
            self._reader and self._reader.layout.wide
        )

    def __iter__(self) -> Iterator[Row]:
        return (row for row, _ in self.rows_with_records())

    def rows_with_records(self) -> Iterator[tuple[Row, Record | None]]:
        """Yield each row with the record that holds its text."""
        texts = self.texts()
        if self.needs == REVIEWS:
            return _review_rows(texts)
        if self.needs == PAIRS:
            texts = (text for text in texts if text.mentions or text.fault)
        return ((row, text.record) for text in texts for row in text.rows())

    def texts(self) -> Iterator[AnnotatedText]:
        """Yield each text with its mentions. A table repeats a text for each of its rows."""
        texts = self._texts()
        first = list(islice(texts, _TEXTS_THAT_SHOW_THE_ORDER))
        order = self.columns.tuple_order
        if order.has_seen_tuples and not order.settled:
            order.settled, order.listed = (
                self.private_list is None,
                self.private_list or frozenset(),
            )
            first, texts = [], self._texts()
        yield from chain(first, texts)

    def _texts(self) -> Iterator[AnnotatedText]:
        if self._reader:
            records: Iterable[Record] = self.records()
        else:
            self._reader, records = choose_reader(self.records, self.columns, self._noun)
        for row, record in enumerate(records):
            for text in self._reader.texts(record):
                yield _within_limits(text._replace(row=row))

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """Yield the records from the start. A format of bare lines has none."""


class Source(TextSource):
    """A data file of any format, which may be packed with gzip.

    If its rows are `streamed`, and so not kept, Parquet and the line formats may have any size.
    """

    def __init__(
        self, file: Path, options: ReadOptions, needs: Sequence[Role], streamed: bool = False
    ) -> None:
        self._content = content = Content(file)
        super().__init__(content.name, options, needs)
        self.file, self.header = content.name, Header()
        if kind := _UNREAD.get(content.first_bytes):
            raise AbsaError(f"{self.file} is {kind}, which is not read. Save it as CSV or xlsx.")
        self.format = _BY_FIRST_BYTES.get(content.first_bytes, "")
        if self.format and content.is_pipe:
            raise AbsaError(f"{self.format} cannot be read from a pipe. Name its file.")
        if not streamed:
            self.check_size()
        if not self.format:
            self._encoding = options.encoding or encoding_of(
                content.telling_sample(), str(self.file)
            )
            with self._open() as stream:
                head = list(islice(stream, HEADER_LINES))
            expects_table = bool(options.columns) or "aspect" in needs
            columns = self._initial_columns
            self.format, self.header = detection.detect_format(
                self.file, head, columns, expects_table
            )
            columns.questions = self.header.questions
        if streamed and self.format in _READ_WHOLE:
            content.check_size("Save it as CSV, JSON Lines or Parquet, which may have any size.")
        self._noun = _NOUNS.get(self.format, "column")

    def check_size(self) -> None:
        """Refuse a file whose rows are too many to be kept."""
        self._content.check_size("Divide it into parts.")

    def _texts(self) -> Iterator[AnnotatedText]:
        return super()._texts() if self.format in _NOUNS else _numbered(self._line_texts())

    def records(self) -> Iterator[Record]:
        file, columns = self.file, self._initial_columns
        if self.format not in _NOUNS:
            return
        if self.format == detection.WORKBOOK:
            from absa_fl.data.formats.workbook import workbook_records  # Slow to import.

            yield from workbook_records(file, self._options, columns)
            return
        if self.format == detection.PARQUET:
            from absa_fl.data.formats.parquet import parquet_records  # So is this.

            yield from parquet_records(file)
            return
        with self._open() as stream:
            if self.format == detection.TABLE:
                yield from table.text_records(stream, self.header)
            elif self.format == detection.JSON:
                yield from json_records.json_records("".join(stream), file, columns)
            elif self.format == detection.JSON_LINES:
                yield from json_records.json_lines_records(stream, file)
            else:
                yield from semeval.semeval_records(StringIO("".join(stream)), file, columns)

    def _line_texts(self) -> Iterator[AnnotatedText]:
        with self._open() as stream:
            if self.format == detection.BIO:
                yield from lines.bio_texts(stream)
            elif self.format == detection.THREE_LINE:
                yield from lines.three_line_texts(stream)
            elif self.format == detection.PYABSA:
                yield from lines.pyabsa_texts(stream)
            else:
                fields = FieldReader(self.columns)
                # A tuple's offsets count the spaces in front of its text.
                numbered = numbered_lines(stream, keep_indent=self.format == detection.TUPLES)
                yield from (self._line_text(*line, fields) for line in numbered)

    def _line_text(self, line: int, written: str, fields: FieldReader) -> AnnotatedText:
        if self.format == detection.PLAIN:
            return AnnotatedText(line, written, [Annotation(line)])
        # In these formats the marks come after the text, and have a limit of their own.
        if len(written) <= MAX_LITERAL_CHARACTERS:
            with suppress(TooLong):
                return _LINE_READERS[self.format](line, written, fields)
        return AnnotatedText(line, fault=TOO_LONG)

    @contextmanager
    def _open(self) -> Iterator[Iterator[str]]:
        """Yield the file's lines."""

        def lines_of(stream: TextIO) -> Iterator[str]:
            # `--encoding utf-8` keeps a byte-order mark.
            line = stream.readline(MAX_FILE_BYTES).removeprefix("\ufeff")
            while line:
                if len(line) >= MAX_FILE_BYTES - 1:
                    raise AbsaError(
                        f"{self.file} has a line of over {MAX_FILE_BYTES // 2**20} MiB. Save it "
                        "with a line for each row, as CSV or JSON Lines."
                    )
                yield line
                line = stream.readline(MAX_FILE_BYTES)

        try:
            with self._content.open() as content:
                yield lines_of(TextIOWrapper(content, encoding=self._encoding))
        except UnicodeError:
            raise AbsaError(
                f"{self.file} is not in {self._encoding}. Name its encoding with --encoding."
            ) from None


class ObjectSource(TextSource):
    """A program's mappings, read as the objects of a JSON file. A place, from 1, is the line.

    `objects` starts again each time that it is called, and errors call them by `name`.
    """

    _noun: Noun = "key"

    def __init__(
        self,
        objects: Callable[[], Iterable[object]],
        options: ReadOptions,
        needs: Sequence[Role],
        name: str = "The input",
    ) -> None:
        super().__init__(name, options, needs)
        self._objects = objects

    def texts(self) -> Iterator[AnnotatedText]:
        # Without rows there is nothing to find the columns in, and nothing to refuse.
        return super().texts() if any(self.records()) else iter(())

    def records(self) -> Iterator[Record]:
        return json_records.item_records(self._objects(), self.columns.file)


def _numbered(texts: Iterable[AnnotatedText]) -> Iterator[AnnotatedText]:
    """Number the texts of a format that has no records. Those of one line are one row."""
    for row, (_, of_line) in enumerate(groupby(texts, lambda text: text.line)):
        yield from (_within_limits(text._replace(row=row)) for text in of_line)


def _within_limits(text: AnnotatedText) -> AnnotatedText:
    """Return a text as it is, or a fault in its place if it is too long."""
    if is_too_long(text.text, *(mention.aspect for mention in text.mentions)):
        return text._replace(text="", mentions=(), fault=TOO_LONG, parts=())
    return text


def _review_rows(texts: Iterable[AnnotatedText]) -> Iterator[tuple[Row, Record | None]]:
    """Yield each review, with the record that holds it.

    One row is one review, except where a labelled file repeats a text for its next aspect.
    """
    previous, judged = None, set[tuple[str, str]]()
    for text in texts:
        if text.text != previous:
            previous, judged = text.text, set()
        terms = set(_labelled_terms(text))
        if not (judged and terms - judged):
            line = text.mentions[0].line if text.mentions else text.line
            row = Row(line, text.text, id=text.id, fault=text.fault, row=text.row, parts=text.parts)
            yield row, text.record
        judged |= terms


def _labelled_terms(text: AnnotatedText) -> Iterator[tuple[str, str]]:
    for mention in text.mentions:
        if mention.label.strip() and aspects.search(text.text, mention.aspect, 0).span:
            yield mention.aspect, mention.start
