"""Chooses the layout of a file's records, or refuses the file and suggests a `--columns` flag."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, islice
from statistics import mean
from typing import Literal

from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.columns import AmbiguousColumn, Columns, flag_name, is_counter, plain_name
from absa_fl.data.formats.literal import unpacked
from absa_fl.data.labels import is_polarity
from absa_fl.data.layout.by_content import FileProfile, find_reader
from absa_fl.data.layout.reader import Layout, RecordReader
from absa_fl.data.layout.text_columns import text_columns, with_words_as_text
from absa_fl.data.options import Role
from absa_fl.data.rows import Record, cell, number, offsets

Noun = Literal["column", "key", "attribute"]  # What a format calls the parts of its records.

_FIXES: dict[Noun, str] = {
    "column": "Give it a header row, or name or number its own columns with {flag}",
    "key": "Name its own keys with {flag}",
    "attribute": "Each <sentence> needs an <aspectTerm> or an <Opinion>. Name their own "
    "attributes with {flag}",
}
_TEXT_BYTES = 10  # A column of shorter values is not taken for the text.
_MOST_LABELS, _MOST_COLUMNS = 7, 100

_KEPT = 1000  # If the layout is clear within so many records, the file is read only once.


def choose_reader(
    records: Callable[[], Iterable[Record]], columns: Columns, noun: Noun
) -> tuple[RecordReader, Iterable[Record]]:
    """Return a reader for a file's records, and those records from their start.

    `records` starts the stream again each time that it is called. It is read only until the usual
    names have given every role, and the content decides only if they fail on the whole file.
    """
    stream = iter(records())
    sample = list(islice(stream, _KEPT))
    reader = reader_for(sample, columns)
    columns, profile, stream = reader.columns, FileProfile(), chain(sample, stream)
    kept: list[Record] = []
    ambiguous, has_aspect = None, "aspect" not in columns.needs
    for record in stream:
        profile.add(record)
        if len(kept) <= _KEPT:
            kept.append(record)
        try:
            texts = list(reader.texts(record))
        except AmbiguousColumn as error:  # A list of mentions may make the choice needless.
            ambiguous, has_aspect = error, True
            continue
        has_aspect |= any(mention.aspect for text in texts for mention in text.mentions)
        if has_aspect and not columns.missing() and not ambiguous:
            return reader, chain(kept, stream) if len(kept) <= _KEPT else records()
    by_content = "aspect" in columns.needs and find_reader(profile, columns, has_aspect)
    if by_content and (by_content.layout.key or not ambiguous):
        reader = by_content
    elif ambiguous:
        raise ambiguous
    elif columns.missing():
        raise _refusal(profile, columns, noun)
    return reader, kept if len(kept) <= _KEPT else records()


def reader_for(sample: list[Record], columns: Columns) -> RecordReader:
    """Return a reader that takes its text from the columns in which `sample` has it."""
    if "aspect" in columns.needs:
        return RecordReader(with_words_as_text(sample, columns), Layout())
    review = text_columns(sample, columns)
    settled = columns.with_texts(review.read) if review else columns
    return RecordReader(settled, Layout(review=review))


def _refusal(profile: FileProfile, columns: Columns, noun: Noun) -> AbsaError:
    """Return the error for missing roles, with the `--columns` that the content suggests."""
    guess = _guess_columns(profile, columns)
    if not guess:
        error = columns.refusal(noun, _FIXES[noun].format(flag=columns.blank_flag()))
        if profile.fault and not profile.records:
            error.add_note(f"No row could be read ({profile.fault}).")
        return error
    # The flag quotes the file, so it is a note, which only the file's owner is shown.
    flag = shlex.quote(",".join(f"{role}={flag_name(name)}" for role, name in guess.items()))
    error = columns.refusal(noun, f"Say with --columns which {noun} holds what")
    error.add_note(f"By their content, try --columns {flag}")
    return error


def _guess_columns(profile: FileProfile, columns: Columns) -> dict[Role, str]:
    """Return names that fill every missing role, with those of the user's that were found."""
    present = set(map(plain_name, profile.columns))
    guess = {
        role: name
        for role, name in columns.named.items()
        if role in columns.used or plain_name(name) in present
    }
    usual = columns.naming(guess)
    names = [name for name, column in profile.columns.items() if column.filled and name.strip()]
    known = {role: names[index] for role, index in usual.places(names).items()}
    free = [name for name in names[:_MOST_COLUMNS] if name not in known.values()]

    def fill(role: Role) -> bool:
        if role not in known:
            scores = {
                name: _role_score(role, name, known, profile, columns.labels) for name in free
            }
            if max(scores.values(), default=0) > 0:
                known[role] = guess[role] = max(scores, key=scores.__getitem__)
                free.remove(known[role])
        return role in known

    if not fill("text"):
        return {}
    if "aspect" in columns.needs:
        if guess != columns.named and _has_layout(profile, columns.naming(guess)):
            return guess
        flat = "aspect" in known and known["aspect"] not in profile.nested_names()
        inner = {} if flat else _guess_inside(profile, columns.naming(guess), known["text"])
        if inner:
            return guess | inner
        if not fill("aspect"):
            return {}
        if known["aspect"] not in profile.nested_names():  # A list holds the other roles.
            if "label" in columns.needs and not fill("label"):
                return {}
            fill("start")
    return {} if guess == columns.named else guess


