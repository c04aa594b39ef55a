"""Reports what labelled files hold, and what in them would mislead training or its scores."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path

from pydantic import Field

from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import JsonModel
from absa_fl.data.categories import Categories, category_key, read_categories
from absa_fl.data.columns import is_counter
from absa_fl.data.conventions import Conventions
from absa_fl.data.datasets import DataSet, read_files, split_examples
from absa_fl.data.document import POLARITIES, SPLITS, Example, Split
from absa_fl.data.labelled import LabelledFile, Lines, count_lines
from absa_fl.data.labels import label_key
from absa_fl.data.options import Role
from absa_fl.data.rows import HIDDEN_ADVICE, HIDDEN_ROW, AnnotatedText, Annotation, cell
from absa_fl.data.source import Source
from absa_fl.data.splits import sentence_key
from absa_fl.data.whole_texts import is_implausibly_blank

_SHOWN_CHARACTERS = 40

_MentionInText = tuple[AnnotatedText, Annotation]


class FileReport(JsonModel):
    """What one file holds. The lists of numbers are lines of that file."""

    file: str
    format: str
    columns: dict[Role, str]
    examples: int
    labels: dict[str, int]
    skipped: Lines
    notes: Lines
    duplicates: list[list[int]]
    contradictions: list[list[int]]
    fault: str | None = None  # Why it has no example, if it serves only with `--find-aspects`.


class Overlap(JsonModel):
    """The lines of a `file` whose sentence is `also_in` an earlier one."""

    file: str
    also_in: str
    lines: list[int]


class FindingReport(JsonModel):
    """What a run with `--find-aspects` takes from one file. If it would stop, `fault` says why."""

    file: str
    with_aspects: int = 0
    without_aspect: int = 0  # These teach that none of their words is an aspect.
    incomplete: int = 0  # Those of the texts with aspects whose other words teach nothing.
    only_categories: int = 0  # These texts teach nothing about aspects.
    opinions: int = 0
    implicit: int = 0  # The opinions that name no aspect,
    without_polarity: int = 0  # and those that have no polarity.
    categories: dict[str, int] = Field(default_factory=dict)  # The opinions in each.
    skipped: Lines = Field(default_factory=dict)
    fault: str | None = None


class CategoryListReport(JsonModel):
    """A folder's categories.toml. A `fault` stops a run with `--find-aspects`."""

    file: str
    categories: list[str] = Field(default_factory=list)
    unused: list[str] = Field(default_factory=list)  # No opinion of the folder is filed there.
    unlisted: list[str] = Field(default_factory=list)  # The folder's opinions have these too.
    fault: str | None = None


class DataReport(JsonModel):
    """The totals over all files, and then the details. docs/data.md explains the keys."""

    examples: int
    labels: dict[str, int]
    skipped: dict[str, int]
    notes: dict[str, int]
    duplicates: int
    contradictions: int
    overlap: int
    splits: dict[str, dict[Split, dict[str, int]]]  # By data set, split and polarity.
    warnings: list[str]
    files: list[FileReport]
    overlaps: list[Overlap]
    find_aspects: list[FindingReport]
    category_lists: list[CategoryListReport]


def check_datasets(datasets: Sequence[DataSet]) -> DataReport:
    """Read the data sets as training would, and report on them."""
    read = [_read_for_polarity(dataset) for dataset in datasets]
    files = [file for of_dataset, _ in read for file in of_dataset]
    reports = [_file_report(file, fault) for of_dataset, fault in read for file in of_dataset]
    findings = [_finding_reports(dataset) for dataset in datasets]
    overlaps = _overlaps(files)
    splits, warnings = {}, [HIDDEN_ADVICE] * any(HIDDEN_ROW in file.skipped for file in files)
    for dataset, (_, fault) in zip(datasets, read, strict=True):
        if fault:
            warnings += unknown_label_warnings(replace(dataset, whole_texts=True))
            continue
        warnings += unknown_label_warnings(dataset)
        try:
            divided = split_examples(dataset)
        except AbsaError as error:  # The file may be meant for `evaluate`.
            warnings.append(str(error))
        else:
            name = str(dataset.files["train"]) if dataset.name in splits else dataset.name
            splits[name] = {split: balance(divided[split]) for split in SPLITS}
            warnings += missing_class_warnings(dataset.name, divided)
    return DataReport(
        examples=sum(len(file.documents) for file in files),
        labels=balance(example for file in files for example in file.examples),
        skipped=count_lines([file.skipped for file in files]),
        notes=count_lines([report.notes for report in reports]),
        duplicates=sum(len(group) - 1 for report in reports for group in report.duplicates),
        contradictions=sum(len(report.contradictions) for report in reports),
        overlap=sum(len(overlap.lines) for overlap in overlaps),
        splits=splits,
        warnings=[*warnings, *chain(*map(_blank_warnings, datasets))],
        files=reports,
        overlaps=overlaps,
        find_aspects=[*chain(*findings)],
        category_lists=[
            _list_report(dataset.category_file, of_dataset)
            for dataset, of_dataset in zip(datasets, findings, strict=True)
            if dataset.category_file
        ],
    )


