"""Reports what labelled files hold, and what in them would mislead training or its scores."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from pydantic import Field

from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import JsonModel
from absa_fl.data.columns import is_counter
from absa_fl.data.datasets import DataSet, read_files, split_examples
from absa_fl.data.document import POLARITIES, SPLITS, Example, Split
from absa_fl.data.labelled import LabelledFile, Lines, count_lines
from absa_fl.data.labels import label_key
from absa_fl.data.options import Role
from absa_fl.data.rows import HIDDEN_ADVICE, HIDDEN_ROW, AnnotatedText, Annotation, cell
from absa_fl.data.source import Source
from absa_fl.data.splits import sentence_key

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
    skipped: Lines = Field(default_factory=dict)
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


def check_datasets(datasets: Sequence[DataSet]) -> DataReport:
    """Read the data sets as training would, and report on them."""
    files = [file for dataset in datasets for file in read_files(dataset).values()]
    reports = [_file_report(file) for file in files]
    overlaps = _overlaps(files)
    splits, warnings = {}, [HIDDEN_ADVICE] * any(HIDDEN_ROW in file.skipped for file in files)
    for dataset in datasets:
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
        warnings=warnings,
        files=reports,
        overlaps=overlaps,
        find_aspects=[finding for dataset in datasets for finding in _finding_reports(dataset)],
    )


def balance(examples: Iterable[Example]) -> dict[str, int]:
    """Count the examples of each polarity."""
    counts = Counter(example.label for example in examples)
    return {polarity: counts[label] for label, polarity in enumerate(POLARITIES)}


def missing_class_warnings(name: str, divided: dict[Split, list[Example]]) -> list[str]:
    """Return a warning for each polarity that some split of a data set lacks."""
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


def _file_report(file: LabelledFile) -> FileReport:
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
    )


def _finding_reports(dataset: DataSet) -> list[FindingReport]:
    try:
        files = read_files(replace(dataset, whole_texts=True))
    except AbsaError as error:
        return [FindingReport(file=str(file), fault=str(error)) for file in dataset.files.values()]
    return [
        FindingReport(
            file=file.name,
            with_aspects=sum(bool(text.aspects) for text in file.documents),
            without_aspect=sum(not text.aspects for text in file.documents),
            incomplete=sum(not text.complete for text in file.documents),
            skipped=file.skipped,
        )
        for file in files.values()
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
