"""Reads labelled files as documents, with an account of every row that was left out.

For the polarity task, each row with an aspect and a label is a document. With `whole_texts`, for a
model that finds aspects, all the rows of a text make one document.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from absa_fl.core.errors import AbsaError
from absa_fl.data.columns import plain_name
from absa_fl.data.document import POLARITIES, Document, Example, polarity_examples
from absa_fl.data.formats.detection import MAY_BE_UNLABELLED, THREE_LINE
from absa_fl.data.labels import (
    UNKNOWN,
    LabelMeaning,
    label_key,
    label_meanings,
    unknown_labels_warning,
)
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import (
    EMPTY_ROW,
    HIDDEN_ADVICE,
    HIDDEN_ROW,
    NO_OPINION,
    NO_VALUE,
    NOT_LABELLED,
    AnnotatedText,
    Row,
    cell,
)
from absa_fl.data.source import LABELLED, Source
from absa_fl.data.whole_texts import check_unmarked, gather_texts

Lines = dict[str, list[int]]  # By reason.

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

    @cached_property
    def examples(self) -> list[Example]:
        return polarity_examples(self.documents)

    @property
    def warning(self) -> str:
        """The warning about rows that were lost to unknown labels, if any were."""
        return unknown_labels_warning(self.name, self.unknown, self.options.labels)

    def leave_out(self, row: Row, reason: str) -> None:
        """Account for a row that gives no opinion. One that holds none is only noted."""
        account = self.notes if reason in (EMPTY_ROW, NO_OPINION) else self.skipped
        account.setdefault(reason, []).append(row.line)
        if reason == UNKNOWN:
            self.unknown[label_key(row.label)] += 1


def read_labelled(
    files: Sequence[Path], options: ReadOptions, whole_texts: bool = False
) -> list[LabelledFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class."""
    sources = [Source(file, options, LABELLED) for file in files]
    contents = [_read_texts(source, options.columns.get("person")) for source in sources]
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    meaning = label_meanings(_count_labels(chain(*contents)), options.labels, place, signed)
    add = _add_whole_texts if whole_texts else _add_mentions
    return [
        add(LabelledFile(str(source.file), options, source), texts, meaning)
        for source, texts in zip(sources, contents, strict=True)
    ]


def label_texts(
    texts: Iterable[AnnotatedText],
    options: ReadOptions,
    whole_texts: bool = False,
    name: str = "The input",
) -> LabelledFile:
    """Read a data frame or a program's records as if they were a file with this `name`."""
    texts = list(texts)
    meaning = label_meanings(_count_labels(texts), options.labels, name, signed=False)
    add = _add_whole_texts if whole_texts else _add_mentions
    return add(LabelledFile(name, options), texts, meaning)


def count_lines(lines: Sequence[Lines]) -> dict[str, int]:
    """Return the number of lines for each reason, over several files."""
    totals: Counter[str] = Counter()
    for reasons in lines:
        totals.update({reason: len(numbers) for reason, numbers in reasons.items()})
    return dict(totals)


def name_lines(lines: Sequence[int]) -> str:
    """Return words such as "lines 2, 3, 5, 8, 9 and 4 more"."""
    more = f" and {len(lines) - _NAMED_LINES:,} more" if len(lines) > _NAMED_LINES else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_NAMED_LINES]))}{more}"


def _read_texts(source: Source, person_column: str | None) -> list[AnnotatedText]:
    """Return a file's texts, each with who wrote it if `--columns person=NAME` names a column."""
    if not person_column:
        return list(source.texts())
    file = source.file
    texts = [text._replace(person=_person(text, person_column, file)) for text in source.texts()]
    if not any(text.person for text in texts):
        raise AbsaError(
            f"{file} has no text with a {person_column} beside it. Give --columns person=NAME the "
            "column that says who wrote each text, or leave it out."
        )
    return texts


def _person(text: AnnotatedText, column: str, file: Path) -> str:
    """Return who wrote a text, without letter case and spaces, or "" for an empty cell."""
    fields = zip(text.record.names, text.record.values, strict=False) if text.record else ()
    values = [value for name, value in fields if plain_name(name) == plain_name(column)]
    if len(values) > 1:
        raise AbsaError(f"{file} has {len(values)} columns called {column}. Rename all but one.")
    if values and isinstance(values[0], list | dict):
        raise AbsaError(
            f"{file}: line {text.line} has a list or an object as its {column}. Name a column "
            "with one name or number in --columns person=NAME."
        )
    name = unicodedata.normalize("NFKC", cell(values[0])).strip() if values else ""
    return "" if name in NO_VALUE else "".join(name.casefold().split())


def _count_labels(texts: Iterable[AnnotatedText]) -> Counter[str]:
    return Counter(
        label_key(mention.label)
        for text in texts
        if text.text.strip() not in NO_VALUE
        for mention in text.mentions
        if not mention.fault and mention.aspect.strip() not in NO_VALUE
    )


def _add_mentions(
    file: LabelledFile, texts: Iterable[AnnotatedText], meaning: LabelMeaning
) -> LabelledFile:
    """Add a document for each row that has an aspect and a polarity."""
    rows = ((row, text.person) for text in texts for row in text.rows())
    for row, person in rows:
        outcome = row.unusable() or meaning(row.label)
        if outcome not in POLARITIES:
            file.leave_out(row, outcome)
            continue
        mention, note = row.mention()
        opinions = row.opinions(POLARITIES.index(outcome), mention.span)
        if not mention.span:
            opinions = [opinion._replace(term=mention.aspect) for opinion in opinions]
        file.documents.append(
            Document(mention.text, tuple(opinions), complete=False, person=person)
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
    file: LabelledFile, texts: Iterable[AnnotatedText], meaning: LabelMeaning
) -> LabelledFile:
    """Add a document for each text, with the opinions of all its rows."""
    options = file.options
    # The other formats have no way to hold a text that still awaits its labels.
    all_labelled = bool(file.source and file.source.format not in MAY_BE_UNLABELLED)
    whole = gather_texts(texts, meaning, options.labels, all_labelled, file.leave_out)
    blank = [text for text in whole if text.complete and not text.is_labelled]
    kept = [text for text in whole if text.is_labelled or options.unmarked != "skip"]
    documents = {text: text.document() for text in kept}
    if not any(document.aspects for document in documents.values()):
        raise AbsaError(
            f"{file.name} has no aspect that stands in its text, so it cannot show how to find "
            "one. Give a file with aspect terms, and not categories."
        )
    if options.unmarked == "skip" and blank:
        file.skipped.setdefault(NOT_LABELLED, []).extend(chain(*(text.lines for text in blank)))
    elif not (options.unmarked or options.incomplete_marks):
        labelled = [documents[text] for text in kept if text.is_labelled]
        check_unmarked(labelled, [text.text for text in blank], file.name)
    for text, document in documents.items():
        if options.incomplete_marks:
            document = replace(document, complete=False, omits_opinions=True)
        if document.complete or document.aspects or any(o.category for o in document.opinions):
            file.documents.append(document)
            file.lines.append(text.lines[0])
    return file
