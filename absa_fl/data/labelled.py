"""Reads the examples of labelled files, with an account of every row that did not become one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from absa_fl.data.example import POLARITIES, Example
from absa_fl.data.labels import label_key, meanings
from absa_fl.data.options import ReadOptions
from absa_fl.data.rows import EMPTY_ROW, HIDDEN_ADVICE, HIDDEN_ROW, NO_OPINION, Row
from absa_fl.data.source import LABELLED, THREE_LINE, Source
from absa_fl.errors import AbsaError

Lines = dict[str, list[int]]  # By reason.

_NAMED = 5


@dataclass
class LabelledFile:
    source: Source
    examples: list[Example] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Of the examples.
    skipped: Lines = field(default_factory=dict)
    notes: Lines = field(default_factory=dict)  # On examples, and on rows that hold none.


def read_labelled(files: Sequence[Path], options: ReadOptions) -> list[LabelledFile]:
    """Read one data set's files. Their labels are judged together, as one may lack a class."""
    sources = [Source(file, options, LABELLED) for file in files]
    tables = [list(source) for source in sources]
    counts = Counter(label_key(row.label) for rows in tables for row in rows if not row.unusable())
    place = str(files[0] if len(files) == 1 else files[0].parent)
    signed = all(source.format == THREE_LINE for source in sources)
    meaning = meanings(counts, options.labels, place, signed)
    return [_sort(source, rows, meaning) for source, rows in zip(sources, tables, strict=True)]


def count_lines(lines: Sequence[Lines]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for reasons in lines:
        totals.update({reason: len(numbers) for reason, numbers in reasons.items()})
    return dict(totals)


def name_lines(lines: Sequence[int]) -> str:
    more = f" and {len(lines) - _NAMED:,} more" if len(lines) > _NAMED else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_NAMED]))}{more}"


def _sort(source: Source, rows: list[Row], meaning: dict[str, str]) -> LabelledFile:
    read = LabelledFile(source)
    for row in rows:
        outcome = row.unusable() or meaning[label_key(row.label)]
        if outcome not in POLARITIES:
            account = read.notes if outcome in (EMPTY_ROW, NO_OPINION) else read.skipped
            account.setdefault(outcome, []).append(row.line)
            continue
        mention, note = row.mention()
        read.examples.append(Example(**vars(mention), label=POLARITIES.index(outcome)))
        read.lines.append(row.line)
        if note:
            read.notes.setdefault(note, []).append(row.line)
    if not read.examples:
        causes = "; ".join(f"{why} ({name_lines(at)})" for why, at in read.skipped.items())
        raise AbsaError(
            f"{source.file} has no usable example{': ' + causes if causes else ''}. "
            + (
                HIDDEN_ADVICE
                if HIDDEN_ROW in read.skipped
                else "Each needs a text, an aspect and a label."
            )
        )
    return read
