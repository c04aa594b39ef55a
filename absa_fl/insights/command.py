"""`absa-fl insights`: its flags, and what it prints."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as
from absa_fl.core.text import printable
from absa_fl.data.categories import category_file
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.source import REVIEWS, Source
from absa_fl.inference.command_io import (
    CategoriesFlag,
    CsvFlag,
    ModelFlags,
    in_utf8,
    read_categories_flag,
    report_reading,
)
from absa_fl.inference.notes import Notes
from absa_fl.inference.summary import AspectSummary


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
    stars: Annotated[
        str | None, Option(help="The column of ratings, to say what each complaint costs.")
    ] = None,
    categories: CategoriesFlag = None,
    themes: Annotated[
        Path | None, Option(help="A TOML file that makes themes of lists of terms.")
    ] = None,
    aspects: Annotated[
        str | None, Option(help="Look only for these themes: 'battery|batteries,screen'")
    ] = None,
    out: Annotated[
        list[Path] | None,
        Option(
            help="Write a .html, .json or .csv file, or the themes as a .toml file for "
            "--categories. Repeatable. Default: insights.html."
        ),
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
    """Make a page of what customers complain of, what that costs, and what is new.

    MODEL is a run's folder, or the model folder in it. Unless it finds aspects, give --aspects.
    FILE has one review in each line or row, or is the saved output of `extract`.
    """
    # These take a while to import, which `--help` and the other commands are spared.
    from absa_fl.insights import tables
    from absa_fl.insights.output import write_files
    from absa_fl.insights.question import Question, check_outputs, column_choices
    from absa_fl.insights.run import answer
    from absa_fl.insights.theme_file import ThemeRules, read_theme_file
    from absa_fl.insights.vectors import OpinionVectors

    if as_json and as_csv:
        raise AbsaError("Give one of --json and --csv. --out can write the other to a file.")
    targets = out or ([] if as_json or as_csv else [Path("insights.html")])
    saves_list = check_outputs(targets, reviews)
    question = Question(
        column_choices(str(file), by, date, date_order, as_of, stars),
        # A model's own list may be that of another trade, so it makes the themes only on request.
        categories=() if categories is None else read_categories_flag(categories),
        names_a_list=categories is not None,
        rules=read_theme_file(themes) if themes else ThemeRules(),
        aspects=None if aspects is None else AspectSummary(aspects),
        threshold=threshold,
        saves_list=saves_list,
    )
    named_model = ModelFlags(model, device, precision, memory_class)
    inputs = [file, themes, category_file(categories), *named_model.files()]
    check_files([*targets, reviews], inputs, overwrite)
    source = Source(file, read_options(**reading), REVIEWS, streamed=True)
    collection = question.collect(source)
    extraction = named_model.manifest().extraction
    question.categories_for(extraction)

    stdout = sys.stdout
    with result_output(as_json or as_csv) as emit:
        predictor = named_model.load()
        vectors = OpinionVectors(predictor.model, file if collection.saved else None)
        analysis = answer(
            question,
            collection,
            predictor,
            vectors,
            lambda rows: console.counting("Reading", rows, len(rows)),
        )
        result = analysis.result
        with private_as([file]):
            written = write_files(analysis, printable(file.name), targets, reviews)
        skipped = analysis.collection.skipped.items()
        report_reading([source], Notes({f"skipped, {why}": lines for why, lines in skipped}))
        tables.show_insights(analysis)
        for warning in result.warnings:
            console.warn(warning)
        if extraction and extraction.categories and categories is None and not aspects:
            console.say("To make the model's own categories the themes, add --categories model.")
        elif predictor.model.reads_categories and not (categories or aspects or saves_list):
            console.say("To count the same themes next time, save them with --out themes.toml.")
        if written:
            console.say(f"Saved in {', '.join(map(str, written))}.")
        if as_csv:
            tables.write_figures(result, in_utf8(stdout))
        else:
            emit(result)
