"""`absa-fl data`, and its command `check`."""

from pathlib import Path

from typer import Typer

from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.data.check import DataReport, FileReport, FindingReport, Overlap, check_datasets
from absa_fl.data.datasets import dataset_at
from absa_fl.data.document import POLARITIES, SPLITS
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags

data_commands = Typer(help="Check labelled files, and choose texts to label.", no_args_is_help=True)

_SHOWN_GROUPS = 3


@data_commands.command()
@with_reading_flags(labelled=True)
def check(paths: list[Path], reading: Reading, as_json: JsonFlag = False) -> None:
    """Count examples, labels, skipped rows, duplicates, contradictions and overlap.

    PATHS are labelled files, or folders with train, dev and test files.
    """
    options = read_options(**reading)
    report = check_datasets([dataset_at(path, options) for path in dict.fromkeys(paths)])
    with result_output(as_json) as emit:
        if not as_json:
            _show(report)
        emit(report)


def _show(report: DataReport) -> None:
    for file, finding in zip(report.files, report.find_aspects, strict=True):
        _show_file(file, [overlap for overlap in report.overlaps if overlap.file == file.file])
        _show_finding(finding)
    rows = [
        [name, split, *(f"{count:,}" for count in splits[split].values())]
        for name, splits in report.splits.items()
        for split in SPLITS
    ]
    if rows:
        console.show_table(["data set", "split", *POLARITIES], rows, text_columns=(0, 1))
    console.say(
        f"\nExamples {report.examples:,}, skipped rows {sum(report.skipped.values()):,}, "
        f"duplicates {report.duplicates:,}, contradictions {report.contradictions:,}, "
        f"overlap between files {report.overlap:,}."
    )
    for warning in report.warnings:
        console.warn(warning)


def _show_file(file: FileReport, overlaps: list[Overlap]) -> None:
    columns = ", ".join(f"{role}={name}" for role, name in file.columns.items())
    console.say(f"{file.file} ({file.format}{': ' if columns else ''}{columns})")
    console.say(" To judge named aspects:")
    total = file.examples
    shares = (f"{count:,} {name} ({count / total:.0%})" for name, count in file.labels.items())
    _show_count("examples", total, ", ".join(shares))
    _show_reasons("skipped", file.skipped)
    _show_reasons("note", file.notes)
    if groups := file.duplicates:
        repeats = sum(len(group) - 1 for group in groups)
        _show_count("duplicates", repeats, f"kept: {_name_groups(groups)}")
    if groups := file.contradictions:
        detail = f"one mention, other labels: {_name_groups(groups)}"
        _show_count("contradictions", len(groups), detail)
    for overlap in overlaps:
        _show_reasons("overlap", {f"sentence also in {overlap.also_in}": overlap.lines})


def _show_finding(file: FindingReport) -> None:
    console.say(f" With --find-aspects{', a run stops. ' + file.fault if file.fault else ':'}")
    if not file.fault:
        _show_count("texts", file.with_aspects, "with aspects")
        if file.incomplete:
            _show_count("", file.incomplete, "of those may have others, which are not marked")
        if file.without_aspect:
            _show_count("texts", file.without_aspect, "teach that they have no aspect")
    _show_reasons("skipped", file.skipped)
    console.say()


def _show_reasons(title: str, reasons: Lines) -> None:
    for reason, lines in reasons.items():
        _show_count(title, len(lines), f"{reason}: {name_lines(lines)}")


def _show_count(title: str, count: int, detail: str) -> None:
    console.say(f"  {title:15}{count:7,}  {detail}")


def _name_groups(groups: list[list[int]]) -> str:
    more = f"; and {len(groups) - _SHOWN_GROUPS:,} more" if len(groups) > _SHOWN_GROUPS else ""
    return "; ".join(map(name_lines, groups[:_SHOWN_GROUPS])) + more
