"""Reads the examples of labelled files, with an account of every row that did not become one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from absa_fl.data.example import POLARITIES, Example
from absa_fl.data.labels import UNKNOWN, label_key, meanings
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import EMPTY_ROW, HIDDEN_ADVICE, HIDDEN_ROW, NO_OPINION, Row
from absa_fl.data.source import LABELLED, THREE_LINE, Source
from absa_fl.errors import AbsaError

Lines = dict[str, list[int]]  # By reason.

_NAMED = 5


@dataclass(kw_only=True)
class LabelledRows:
    """The examples that some rows gave, and the lines of the rows that gave none."""

    examples: list[Example] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Of the examples.
    skipped: Lines = field(default_factory=dict)
    notes: Lines = field(default_factory=dict)  # On examples, and on rows that hold none.
    unknown: Counter[str] = field(default_factory=Counter)  # The labels that have no meaning.


@dataclass
class LabelledFile(LabelledRows):
    source: Source


def read_labelled(files: Sequence[Path], options: ReadOptions) -> list[LabelledFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class."""
    sources = [Source(file, options, LABELLED) for file in files]
    tables = [list(source) for source in sources]
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    meaning = meanings(_count_labels(chain(*tables)), options.labels, place, signed)
    return [
        LabelledFile(source, **vars(_sort(rows, meaning, str(source.file))))
        for source, rows in zip(sources, tables, strict=True)
    ]


def label_rows(rows: Iterable[Row], options: ReadOptions, place: str = "The input") -> LabelledRows:
    """Turn rows into examples, as `read_labelled` does for a file. Errors name them as `place`."""
    rows = list(rows)
    return _sort(rows, meanings(_count_labels(rows), options.labels, place, signed=False), place)


def count_lines(lines: Sequence[Lines]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for reasons in lines:
        totals.update({reason: len(numbers) for reason, numbers in reasons.items()})
    return dict(totals)


def name_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - _NAMED:,} more" if len(lines) > _NAMED else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_NAMED]))}{more}"


def _count_labels(rows: Iterable[Row]) -> Counter[str]:
    return Counter(label_key(row.label) for row in rows if not row.unusable())


def _sort(rows: list[Row], meaning: dict[str, str], place: str) -> LabelledRows:
    read = LabelledRows()
    for row in rows:
        outcome = row.unusable() or meaning[label_key(row.label)]
        if outcome not in POLARITIES:
            account = read.notes if outcome in (EMPTY_ROW, NO_OPINION) else read.skipped
            account.setdefault(outcome, []).append(row.line)
            if outcome == UNKNOWN:
                read.unknown[label_key(row.label)] += 1
            continue
        mention, note = row.mention()
        label = POLARITIES.index(outcome)
        read.examples.append(Example(**vars(mention), label=label, person=row.person))
        read.lines.append(row.line)
        if note:
            read.notes.setdefault(note, []).append(row.line)
    if not read.examples:
        causes = "; ".join(f"{why} ({name_lines(at)})" for why, at in read.skipped.items())
        raise AbsaError(
            f"{place} has no usable example{': ' + causes if causes else ''}. "
            + (
                HIDDEN_ADVICE
                if HIDDEN_ROW in read.skipped
                else "Each needs a text, an aspect and a label."
            )
        )
    return read