def balance(examples: Iterable[Example]) -> dict[str, int]:
    """Count the examples of each polarity."""
    counts = Counter(example.label for example in examples)
    return {polarity: counts[label] for label, polarity in enumerate(POLARITIES)}


def missing_class_warnings(name: str, divided: dict[Split, list[Example]]) -> list[str]:
    """Return a warning for each polarity that some split of a data set lacks."""
    if not any(divided.values()):  # It has only categories.
        return []
    lacking: dict[str, list[str]] = {}
    for split, examples in divided.items():
        absent = [polarity for polarity, count in balance(examples).items() if not count]
        if absent and (examples or split != "dev"):  # A final fit has no dev data.
            lacking.setdefault(" or ".join(absent), []).append(split)
    return [
        f"{name} has no {absent} example in {', '.join(splits)}."
        for absent, splits in lacking.items()
    ]


def unknown_label_warnings(dataset: DataSet) -> list[str]:
    """Return a warning for each file that loses rows to labels that it has no meaning for."""
    return [file.warning for file in read_files(dataset).values() if file.warning]


def _unused_column_notes(source: Source, contradictions: Sequence[Sequence[int]]) -> Lines:
    """Return a note for each unused column that tells contradicting rows apart, with their lines.

    `contradictions` has the lines of each mention that has several labels.
    """
    wanted = {line for lines in contradictions for line in lines}
    # The rows are grouped again, since one line may hold other mentions too, or the whole file.
    groups: dict[tuple[str, ...], list[_MentionInText]] = {}
    for text in source.texts() if wanted else ():
        for mention in (mention for mention in text.mentions if mention.line in wanted):
            term = mention.aspect.strip().casefold()
            key = sentence_key(text.text), term, mention.start, mention.ordinal
            groups.setdefault(key, []).append((text, mention))
    notes: dict[str, set[int]] = {}
    for group in groups.values():
        for name in _separating_columns(group, set(source.columns.used.values())):
            note = f"contradicting rows differ in the unused column {name[:_SHOWN_CHARACTERS]!r}"
            notes.setdefault(note, set()).update(mention.line for _, mention in group)
    return {note: sorted(lines) for note, lines in notes.items()}


def _separating_columns(group: list[_MentionInText], used: set[str]) -> list[str]:
    """Return the unused columns in which rows with different labels never have the same value."""
    by_label: dict[str, list[dict[str, object]]] = {}
    for text, mention in group:
        records = (record for record in (text.record, mention.record) if record)
        fields = {name: value for record in records for name, value in record.fields().items()}
        by_label.setdefault(label_key(mention.label), []).append(fields)
    names = dict.fromkeys(name for rows in by_label.values() for row in rows for name in row)

    def separates(name: str) -> bool:
        values = [{cell(row.get(name)).strip() for row in rows} for rows in by_label.values()]
        return len(values) > 1 and sum(map(len, values)) == len(set().union(*values))

    return [
        name
        for name in names
        if name.strip() not in used and not is_counter(name) and separates(name)
    ]


def _read_for_polarity(dataset: DataSet) -> tuple[list[LabelledFile], str | None]:
    """Return the files. Those that can only teach categories come empty, and with the reason."""
    try:
        return [*read_files(dataset).values()], None
    except AbsaError as error:
        with suppress(AbsaError):
            files = read_files(replace(dataset, whole_texts=True)).values()
            if Conventions.of(text for file in files for text in file.documents).categories:
                return [LabelledFile(file.name, file.options, file.source) for file in files], str(
                    error
                )
        raise


