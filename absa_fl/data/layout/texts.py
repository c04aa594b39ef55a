"""Reads a stream of records, and settles their layout on the way."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

from absa_fl.data.annotated import AnnotatedText, Record
from absa_fl.data.columns import AmbiguousColumn, Columns
from absa_fl.data.layout.advice import Noun, refusal
from absa_fl.data.layout.evidence import find_reader
from absa_fl.data.layout.reader import Layout, RecordReader
from absa_fl.data.layout.survey import Survey
from absa_fl.data.layout.text_columns import TextColumns, text_columns, with_words_as_text

_KEPT = 1000  # If the layout is clear within so many records, the file is read only once.


class RecordTexts:
    """`records` starts the stream again each time that it is called.

    The first records show which columns hold the text. For the other roles the usual names come
    first, and only if they fail on the whole file does its content decide.
    """

    def __init__(
        self,
        records: Callable[[], Iterable[Record]],
        columns: Columns,
        labels: Mapping[str, str],
        noun: Noun,
    ) -> None:
        self._records, self._labels, self._noun = records, labels, noun
        self._reader, self._settled = RecordReader(columns, labels, Layout()), False

    @property
    def columns(self) -> Columns:
        return self._reader.columns

    @property
    def text_columns(self) -> TextColumns | None:
        """The columns of raw reviews, once reading has begun."""
        return self._reader.layout.review

    def __iter__(self) -> Iterator[AnnotatedText]:
        records = self._records() if self._settled else self._settle()
        self._settled = True
        for row, record in enumerate(records):
            for text in self._reader.texts(record):
                yield text._replace(row=row)

    def _settle(self) -> Iterable[Record]:
        """Choose the reader, and return the records from their start."""
        records = iter(self._records())
        sample = list(islice(records, _KEPT))
        self._reader = reader_for(sample, self.columns, self._labels)
        columns, survey, stream = self.columns, Survey(), chain(sample, records)
        kept: list[Record] = []
        ambiguous, has_aspect = None, "aspect" not in columns.needs
        for record in stream:
            survey.add(record)
            if len(kept) <= _KEPT:
                kept.append(record)
            try:
                texts = list(self._reader.texts(record))
            except AmbiguousColumn as error:  # A list of mentions may make the choice needless.
                ambiguous, has_aspect = error, True
                continue
            has_aspect |= any(one.aspect for text in texts for one in text.mentions)
            if has_aspect and not columns.missing() and not ambiguous:
                return chain(kept, stream) if len(kept) <= _KEPT else self._records()
        other = "aspect" in columns.needs and find_reader(survey, columns, self._labels, has_aspect)
        if other and not (ambiguous and not other.layout.key):
            self._reader = other
        elif ambiguous:
            raise ambiguous
        elif columns.missing():
            raise refusal(survey, columns, self._labels, self._noun)
        return kept if len(kept) <= _KEPT else self._records()


def reader_for(sample: list[Record], columns: Columns, labels: Mapping[str, str]) -> RecordReader:
    """Return a reader that takes its text from the columns in which `sample` has it."""
    if "aspect" in columns.needs:
        return RecordReader(with_words_as_text(sample, columns), labels, Layout())
    review = text_columns(sample, columns)
    settled = columns.with_texts(review.read) if review else columns
    return RecordReader(settled, labels, Layout(review=review))
