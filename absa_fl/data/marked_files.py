"""Reads labelled files as whole texts with their marks, for a model that finds aspects."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from absa_fl.data import aspects
from absa_fl.data.annotated import AnnotatedText, Annotation, Opinion
from absa_fl.data.aspects import Span
from absa_fl.data.example import POLARITIES
from absa_fl.data.labelled import Lines
from absa_fl.data.labels import SET_TO_SKIP, SKIP, WITHOUT_POLARITY, label_key, meanings
from absa_fl.data.marked_text import Aspect, MarkedText, Triplet, overlap
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import (
    EMPTY_ROW,
    NO_OPINION,
    NO_VALUE,
    NOT_IN_TEXT,
    NOT_LABELLED,
    SEVERAL,
    Row,
)
from absa_fl.data.source import LABELLED, MAY_BE_UNLABELLED, THREE_LINE, Source
from absa_fl.data.unmarked import check_unmarked
from absa_fl.errors import AbsaError

OPINION_NOT_IN_TEXT = "opinion not in its text"


class MarkedFile(NamedTuple):
    texts: list[MarkedText]
    skipped: Lines  # The lines of the marks that were left out, by reason.


def read_marked(files: Sequence[Path], options: ReadOptions) -> list[MarkedFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class."""
    sources = [Source(file, options, LABELLED) for file in files]
    contents = [list(source.texts()) for source in sources]
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    meaning = meanings(_count_labels(chain(*contents)), options.labels, place, signed)
    return [
        _marked(texts, meaning, options, str(source.file), source.format not in MAY_BE_UNLABELLED)
        for source, texts in zip(sources, contents, strict=True)
    ]


def mark_texts(texts: Iterable[AnnotatedText], options: ReadOptions, place: str) -> MarkedFile:
    """Do as `read_marked` for the records of a Python program."""
    texts = list(texts)
    meaning = meanings(_count_labels(texts), options.labels, place, signed=False)
    return _marked(texts, meaning, options, place, all_labelled=False)


def _count_labels(texts: Iterable[AnnotatedText]) -> Counter[str]:
    mentions = (one for text in texts if text.text.strip() not in NO_VALUE for one in text.mentions)
    return Counter(
        label_key(one.label)
        for one in mentions
        if not one.fault and one.aspect.strip() not in NO_VALUE
    )


def _marked(
    texts: Iterable[AnnotatedText],
    meaning: Mapping[str, str],
    options: ReadOptions,
    place: str,
    all_labelled: bool,
) -> MarkedFile:
    """Gather the marks by text, since a table repeats a text for each of its aspects.

    `all_labelled` says that the format has no way to hold a text that awaits its labels.
    """
    gathered: dict[tuple[str, str], _Marks] = {}
    skipped: Lines = {}
    for text in texts:
        for row, mention in zip(text.rows(), text.mentions or [Annotation(0)], strict=True):
            reason = row.unusable(needs_aspect=False)
            if options.labels.get(label_key(row.label)) == SKIP:  # Even if it has no aspect.
                reason = reason or SET_TO_SKIP
            if (plain := row.text.strip()) not in NO_VALUE and reason != NOT_LABELLED:
                marks = gathered.setdefault((row.person, plain), _Marks(plain, row.person))
                reason = reason or marks.add(row, mention, meaning)
                marks.complete &= reason in ("", OPINION_NOT_IN_TEXT)
                marks.lines.append(row.line)
                marks.is_labelled |= all_labelled or _is_labelled(text, row)
            if reason not in ("", EMPTY_ROW, NO_OPINION):
                skipped.setdefault(reason, []).append(row.line)
    # Apart, two spacings of one text would each teach that the other's aspects are none.
    unspaced: dict[tuple[str, str], _Marks] = {}
    for (person, plain), marks in gathered.items():
        if (first := unspaced.setdefault((person, "".join(plain.split())), marks)) is not marks:
            first.include(marks)
    blank = [one for one in unspaced.values() if one.complete and not one.is_labelled]
    kept = [one for one in unspaced.values() if one.is_labelled or options.unmarked != "skip"]
    marked = [one.finished(options.incomplete_marks) for one in kept]
    if not any(one.aspects for one in marked):
        raise AbsaError(
            f"{place} has no aspect that stands in its text, so it cannot show how to find one. "
            "Give a file with aspect terms, and not categories."
        )
    if options.unmarked == "skip" and blank:
        skipped.setdefault(NOT_LABELLED, []).extend(line for one in blank for line in one.lines)
    elif not (options.unmarked or options.incomplete_marks):
        labelled = [text for text, one in zip(marked, kept, strict=True) if one.is_labelled]
        check_unmarked(labelled, [one.text for one in blank], place)
    return MarkedFile([one for one in marked if one.complete or one.aspects], skipped)