def _has_layout(profile: FileProfile, columns: Columns) -> bool:
    try:
        return find_reader(profile, columns, has_aspect=False) is not None
    except AbsaError:  # A layout fits, though it needs another flag.
        return True


def _guess_inside(profile: FileProfile, columns: Columns, text: str) -> dict[Role, str]:
    """Guess the names within a list of objects, each taken as a row beside its record's text."""
    for key in (name for name in profile.nested_names()[:_MOST_COLUMNS] if name != text):
        inner = FileProfile()
        for record in profile.columns[key].sample:
            fields = record.fields()
            items = unpacked(fields[key], columns.file, record.line)
            for item in items[:_MOST_COLUMNS] if isinstance(items, list) else ():
                if isinstance(item, Record | dict):
                    values = item.fields() if isinstance(item, Record) else item
                    flat = {name: cell(value) for name, value in values.items()}
                    inner.add(Record.of(record.line, flat | {text: cell(fields.get(text))}))
        if inner.records and (guess := _guess_columns(inner, columns)):
            return guess
    return {}


def _role_score(
    role: Role, name: str, known: dict[Role, str], profile: FileProfile, labels: Mapping[str, str]
) -> float:
    """Return how much a column's values look like a role's. At 0 they do not."""
    column, values = profile.columns[name], [value for value, _ in profile.values(name, "")]
    nested = name in profile.nested_names()
    polar = column.mostly(lambda value: is_polarity(value, labels))
    words = not nested and 2 * sum(any(map(str.isalpha, value)) for value in values) > len(values)
    if role == "start":
        return _share_at_offset(name, known, profile) - 0.5
    if is_counter(name):
        return 0
    if role == "text":
        # Ids and addresses are long too, but have neither spaces nor letters of other scripts.
        length = mean(
            len(value.encode()) if " " in value or not value.isascii() else 0 for value in values
        )
        return length if words and length >= _TEXT_BYTES else 0
    if role == "aspect":
        if nested:
            return 0.5
        short = words and not polar and column.mostly(bool) and len(column.short) > 1
        return (profile.share_in(name, known["text"]) if words and not polar else 0) + 0.1 * short
    if nested or len(column.short) > _MOST_LABELS or not column.mostly(bool):
        return 0
    small = column.mostly(lambda value: abs(number(value) or 0) <= 5 and number(value) is not None)
    return 3 if polar else 2 if small else words * (len(column.short) > 1)


def _share_at_offset(name: str, known: dict[Role, str], profile: FileProfile) -> float:
    pairs = zip(*(profile.values(name, known[role]) for role in ("text", "aspect")), strict=True)
    starts = [(offsets(start)[0], text, term) for (start, text), (_, term) in pairs]
    fits = [
        bool(term.strip() and aspects.at_offset(text, term[:200], start))
        for start, text, term in starts
        if start is not None
    ]
    return mean(fits) if fits else 0
