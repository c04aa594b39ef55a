"""Reads labelled files as documents, with an account of every row that was left out.

For the polarity task, each row with an aspect and a label is a document. With `whole_texts`, for a
model that finds aspects, all the rows of a text make one document.
"""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from absa_fl.core.errors import AbsaError
from absa_fl.data.categories import Categories, category_key
from absa_fl.data.columns import plain_name
from absa_fl.data.document import POLARITIES, Document, Example, polarity_examples
from absa_fl.data.formats.detection import MAY_BE_UNLABELLED, THREE_LINE
from absa_fl.data.labels import (
    UNKNOWN,
    LabelMeaning,
    is_polarity,
    label_key,
    label_meanings,
    unknown_labels_warning,
)
from absa_fl.data.options import ReadOptions, Role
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
from absa_fl.data.source import LABELLED, PAIRS, Source
from absa_fl.data.whole_texts import check_unmarked, gather_texts, has_only_categories, is_opinion

Lines = dict[str, list[int]]  # By reason.

NAMED_LINES = 5
_WITHOUT_CATEGORY = "text without a category"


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
        """The warning about rows that were lost to unknown labels, or that it has no labels."""
        if self.source and "label" not in self.source.needs:
            return (
                f"{self.name} has no label column, so it teaches no polarities. If it does have "
                "them, name their column with --columns label=NAME."
            )
        return unknown_labels_warning(self.name, self.unknown, self.options.labels)

    def leave_out(self, row: Row, reason: str) -> None:
        """Account for a row that gives no opinion. One that holds none is only noted."""
        account = self.notes if reason in (EMPTY_ROW, NO_OPINION) else self.skipped
        account.setdefault(reason, []).append(row.line)
        if reason == UNKNOWN:
            self.unknown[label_key(row.label)] += 1