def _is_labelled(text: AnnotatedText, row: Row) -> bool:
    """Return whether a row shows that someone has labelled its text, if only with "none"."""
    has_a_mark = row.aspect.strip() not in NO_VALUE or row.label.strip() not in NO_VALUE
    return has_a_mark or bool(text.categories or (text.record and text.record.submitted))


@dataclass
class _Marks:
    """The marks of one text, as its rows add them."""

    text: str
    person: str
    labels: dict[Span, set[int | None]] = field(default_factory=dict)  # By aspect.
    triplets: dict[Triplet, None] = field(default_factory=dict)
    complete: bool = True
    lost_an_opinion: bool = False
    is_labelled: bool = False
    lines: list[int] = field(default_factory=list)

    def add(self, row: Row, mention: Annotation, meaning: Mapping[str, str]) -> str:
        """Add a row's aspect and opinions. Return the reason if something is left out."""
        span, label = None, None
        if row.aspect.strip() not in NO_VALUE:
            outcome = meaning[label_key(row.label)]
            if outcome not in (*POLARITIES, *WITHOUT_POLARITY):
                return outcome
            label = POLARITIES.index(outcome) if outcome in POLARITIES else None
            if not (span := self._place(row, has_opinions=bool(mention.opinions))):
                return NOT_IN_TEXT
            self.labels.setdefault(span, set()).add(label)
        opinions = [self._opinion(one, row.indent, span) for one in mention.opinions]
        self.triplets |= dict.fromkeys(Triplet(span, one, label) for one in opinions if one)
        self.lost_an_opinion |= not all(opinions)
        return "" if all(opinions) else OPINION_NOT_IN_TEXT

    def include(self, other: "_Marks") -> None:
        """Add the marks of a text that differs from this one only in its white space."""
        theirs, ours = (
            [place for place, sign in enumerate(one.text) if not sign.isspace()]
            for one in (other, self)
        )

        def move(span: Span) -> Span:
            return ours[bisect_left(theirs, span[0])], ours[bisect_left(theirs, span[1]) - 1] + 1

        for span, labels in other.labels.items():
            self.labels.setdefault(move(span), set()).update(labels)
        for aspect, opinion, label in other.triplets:
            self.triplets[Triplet(aspect and move(aspect), move(opinion), label)] = None
        self.complete &= other.complete
        self.is_labelled |= other.is_labelled
        self.lines += other.lines
        self.lost_an_opinion |= other.lost_an_opinion

    def finished(self, incomplete: bool) -> MarkedText:
        """Return the text. An aspect with several polarities becomes a conflict."""
        found = (
            Aspect(span, next(iter(labels)) if len(labels) == 1 else None)
            for span, labels in sorted(self.labels.items())
        )
        has_opinions = bool(self.triplets) and not self.lost_an_opinion
        triplets = tuple(self.triplets) if has_opinions else ()
        complete = self.complete and not incomplete
        return MarkedText(
            self.text, tuple(found), triplets, complete, has_opinions, person=self.person
        )

    def _place(self, row: Row, has_opinions: bool) -> Span | None:
        """Locate an aspect. A term that is listed again without an offset is its next occurrence.

        Rows with opinions are the exception, as they repeat one aspect for each of its opinions.
        """
        mention, note = row.mention()
        if mention.start is None:
            return None
        span = mention.start, mention.start + len(mention.aspect)
        if note != SEVERAL or has_opinions:
            return span
        places = aspects.occurrences(self.text, mention.aspect)
        return next((one for one in places if not any(overlap(one, s) for s in self.labels)), span)

    def _opinion(self, opinion: Opinion, indent: int, aspect: Span | None) -> Span | None:
        """Locate an opinion by its offset, or else take the occurrence nearest to its aspect."""
        words = opinion.text.strip()
        start = -1 if opinion.start is None else opinion.start - indent
        given = aspects.at_offset(self.text, words, start)
        return given or aspects.search(self.text, words, aspect[0] if aspect else 0).span
