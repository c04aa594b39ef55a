"""What `predict` and `extract` share: the check of `--text`, and the places that results go to."""

import io
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, TextIO

from typer import Option

from absa_fl.config.manifest import MANIFEST, model_files, model_folder
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.reviews import Review
from absa_fl.data.rows import Row, check_length
from absa_fl.data.source import TextSource
from absa_fl.errors import AbsaError
from absa_fl.prediction.notes import remedy_for, with_languages_together
from absa_fl.storage.files import replacing
from absa_fl.terminal import console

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
