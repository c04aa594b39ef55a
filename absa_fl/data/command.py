"""`absa-fl data`, and its command `check`."""

from pathlib import Path

from typer import Typer

from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.data.check import (
    CategoryListReport,
    DataReport,
    FileReport,
    FindingReport,
    Overlap,
    check_datasets,
)
from absa_fl.data.datasets import dataset_at
from absa_fl.data.document import POLARITIES, SPLITS
from absa_fl.data.labelled import Lines, name_lines
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags

data_commands = Typer(help="Check labelled files, and choose texts to label.", no_args_is_help=True)

_SHOWN_GROUPS, _SHOWN_CATEGORIES = 3, 15


@data_commands.command()
@with_reading_flags(labelled=True)
def check(paths: list[Path], reading: Reading, as_json: JsonFlag = False) -> None:
    """Count examples, labels, categories, skipped rows, duplicates, contradictions and overlap.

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
    for listed in report.category_lists:
        _show_list(listed)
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
    if file.fault:
        console.say(f" To judge named aspects, a run stops. {file.fault}")
        return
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
    for title, count, detail in [
        ("texts", file.with_aspects, "with aspects"),
        ("", file.incomplete, "of those may have others, which are not marked"),
        ("texts", file.without_aspect, "teach that they have no aspect"),
        ("texts", file.only_categories, "have only categories, and teach no aspects"),
        ("opinions", file.opinions, "in all"),
        ("", file.implicit, "of those are implicit: they name no aspect"),
        ("", file.without_polarity, "of those have no polarity"),
        ("categories", len(file.categories), "with these numbers of opinions:"),
        *(("", count, name) for name, count in [*file.categories.items()][:_SHOWN_CATEGORIES]),
        ("", sum([*file.categories.values()][_SHOWN_CATEGORIES:]), "in others; --json has all"),
    ]:
        if count:
            _show_count(title, count, detail)
    _show_reasons("skipped", file.skipped)
    console.say()


def _show_list(listed: CategoryListReport) -> None:
    console.say(listed.file)
    if listed.fault:
        console.say(f" With --find-aspects, a run stops. {listed.fault}")
    for title, names, detail in [
        ("categories", listed.categories, "listed"),
        ("unused", listed.unused, "in no file"),
        ("unlisted", listed.unlisted, "in the files, and left out under an epsilon"),
    ]:
        if names:
            shown = ", ".join(names[:_SHOWN_CATEGORIES]) + ", ..." * (
                len(names) > _SHOWN_CATEGORIES
            )
            _show_count(title, len(names), f"{detail}: {shown}")
    console.say()


def _show_reasons(title: str, reasons: Lines) -> None:
    for reason, lines in reasons.items():
        _show_count(title, len(lines), f"{reason}: {name_lines(lines)}")


def _show_count(title: str, count: int, detail: str) -> None:
    console.say(f"  {title:15}{count:7,}  {detail}")


def _name_groups(groups: list[list[int]]) -> str:
    more = f"; and {len(groups) - _SHOWN_GROUPS:,} more" if len(groups) > _SHOWN_GROUPS else ""
    return "; ".join(map(name_lines, groups[:_SHOWN_GROUPS])) + more
