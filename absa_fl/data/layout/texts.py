"""Reads a stream of records, and settles their layout on the way."""

import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice
from statistics import mean
from typing import Literal

from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.columns import AmbiguousColumn, Columns, is_counter, plain_name
from absa_fl.data.formats.literal import unpacked
from absa_fl.data.labels import is_polarity
from absa_fl.data.layout.evidence import Survey, find_reader
from absa_fl.data.layout.reader import Layout, RecordReader
from absa_fl.data.layout.text_columns import TextColumns, text_columns, with_words_as_text
from absa_fl.data.options import Role
from absa_fl.data.rows import NO_VALUE, AnnotatedText, Record, cell, number, offsets

# MERGED absa_fl.data.layout.advice:
# The refusal of a file whose columns were not found, with the flag that its content suggests.

Noun = Literal["column", "key", "attribute"]  # What a format calls the parts of its records.

_FIXES: dict[Noun, str] = {
    "column": "Give it a header row, or name or number its own columns with {flag}",
    "key": "Name its own keys with {flag}",
    "attribute": "Each <sentence> needs an <aspectTerm> or an <Opinion>. Name their own "
    "attributes with {flag}",
}
_TEXT_BYTES = 10  # A column of shorter values is not taken for the text.
_MOST_LABELS, _MOST_COLUMNS = 7, 100


def refusal(survey: Survey, columns: Columns, labels: Mapping[str, str], noun: Noun) -> AbsaError:
    guess = _guess(survey, columns, labels)
    if not guess:
        error = columns.refusal(noun, _FIXES[noun].format(flag=columns.blank_flag()))
        if survey.fault and not survey.records:
            error.add_note(f"No row could be read ({survey.fault}).")
        return error
    # The flag quotes the file, so it is a note. Its names may lose what `--columns` would split at.
    names = {role: re.sub(r"[,=|\s]|[^\w -~]", " ", name).strip() for role, name in guess.items()}
    flag = shlex.quote(",".join(f"{role}={name}" for role, name in names.items()))
    error = columns.refusal(noun, f"Say with --columns which {noun} holds what")
    error.add_note(f"By their content, try --columns {flag}")
    return error


def _guess(survey: Survey, columns: Columns, labels: Mapping[str, str]) -> dict[Role, str]:
    """Return names that fill every missing role, with those of the user's that were found."""
    present = set(map(plain_name, survey.columns))
    guess = {
        role: name
        for role, name in columns.named.items()
        if role in columns.used or plain_name(name) in present
    }
    usual = columns.naming(guess)
    names = [name for name, column in survey.columns.items() if column.filled and name.strip()]
    known = {role: names[index] for role, index in usual.places(names).items()}
    free = [name for name in names[:_MOST_COLUMNS] if name not in known.values()]

    def fill(role: Role) -> bool:
        if role not in known:
            scores = {name: _score(role, name, known, survey, labels) for name in free}
            if max(scores.values(), default=0) > 0:
                known[role] = guess[role] = max(scores, key=scores.__getitem__)
                free.remove(known[role])
        return role in known

    if not fill("text"):
        return {}
    if "aspect" in columns.needs:
        if guess != columns.named and _has_layout(survey, columns.naming(guess), labels):
            return guess
        flat = "aspect" in known and known["aspect"] not in survey.nested_names()
        inner = {} if flat else _guess_inside(survey, columns.naming(guess), labels, known["text"])
        if inner:
            return guess | inner
        if not fill("aspect"):
            return {}
        if known["aspect"] not in survey.nested_names():  # A list holds the other roles.
            if "label" in columns.needs and not fill("label"):
                return {}
            fill("start")
    return {} if guess == columns.named else guess


def _has_layout(survey: Survey, columns: Columns, labels: Mapping[str, str]) -> bool:
    try:
        return find_reader(survey, columns, labels, has_aspect=False) is not None
    except AbsaError:  # One fits, and it has a question of its own.
        return True