def read_labelled(
    files: Sequence[Path],
    options: ReadOptions,
    whole_texts: bool = False,
    private_list: Categories | None = None,
) -> list[LabelledFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class.

    A node with an epsilon gives the categories that its owner has described as `private_list`.
    What is a category is then told from that list and the columns' names, and not from other texts.
    """
    read = _read_whole_texts if whole_texts else _read_texts
    sources, contents = zip(*(read(file, options, private_list) for file in files), strict=True)
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    counts = _count_labels(chain(*contents), whole_texts)
    meaning = label_meanings(counts, options.labels, place, signed)
    labelled = [LabelledFile(str(source.file), options, source) for source in sources]
    pairs = zip(labelled, contents, strict=True)
    if not whole_texts:
        return [_add_mentions(file, texts, meaning) for file, texts in pairs]
    as_categories = private_list is None and has_only_categories(chain(*contents))
    return [_add_whole_texts(file, texts, meaning, as_categories) for file, texts in pairs]


def label_texts(
    texts: Iterable[AnnotatedText],
    options: ReadOptions,
    whole_texts: bool = False,
    name: str = "The input",
) -> LabelledFile:
    """Read a data frame or a program's records as if they were a file with this `name`."""
    texts = list(texts)
    meaning = label_meanings(_count_labels(texts, whole_texts), options.labels, name, signed=False)
    file = LabelledFile(name, options)
    if whole_texts:
        return _add_whole_texts(file, texts, meaning, has_only_categories(texts))
    return _add_mentions(file, texts, meaning)


def count_lines(lines: Sequence[Lines]) -> dict[str, int]:
    """Return the number of lines for each reason, over several files."""
    totals: Counter[str] = Counter()
    for reasons in lines:
        totals.update({reason: len(numbers) for reason, numbers in reasons.items()})
    return dict(totals)


def name_lines(lines: Sequence[int], total: int | None = None) -> str:
    """Return words such as "lines 2, 3, 5, 8, 9 and 4 more". The `total` may exceed those given."""
    named = lines[:NAMED_LINES]
    more = f" and {rest:,} more" if (rest := (total or len(lines)) - len(named)) else ""
    return f"line{'s' * (len(named) > 1)} {', '.join(map(str, named))}{more}"


def _read_whole_texts(
    file: Path, options: ReadOptions, private_list: Categories | None
) -> tuple[Source, list[AnnotatedText]]:
    """Read a file that may have categories and no labels."""
    try:
        return _read_texts(file, options, private_list)
    except AbsaError:
        with suppress(AbsaError):
            source, texts = _read_texts(file, options, private_list, PAIRS)
            mentions = (mention for text in texts for mention in text.mentions)
            filed = source.aspects_are_categories or any(item.categories for item in mentions)
            if filed and "label" not in options.columns and not _seems_to_have_labels(texts):
                return source, texts
        raise


def _seems_to_have_labels(texts: Sequence[AnnotatedText]) -> bool:
    """Return whether the texts have labels, if only in a column with an unusual name."""
    mentions = [mention for text in texts for mention in text.mentions]
    rows = [mention.record.values for mention in mentions if mention.record]
    polar = sum(any(is_polarity(cell(value)) for value in row) for row in rows)
    return 2 * polar > len(rows) or any(mention.label for mention in mentions)


def _read_texts(
    file: Path,
    options: ReadOptions,
    private_list: Categories | None,
    needs: Sequence[Role] = LABELLED,
) -> tuple[Source, list[AnnotatedText]]:
    """Return a file's texts, each with who wrote it if `--columns person=NAME` names a column."""
    source = Source(file, options, needs)
    if private_list is not None:
        source.private_list = frozenset(category_key(category.name) for category in private_list)
    if not (person_column := options.columns.get("person")):
        return source, list(source.texts())
    texts = [text._replace(person=_person(text, person_column, file)) for text in source.texts()]
    if not any(text.person for text in texts):
        raise AbsaError(
            f"{file} has no text with a {person_column} beside it. Give --columns person=NAME the "
            "column that says who wrote each text, or leave it out."
        )
    return source, texts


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


def _count_labels(texts: Iterable[AnnotatedText], implicit_too: bool) -> Counter[str]:
    return Counter(
        label_key(mention.label)
        for text in texts
        if text.text.strip() not in NO_VALUE
        for mention in text.mentions
        if not mention.fault
        if (is_opinion(mention) if implicit_too else mention.aspect.strip() not in NO_VALUE)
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
    file: LabelledFile, texts: Iterable[AnnotatedText], meaning: LabelMeaning, as_categories: bool
) -> LabelledFile:
    """Add a document for each text, with the opinions of all its rows."""
    options = file.options
    as_categories |= bool(file.source and file.source.aspects_are_categories)
    # The other formats have no way to hold a text that still awaits its labels.
    all_labelled = bool(file.source and file.source.format not in MAY_BE_UNLABELLED)
    whole = gather_texts(
        texts, meaning, options.labels, all_labelled, as_categories, file.leave_out
    )
    blank = [text for text in whole if text.complete and not text.is_labelled]
    kept = [text for text in whole if text.is_labelled or options.unmarked != "skip"]
    documents = {text: text.document() for text in kept}
    if as_categories and not any(map(_has_categories, documents.values())):
        raise AbsaError(
            f"{file.name} has no aspect that stands in its text, and no text with a category. Fill "
            "in either."
        )
    if not (as_categories or any(document.aspects for document in documents.values())):
        raise AbsaError(
            f"{file.name} has no aspect that stands in its text, so it cannot show how to find "
            "one. If a column holds categories, name it with --columns category=NAME."
        )
    if options.unmarked == "skip" and blank:
        file.skipped.setdefault(NOT_LABELLED, []).extend(chain(*(text.lines for text in blank)))
    elif not (options.unmarked or options.incomplete_marks or as_categories):
        labelled = [documents[text] for text in kept if text.is_labelled]
        check_unmarked(labelled, [text.text for text in blank], file.name)
    for text, document in documents.items():
        if options.incomplete_marks:
            document = replace(document, complete=False, omits_opinions=True)
        if as_categories:  # Nobody has looked for its aspects.
            document = replace(document, complete=False)
        if document.complete or document.aspects or _has_categories(document):
            file.documents.append(document)
            file.lines.append(text.lines[0])
        elif as_categories and text.complete:
            file.skipped.setdefault(_WITHOUT_CATEGORY, []).extend(text.lines)
    return file


def _has_categories(document: Document) -> bool:
    return any(opinion.category for opinion in document.opinions)
