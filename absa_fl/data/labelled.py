"""Reads labelled files as documents, with an account of every row that was left out.

Each row of a file first becomes a document with the opinions on one aspect. The papers' task takes
these as they are. With `whole_texts`, for a model that finds aspects, those of a text are joined.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from absa_fl.core.errors import AbsaError
from absa_fl.data import aspects
from absa_fl.data.aspects import Span
from absa_fl.data.document import POLARITIES, Document, Example, Opinion, overlap, polarity_examples
from absa_fl.data.labels import (
    SET_TO_SKIP,
    SKIP,
    UNKNOWN,
    WITHOUT_POLARITY,
    WORDS,
    label_key,
    meanings,
    unknown_advice,
)
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import (
    EMPTY_ROW,
    HIDDEN_ADVICE,
    HIDDEN_ROW,
    NO_OPINION,
    NO_VALUE,
    NOT_IN_TEXT,
    NOT_LABELLED,
    SEVERAL,
    AnnotatedText,
    Annotation,
    OpinionWords,
    Row,
)
from absa_fl.data.source import LABELLED, MAY_BE_UNLABELLED, THREE_LINE, Source
from absa_fl.data.unmarked import check_unmarked

Lines = dict[str, list[int]]  # By reason.

OPINION_NOT_IN_TEXT = "opinion not in its text"
_NAMED_LINES = 5


@dataclass
class LabelledFile:
    """The documents of a file or of a program's records, and the lines that gave none."""

    name: str
    options: ReadOptions
    source: Source | None = None
    documents: list[Document] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Each document's first line.
    skipped: Lines = field(default_factory=dict)
    notes: Lines = field(default_factory=dict)  # On examples, and on rows that hold none.
    unknown: Counter[str] = field(default_factory=Counter)  # The labels that have no meaning.

    @property
    def examples(self) -> list[Example]:
        return polarity_examples(self.documents)

    @property
    def warning(self) -> str:
        """What to tell the user if rows were lost to labels that have no meaning."""
        return unknown_advice(self.name, self.unknown, self.options.labels) if self.unknown else ""

    def leave_out(self, row: Row, reason: str) -> None:
        account = self.notes if reason in (EMPTY_ROW, NO_OPINION) else self.skipped
        account.setdefault(reason, []).append(row.line)
        if reason == UNKNOWN:
            self.unknown[label_key(row.label)] += 1


class _Entry(NamedTuple):
    """One row, with what its format has found in it and with the text that it belongs to."""

    row: Row
    mention: Annotation
    text: AnnotatedText