def _file_report(file: LabelledFile, fault: str | None) -> FileReport:
    assert file.source
    mentions: dict[tuple[str, str, int | None], dict[int, list[int]]] = {}
    for line, example in zip(file.lines, file.examples, strict=True):
        before = "" if example.start is None else example.text[: example.start]
        place = None if example.start is None else sum(map(str.isalnum, before))
        key = sentence_key(example.text), example.aspect.casefold(), place
        mentions.setdefault(key, {}).setdefault(example.label, []).append(line)
    contradictions = [
        sorted(line for lines in labels.values() for line in lines)
        for labels in mentions.values()
        if len(labels) > 1
    ]
    return FileReport(
        file=file.name,
        format=file.source.format,
        columns=file.source.columns.used,
        examples=len(file.documents),
        labels=balance(file.examples),
        skipped=file.skipped,
        notes=file.notes | _unused_column_notes(file.source, contradictions),
        duplicates=[
            lines for labels in mentions.values() for lines in labels.values() if len(lines) > 1
        ],
        contradictions=contradictions,
        fault=fault,
    )


def _finding_reports(dataset: DataSet) -> list[FindingReport]:
    try:
        files = read_files(replace(dataset, whole_texts=True)).values()
        categories = Conventions.of(text for file in files for text in file.documents).categories
    except AbsaError as error:
        return [FindingReport(file=str(file), fault=str(error)) for file in dataset.files.values()]
    return [_finding_report(file, categories) for file in files]


def _finding_report(file: LabelledFile, categories: Categories) -> FindingReport:
    texts, names = file.documents, {category_key(item.name): item.name for item in categories}
    opinions = [opinion for text in texts for opinion in text.opinions]
    filed = Counter(names[category_key(item.category)] for item in opinions if item.category)
    return FindingReport(
        file=file.name,
        with_aspects=sum(bool(text.aspects) for text in texts),
        without_aspect=sum(text.complete and not text.aspects for text in texts),
        incomplete=sum(bool(text.aspects) and not text.complete for text in texts),
        only_categories=sum(not (text.aspects or text.complete) for text in texts),
        opinions=len(opinions),
        implicit=sum(not opinion.aspect for opinion in opinions),
        without_polarity=sum(opinion.polarity is None for opinion in opinions),
        categories=dict(filed.most_common()),
        skipped=file.skipped,
    )


def _list_report(file: Path, findings: Sequence[FindingReport]) -> CategoryListReport:
    try:
        listed = {category_key(category.name): category.name for category in read_categories(file)}
    except AbsaError as error:
        return CategoryListReport(file=str(file), fault=str(error))
    used = {category_key(name): name for finding in findings for name in finding.categories}
    return CategoryListReport(
        file=str(file),
        categories=[*listed.values()],
        unused=[name for key, name in listed.items() if key not in used],
        unlisted=[name for key, name in used.items() if key not in listed],
    )


def _blank_warnings(dataset: DataSet) -> list[str]:
    """Warn of files that say of most of their texts that they hold no opinion."""
    try:
        files = read_files(replace(dataset, whole_texts=True)).values()
    except AbsaError:
        return []
    counts = ((file, sum(not text.opinions for text in file.documents)) for file in files)
    return [
        f"{file.name}: {blank:,} of {len(file.documents):,} texts have no opinion, which is "
        "unusually many. If nobody has labelled them, remove them."
        for file, blank in counts
        if is_implausibly_blank(blank, len(file.documents)) and not dataset.options.unmarked
    ]


def _overlaps(files: Sequence[LabelledFile]) -> list[Overlap]:
    keys = [[sentence_key(row.text) for row in labelled.documents] for labelled in files]
    overlaps = []
    for earlier, later in combinations(range(len(files)), 2):
        known = set(keys[earlier])
        pairs = zip(files[later].lines, keys[later], strict=True)
        if lines := [line for line, key in pairs if key in known]:
            file, other = (files[index].name for index in (later, earlier))
            overlaps.append(Overlap(file=file, also_in=other, lines=lines))
    return overlaps