def _guess_inside(
    survey: Survey, columns: Columns, labels: Mapping[str, str], text: str
) -> dict[Role, str]:
    """Guess the names within a list of objects, each taken as a row beside its record's text."""
    for key in (name for name in survey.nested_names()[:_MOST_COLUMNS] if name != text):
        inner = Survey()
        for record in survey.columns[key].sample:
            fields = record.fields()
            held = unpacked(fields[key], columns.file, record.line)
            for item in held[:_MOST_COLUMNS] if isinstance(held, list) else ():
                if isinstance(item, Record | dict):
                    own = item.fields() if isinstance(item, Record) else item
                    flat = {name: cell(value) for name, value in own.items()}
                    inner.add(Record.of(record.line, flat | {text: cell(fields.get(text))}))
        if inner.records and (guess := _guess(inner, columns, labels)):
            return guess
    return {}


def _score(
    role: Role, name: str, known: dict[Role, str], survey: Survey, labels: Mapping[str, str]
) -> float:
    """Say how much a column's values look like a role's. At 0 they do not."""
    column, values = survey.columns[name], [value for value, _ in survey.values(name, "")]
    nested, polar = name in survey.nested_names(), column.mostly(lambda v: is_polarity(v, labels))
    words = not nested and 2 * sum(any(map(str.isalpha, value)) for value in values) > len(values)
    if role == "start":
        return _share_at_offset(name, known, survey) - 0.5
    if is_counter(name):
        return 0
    if role == "text":
        # Ids and addresses are long too, but have neither spaces nor letters of other scripts.
        length = mean(len(v.encode()) if " " in v or not v.isascii() else 0 for v in values)
        return length if words and length >= _TEXT_BYTES else 0
    if role == "aspect":
        if nested:
            return 0.5
        short = words and not polar and column.mostly(bool) and len(column.short) > 1
        return (survey.share_in(name, known["text"]) if words and not polar else 0) + 0.1 * short
    if nested or len(column.short) > _MOST_LABELS or not column.mostly(bool):
        return 0
    small = column.mostly(lambda value: abs(number(value) or 0) <= 5 and number(value) is not None)
    return 3 if polar else 2 if small else words * (len(column.short) > 1)


def _share_at_offset(name: str, known: dict[Role, str], survey: Survey) -> float:
    pairs = zip(*(survey.values(name, known[role]) for role in ("text", "aspect")), strict=True)
    starts = [(offsets(start)[0], text, term) for (start, text), (_, term) in pairs]
    fits = [
        bool(term.strip() and aspects.at_offset(text, term[:200], start))
        for start, text, term in starts
        if start is not None
    ]
    return mean(fits) if fits else 0


# MERGED absa_fl.data.layout.texts:
# (the docstring above is this part's)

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


# MERGED absa_fl.data.persons:
# Who wrote each text, from the column that `--columns person=NAME` names.


def with_persons(
    texts: Iterable[AnnotatedText], column: str, file: object
) -> Iterator[AnnotatedText]:
    """Yield the texts with their persons, whose letter case and spaces do not count.

    A text with an empty cell has none.
    """
    wanted, found = plain_name(column), False
    for text in texts:
        fields = zip(text.record.names, text.record.values, strict=False) if text.record else ()
        values = [value for name, value in fields if plain_name(name) == wanted]
        if len(values) > 1:
            raise AbsaError(
                f"{file} has {len(values)} columns called {column}. Rename all but one."
            )
        if values and isinstance(values[0], list | dict):
            raise AbsaError(
                f"{file}: line {text.line} has a list or an object as its {column}. Name a column "
                "with one name or number in --columns person=NAME."
            )
        name = unicodedata.normalize("NFKC", cell(values[0])).strip() if values else ""
        person = "" if name in NO_VALUE else "".join(name.casefold().split())
        found |= bool(person)
        yield text._replace(person=person)
    if not found:
        raise AbsaError(
            f"{file} has no text with a {column} beside it. Give --columns person=NAME the column "
            "that says who wrote each text, or leave it out."
        )