def read_labelled(
    files: Sequence[Path], options: ReadOptions, whole_texts: bool = False
) -> list[LabelledFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class."""
    sources = [Source(file, options, LABELLED) for file in files]
    tables = [_entries(source.texts()) for source in sources]
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    meaning = meanings(_count_labels(chain(*tables)), options.labels, place, signed)
    add = _add_whole_texts if whole_texts else _add_mentions
    return [
        add(LabelledFile(str(source.file), options, source), entries, meaning)
        for source, entries in zip(sources, tables, strict=True)
    ]


def label_texts(
    texts: Iterable[AnnotatedText],
    options: ReadOptions,
    whole_texts: bool = False,
    name: str = "The input",
) -> LabelledFile:
    """Read a data frame or a program's records as if they were a file with this `name`."""
    entries = _entries(texts)
    meaning = meanings(_count_labels(entries), options.labels, name, signed=False)
    add = _add_whole_texts if whole_texts else _add_mentions
    return add(LabelledFile(name, options), entries, meaning)


def count_lines(lines: Sequence[Lines]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for reasons in lines:
        totals.update({reason: len(numbers) for reason, numbers in reasons.items()})
    return dict(totals)


def name_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - _NAMED_LINES:,} more" if len(lines) > _NAMED_LINES else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_NAMED_LINES]))}{more}"


def _entries(texts: Iterable[AnnotatedText]) -> list[_Entry]:
    return [
        _Entry(row, mention, text)
        for text in texts
        for row, mention in zip(text.rows(), text.mentions or [Annotation(0)], strict=True)
    ]


def _count_labels(entries: Iterable[_Entry]) -> Counter[str]:
    return Counter(label_key(row.label) for row, *_ in entries if not row.unusable())


def _polarity(label: str, meaning: Mapping[str, str]) -> int | None:
    word = meaning.get(key := label_key(label)) or WORDS.get(key)
    return POLARITIES.index(word) if word in POLARITIES else None


def _opinions(entry: _Entry, polarity: int | None, aspect: Span | None) -> list[Opinion]:
    """Return a row's opinions: one for each of its opinion words and categories."""
    row, mention, _ = entry
    return [
        Opinion(polarity, aspect, words and _place_words(row, words, aspect), category)
        for written in mention.merged_from or [mention]
        for words in written.opinions or [None]
        for category in written.categories or [None]
    ]


def _place_words(row: Row, words: OpinionWords, aspect: Span | None) -> Span | None:
    """Locate opinion words by their offset, or else take the occurrence nearest to the aspect."""
    text, wanted = row.text.strip(), words.text.strip()
    start = -1 if words.start is None else words.start - row.indent
    given = aspects.at_offset(text, wanted, start)
    return given or aspects.search(text, wanted, aspect[0] if aspect else 0).span


def _add_mentions(
    file: LabelledFile, entries: list[_Entry], meaning: Mapping[str, str]
) -> LabelledFile:
    """Add a document for each row that has an aspect and a polarity."""
    for entry in entries:
        row = entry.row
        outcome = row.unusable() or meaning[label_key(row.label)]
        if outcome not in POLARITIES:
            file.leave_out(row, outcome)
            continue
        mention, note = row.mention()
        opinions = _opinions(entry, POLARITIES.index(outcome), mention.span)
        if not mention.span:
            opinions = [opinion._replace(term=mention.aspect) for opinion in opinions]
        file.documents.append(
            Document(mention.text, tuple(opinions), complete=False, person=row.person)
        )
        file.lines.append(row.line)
        if note:
            file.notes.setdefault(note, []).append(row.line)
    if not file.documents:
        causes = "; ".join(f"{why} ({name_lines(at)})" for why, at in file.skipped.items())
        usual_advice = "Each needs a text, an aspect and a label."
        raise AbsaError(
            f"{file.name} has no usable example{': ' + causes if causes else ''}. "
            + (HIDDEN_ADVICE if HIDDEN_ROW in file.skipped else usual_advice)
        )
    return file


def _add_whole_texts(
    file: LabelledFile, entries: list[_Entry], meaning: Mapping[str, str]
) -> LabelledFile:
    """Add a document for each text, with the opinions of all its rows."""
    options = file.options
    texts = _gather(file, entries, {**options.labels, **meaning})
    blank = [text for text in texts if text.complete and not text.is_labelled]
    kept = [text for text in texts if text.is_labelled or options.unmarked != "skip"]
    documents = [text.document(options.incomplete_marks) for text in kept]
    if not any(document.aspects for document in documents):
        raise AbsaError(
            f"{file.name} has no aspect that stands in its text, so it cannot show how to find "
            "one. Give a file with aspect terms, and not categories."
        )
    pairs = [*zip(kept, documents, strict=True)]
    if options.unmarked == "skip" and blank:
        file.skipped.setdefault(NOT_LABELLED, []).extend(chain(*(text.lines for text in blank)))
    elif not (options.unmarked or options.incomplete_marks):
        labelled = [document for text, document in pairs if text.is_labelled]
        check_unmarked(labelled, [text.text for text in blank], file.name)
    for text, document in pairs:
        if document.complete or document.aspects:
            file.documents.append(document)
            file.lines.append(text.lines[0])
    return file


@dataclass
class _WholeText:
    """The opinions on one text, as its rows add them."""

    text: str
    person: str
    opinions: list[Opinion] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    complete: bool = True
    lost_words: bool = False  # Whether some of its opinion words do not stand in it.
    is_labelled: bool = False

    def add(self, entry: _Entry, meaning: Mapping[str, str]) -> str:
        """Add a row's opinions. Return the reason if something is left out."""
        row, mention, text = entry
        aspect = None
        if row.aspect.strip() not in NO_VALUE:
            if (outcome := meaning[label_key(row.label)]) not in (*POLARITIES, *WITHOUT_POLARITY):
                return outcome
            if not (aspect := self._place_aspect(row, has_words=bool(mention.opinions))):
                return NOT_IN_TEXT
        opinions = _opinions(entry, _polarity(row.label, meaning), aspect)
        self.opinions += [opinion for opinion in opinions if opinion != Opinion(None)]
        self.opinions += [
            Opinion(_polarity(labelled.label, meaning), category=category)
            for labelled in text.categories
            for category in labelled.categories or [labelled.aspect]
        ]
        lost = not all(_place_words(row, words, aspect) for words in mention.opinions)
        self.lost_words |= lost
        return OPINION_NOT_IN_TEXT if lost else ""

    def include(self, other: "_WholeText") -> None:
        """Add the opinions on a text that differs from this one only in its white space."""
        theirs, ours = (
            [place for place, character in enumerate(text) if not character.isspace()]
            for text in (other.text, self.text)
        )

        def move(span: Span) -> Span:
            return ours[bisect_left(theirs, span[0])], ours[bisect_left(theirs, span[1]) - 1] + 1

        self.opinions += other.document(False).moved(self.text, move).opinions
        self.lines += other.lines
        self.complete &= other.complete
        self.lost_words |= other.lost_words
        self.is_labelled |= other.is_labelled

    def document(self, incomplete: bool) -> Document:
        opinions = tuple(dict.fromkeys(self.opinions))
        has_words = any(opinion.words for opinion in opinions) and not self.lost_words
        complete = self.complete and not incomplete
        return Document(self.text, opinions, complete, has_words, person=self.person)

    def _place_aspect(self, row: Row, has_words: bool) -> Span | None:
        """Locate an aspect. A term that is listed again without an offset is its next occurrence.

        Rows with opinion words are the exception, as they repeat one aspect for each opinion.
        """
        mention, note = row.mention()
        if note != SEVERAL or has_words:
            return mention.span
        taken = [opinion.aspect for opinion in self.opinions if opinion.aspect]
        places = aspects.occurrences(self.text, mention.aspect)
        free = (place for place in places if not any(overlap(place, span) for span in taken))
        return next(free, mention.span)


def _gather(
    file: LabelledFile, entries: list[_Entry], meaning: Mapping[str, str]
) -> list[_WholeText]:
    """Gather the rows by text, since a table repeats a text for each of its aspects."""
    # The other formats have no way to hold a text that still awaits its labels.
    all_labelled = bool(file.source and file.source.format not in MAY_BE_UNLABELLED)
    by_text: dict[tuple[str, str], _WholeText] = {}
    for entry in entries:
        row = entry.row
        reason = row.unusable(needs_aspect=False)
        if file.options.labels.get(label_key(row.label)) == SKIP:  # Even if it has no aspect.
            reason = reason or SET_TO_SKIP
        if (plain := row.text.strip()) not in NO_VALUE and reason != NOT_LABELLED:
            text = by_text.setdefault((row.person, plain), _WholeText(plain, row.person))
            reason = reason or text.add(entry, meaning)
            text.complete &= reason in ("", OPINION_NOT_IN_TEXT)
            text.lines.append(row.line)
            text.is_labelled |= all_labelled or _is_labelled(entry)
        if reason:
            file.leave_out(row, reason)
    # Apart, two spacings of one text would each teach that the other's aspects are none.
    unspaced: dict[tuple[str, str], _WholeText] = {}
    for (person, plain), text in by_text.items():
        if (first := unspaced.setdefault((person, "".join(plain.split())), text)) is not text:
            first.include(text)
    return list(unspaced.values())


def _is_labelled(entry: _Entry) -> bool:
    """Return whether a row shows that someone has labelled its text, if only with "none"."""
    row, _, text = entry
    has_a_mark = row.aspect.strip() not in NO_VALUE or row.label.strip() not in NO_VALUE
    return has_a_mark or bool(text.categories or (text.record and text.record.submitted))
