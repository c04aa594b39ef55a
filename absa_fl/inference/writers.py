"""Predictions as JSON, JSON Lines or CSV, written as they come."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TextIO

from typer import Option

from absa_fl.config.manifest import MANIFEST, model_files, model_folder
from absa_fl.core import console
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import replacing
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.reviews import Review, unused_name
from absa_fl.data.rows import Row, check_length
from absa_fl.data.source import TextSource
from absa_fl.inference.results import (
    AspectCounts,
    ExtractedText,
    Prediction,
    ReviewSummary,
    remedy_for,
    with_languages_together,
)
from absa_fl.inference.tables import Table, inert, kept_cell, row_writer

# MERGED absa_fl.prediction.writers:
# (the docstring above is this part's)

_LONGEST_REPEATED = 4000


def write_json(
    predictions: Iterable[Prediction | ExtractedText],
    stream: TextIO,
    summary: Callable[[], ReviewSummary] | None = None,
) -> None:
    """Write a list, or with a `summary`, an object that has the list under `mentions`."""
    stream.write('{"mentions": [' if summary else "[")
    for index, one in enumerate(predictions):
        stream.write(f"{',' * bool(index)}\n  {json.dumps(one.to_json())}")
    stream.write(f"\n],{json.dumps(summary().to_json(), indent=2)[1:]}\n" if summary else "\n]\n")


def write_json_lines(predictions: Iterable[Prediction | ExtractedText], stream: TextIO) -> None:
    stream.writelines(f"{json.dumps(one.to_json())}\n" for one in predictions)


def write_csv(table: Table, stream: TextIO, other: Sequence[str]) -> None:
    """Write the results, and after them the `other` columns of the input.

    A long cell stands only in the first row of its review, which can have a thousand.
    """
    header = [*table.header]
    for name in other:
        header.append(unused_name(name, header))
    row_writer(stream, csv.QUOTE_MINIMAL)(header)
    write_row = row_writer(stream)
    row_number, previous = table.header.index("row"), list[object]()
    for cells, columns in table.rows:
        rounded = (round(one, 4) if isinstance(one, float) else one for one in cells)
        row = [*rounded, *(kept_cell(columns.get(name)) for name in other)]
        is_further = previous and previous[row_number] == row[row_number]
        write_row(map(_unless_long, row, previous) if is_further else row)
        previous = row


def _unless_long(cell: object, above: object) -> object:
    return (
        None if isinstance(cell, str) and len(cell) > _LONGEST_REPEATED and cell == above else cell
    )


def write_summary_csv(summary: ReviewSummary, stream: TextIO) -> None:
    csv.writer(stream).writerow(["aspect", *AspectCounts.model_fields])
    csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [inert(name), *(None if value is None else round(value, 4) for _, value in counts)]
        for name, counts in summary.summary.items()
    )


# MERGED absa_fl.cli.result_files:
# What `predict` and `extract` share: the check of `--text`, and the places that results go to.

Text = Annotated[str | None, Option(help="One text, in place of a file.")]
Out = Annotated[Path | None, Option(help="Write a .csv, .json or .jsonl file.")]
CsvFlag = Annotated[bool, Option("--csv", help="Print the results as CSV.")]

_FORMATS = (".csv", ".json", ".jsonl")


def output_form(out: Path | None, as_json: bool, as_csv: bool) -> str:
    """Return the extension of the results' format, or "" for a table in the terminal."""
    if sum((bool(out), as_json, as_csv)) > 1:
        raise AbsaError(
            "Give one of --out, --json and --csv. The extension of --out sets its form."
        )
    if out and out.suffix.lower() not in _FORMATS:
        raise AbsaError(f"{out}: give --out a file that ends in {', '.join(_FORMATS)}.")
    return out.suffix.lower() if out else ".json" * as_json + ".csv" * as_csv


def stored_files(model: Path) -> list[Path]:
    """List the model's files. A missing model is named later, after any fault in the reviews."""
    return model_files(model) if (model_folder(model) / MANIFEST).is_file() else []


def check_words(flag: str, value: str) -> None:
    if not value.strip():
        raise AbsaError(f"{flag} is empty. Give it some words.")
    if any("\ud800" <= character <= "\udfff" for character in value):
        raise AbsaError(f"{flag} is not valid UTF-8. Set the terminal's encoding to UTF-8.")
    check_length(flag, value)


def survey(rows: Iterable[Row | Review], form: str) -> tuple[int, list[str]]:
    """Count the rows, and for CSV list their other columns, which its header needs.

    Since this reads all of a file, a fault in it shows now, and not after an hour.
    """
    total, names = 0, dict[str, None]()
    for row in rows:
        total += 1
        names |= dict.fromkeys(row.columns) if form == ".csv" else {}
    return total, [*names]


def open_result(file: Path, stack: ExitStack) -> TextIO:
    # Without a byte-order mark, Excel misreads accents in a CSV file.
    encoding = "utf-8" if file.suffix.lower().startswith(".json") else "utf-8-sig"
    partial = stack.enter_context(replacing(file))
    return stack.enter_context(partial.open("w", encoding=encoding, newline=""))


def in_utf8(stdout: TextIO) -> TextIO:
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(encoding="utf-8", newline="")
    return stdout


def say_columns(source: TextSource | None) -> None:
    """Say which columns the reviews were read from, and which others have text."""
    if source and source.text_columns:
        console.say(str(source.text_columns))


def has_several_texts(source: TextSource | None) -> bool:
    return bool(source and len(source.columns.texts) > 1)


def warn_of(notes: Lines, with_lines: bool) -> None:
    """Say each reason once why rows were skipped or are doubtful, with its remedy."""
    for note, lines in with_languages_together(notes).items():
        said = f"{note}: {name_lines(lines)}." if with_lines else f"{note}."
        console.warn(f"{said} {remedy_for(note)}".rstrip())
