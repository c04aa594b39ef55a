"""`absa-fl insights`: its flags and their checks, and the files that it writes."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import (
    Extraction,
    check_finds_aspects,
    check_reads_categories,
    check_threshold,
)
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as, write_text
from absa_fl.core.text import printable
from absa_fl.core.versioned import write_json
from absa_fl.data.categories import Categories
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.source import REVIEWS, Source
from absa_fl.inference.command_io import (
    CategoriesFlag,
    CsvFlag,
    ModelFlags,
    check_words,
    in_utf8,
    open_result,
    read_categories_flag,
    report_reading,
)
from absa_fl.inference.notes import Notes
from absa_fl.inference.summary import AspectSummary
from absa_fl.insights.collection import ColumnChoices, collect_reviews
from absa_fl.insights.dates import ORDERS, DateOrder
from absa_fl.insights.theme_file import MOST_THEMES, ThemeRules, read_theme_file

_FORMATS = (".html", ".json", ".csv")


@with_reading_flags(labelled=False)
def insights(
    model: flags.Model,
    file: Path,
    reading: Reading,
    by: Annotated[str | None, Option(help="The column of groups, such as branches.")] = None,
    date: Annotated[str | None, Option(help="The column of dates, for trends.")] = None,
    date_order: Annotated[
        str | None,
        Option(help="How to read 01/02/26, if the column leaves it open: dmy, mdy, ymd."),
    ] = None,
    as_of: Annotated[
        str | None, Option(help="The day that '3 days ago' counts from, or the column that has it.")
    ] = None,
    categories: CategoriesFlag = None,
    themes: Annotated[
        Path | None, Option(help="A TOML file that renames, merges and corrects themes.")
    ] = None,
    aspects: Annotated[
        str | None, Option(help="Look only for these themes: 'battery|batteries,screen'")
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(help="Write a .html, .json or .csv file. Repeatable. Default: insights.html."),
    ] = None,
    reviews: Annotated[
        Path | None, Option(help="Write each review with its themes, as CSV.")
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    threshold: flags.Threshold = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Make a page of what customers talk about, what is getting worse, and where.

    MODEL is a run's folder, or the model folder in it. Unless it finds aspects, give --aspects.
    FILE has one review in each line or row.
    """
    targets = _output_files(out, reviews, as_json, as_csv)
    check_threshold(threshold)
    if threshold is not None and aspects is not None:
        raise AbsaError("--threshold is for aspects that the model finds. Drop it, or --aspects.")
    # A model's own list may be that of another trade, so it makes the themes only on request.
    listed = () if categories is None else read_categories_flag(categories)
    if listed != () and aspects is not None:
        raise AbsaError("--categories and --aspects both set the themes. Give one of them.")
    named = None if aspects is None else AspectSummary(aspects)
    if named and len(named.terms) > MOST_THEMES:
        raise AbsaError(f"--aspects names {len(named.terms)} themes. Give up to {MOST_THEMES}.")
    named_model = ModelFlags(model, device, precision, memory_class)
    check_files([*targets, reviews], [file, themes, *named_model.files()], overwrite)
    rules = read_theme_file(themes) if themes else ThemeRules()
    options = read_options(**reading)
    if as_of is not None and not date:
        raise AbsaError("--as-of needs --date.")
    choices = ColumnChoices(
        str(file),
        _column_name("--by", by),
        _column_name("--date", date),
        _date_order(date_order, date),
        _column_name("--as-of", as_of),
    )
    source = Source(file, options, REVIEWS)
    collection = replace(
        collect_reviews(rows_with_columns(source), choices), text_columns=source.text_columns
    )
    extraction = named_model.manifest().extraction
    if listed != ():
        listed = _categories_for(extraction, listed)
    if not (extraction or named):
        raise AbsaError(
            "This model cannot find aspects. Name them, as in --aspects battery,screen, "
            "or train one with --find-aspects."
        )

    # These take a while to import, which `--help` and any fault above are spared.
    from absa_fl.insights import tables
    from absa_fl.insights.page import render
    from absa_fl.insights.reading import read_and_analyse

    stdout = sys.stdout
    with result_output(as_json or as_csv) as emit:
        analysis = read_and_analyse(named_model.load(), collection, rules, named, threshold, listed)
        result = analysis.result
        with private_as([file]), ExitStack() as stack:
            for target in targets:
                if target.suffix.lower() == ".html":
                    write_text(target, render(analysis, printable(file.name)))
                elif target.suffix.lower() == ".json":
                    write_json(target, result.version, result)
                else:
                    tables.write_figures(result, open_result(target, stack))
            if reviews:
                tables.write_reviews(analysis, open_result(reviews, stack))
        skipped = analysis.collection.skipped.items()
        report_reading([source], Notes({f"skipped, {why}": lines for why, lines in skipped}))
        for warning in result.warnings:
            console.warn(warning)
        tables.show_insights(result)
        if extraction and extraction.categories and categories is None and not named:
            console.say("To make the model's own categories the themes, add --categories model.")
        if saved := [str(target) for target in (*targets, reviews) if target]:
            console.say(f"Saved in {', '.join(saved)}.")
        if as_csv:
            tables.write_figures(result, in_utf8(stdout))
        else:
            emit(result)


def _categories_for(extraction: Extraction | None, listed: Categories | None) -> Categories:
    """Return the `listed` categories or else the model's own, or refuse the model."""
    if not (categories := check_reads_categories(check_finds_aspects(extraction), listed)):
        raise AbsaError("This model remembers no categories. Give --categories A,B,C or FILE.toml.")
    return categories


def _output_files(
    out: list[Path] | None, reviews: Path | None, as_json: bool, as_csv: bool
) -> list[Path]:
    if as_json and as_csv:
        raise AbsaError("Give one of --json and --csv. --out can write the other to a file.")
    for target in out or ():
        if target.suffix.lower() not in _FORMATS:
            raise AbsaError(f"{target}: give --out a file that ends in {', '.join(_FORMATS)}.")
    if reviews and reviews.suffix.lower() != ".csv":
        raise AbsaError(f"{reviews}: --reviews writes a table. Give it a file that ends in .csv.")
    return out or ([] if as_json or as_csv else [Path("insights.html")])


def _column_name(flag: str, name: str | None) -> str | None:
    if name is not None:
        check_words(flag, name)
    return name and name.strip()


def _date_order(order: str | None, date: str | None) -> DateOrder | None:
    if order is None:
        return None
    if not date:
        raise AbsaError("--date-order needs --date.")
    for known in ORDERS:
        if order.lower() == known:
            return known
    raise AbsaError(f"There is no --date-order {order!r}. Choose from {', '.join(ORDERS)}.")
