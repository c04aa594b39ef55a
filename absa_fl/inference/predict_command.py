"""`absa-fl predict`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from absa_fl.config import flags
from absa_fl.config.manifest import Manifest, check_finds_aspects, check_threshold, model_folder
from absa_fl.config.own_code import class_of, source_file
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as
from absa_fl.data import reading_flags
from absa_fl.data.labelled import Lines
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.reviews import Review, reviews_of, rows_with_columns
from absa_fl.data.rows import Row
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.inference import writers
from absa_fl.inference.results import ExtractedText, Prediction
from absa_fl.inference.summary import AspectSummary
from absa_fl.inference.tables import aspect_table, prediction_table
from absa_fl.inference.terminal import (
    show_aspects_of_file,
    show_aspects_of_text,
    show_predictions,
    show_summary,
)
from absa_fl.inference.writers import (
    CsvFlag,
    Out,
    Text,
    check_words,
    has_several_texts,
    in_utf8,
    open_result,
    output_form,
    say_columns,
    stored_files,
    survey,
    warn_of,
)
from absa_fl.tasks.readability import CANNOT_READ

# MERGED absa_fl.cli.predict:
# (the docstring above is this part's)


def predict(
    model: Path,
    file: Annotated[Path | None, Argument()] = None,
    text: Text = None,
    aspect: Annotated[
        list[str] | None, Option(help="The term to judge in --text. Repeatable.")
    ] = None,
    aspects: Annotated[
        str | None,
        Option(help="Score each mention of these, and sum up: 'battery|batteries,screen'"),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the topics and words behind each result.")
    ] = False,
    absent_aspects: Annotated[
        bool,
        Option("--absent-aspects", help="Score an aspect that its text lacks, with any model."),
    ] = False,
    context: flags.Context = "auto",
    out: Out = None,
    summary: Annotated[Path | None, Option(help="Write the sums of --aspects as CSV.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
    columns: reading_flags.Columns = None,
    encoding: reading_flags.Encoding = None,
    sheet: reading_flags.Sheet = None,
    hidden_rows: reading_flags.HiddenRows = False,
) -> None:
    """Predict the polarity of aspects, in one text or a file.

    MODEL is a run's folder, or the model folder in it.
    FILE has texts and their aspects, or with --aspects, plain reviews.
    """
    sums = None if aspects is None else AspectSummary(aspects)
    form = output_form(out, as_json, as_csv)
    if summary and not sums:
        raise AbsaError("--summary needs --aspects.")
    stored = stored_files(model)
    check_files([out, summary], [file, source_file(memory_class), *stored], overwrite)
    options = read_options(columns=columns, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    source, read = _reader(file, text, aspect or [], sums is not None, options)
    total, other_columns = survey(read(), form)
    Manifest.read(model_folder(model))

    from absa_fl.inference.predictor import Predictor

    stdout, rows = sys.stdout, read()
    notes: Lines = {}
    with ExitStack() as stack:
        stack.enter_context(result_output(as_json or as_csv))
        stack.enter_context(private_as([file]))
        predictor = Predictor.load(model, device, precision, class_of(memory_class), context)
        # A bar would tear results that go to the same screen.
        has_bar = out or (not stdout.isatty() if form else sums and not explain)
        if has_bar and not explain:
            rows = stack.enter_context(console.counting("Predicting", rows, total))
        results: Iterable[Prediction] = (
            predictor.summarize(sums, rows, explain)
            if sums
            else predictor.predict(rows, explain, absent_aspects)
        )
        if has_bar and explain:  # Each result takes a while, and a long review has many.
            if aspects is not None:
                total = sum(1 for _ in AspectSummary(aspects).mentions(read()))
            results = stack.enter_context(console.counting("Explaining", results, total, every=1))
        results = _noting(results, notes, by_aspect=not file)
        if form:
            stream = open_result(out, stack) if out else in_utf8(stdout)
            if form == ".csv":
                table = prediction_table(results, has_several_texts(source), explain)
                writers.write_csv(table, stream, other_columns)
            elif form == ".jsonl":
                writers.write_json_lines(results, stream)
            else:
                writers.write_json(results, stream, sums.result if sums else None)
        elif sums and file and not explain:
            sum(1 for _ in results)
        else:
            show_predictions(results, explain)
        if summary and sums:
            writers.write_summary_csv(sums.result(), open_result(summary, stack))

    with result_output(as_json or as_csv):
        notes |= {f"skipped, {why}": at for why, at in sums.skipped.items()} if sums else {}
        say_columns(source)
        warn_of(notes, with_lines=bool(file))
        if sums and not as_json:
            show_summary(sums.result())
        if saved := [str(target) for target in (out, summary) if target]:
            console.say(f"Saved in {' and '.join(saved)}.")


def _reader(
    file: Path | None, text: str | None, terms: list[str], plain: bool, options: ReadOptions
) -> tuple[Source | None, Callable[[], Iterable[Row]]]:
    """Return the file, and a function that reads the rows from their start."""
    if file and text is None and not terms:
        source = Source(file, options, REVIEWS if plain else PAIRS)
        return source, partial(rows_with_columns, source)
    if file or text is None or bool(terms) == plain:
        raise AbsaError(
            "Give a FILE, or --text with --aspect. To look for aspects in either, use --aspects."
        )
    for flag, value in [("--text", text), *(("--aspect", term) for term in terms)]:
        check_words(flag, value)
    return None, lambda: [Row(1, text, term) for term in terms or [""]]


def _noting(results: Iterable[Prediction], notes: Lines, by_aspect: bool) -> Iterator[Prediction]:
    """Gather what was skipped or doubtful, so that each reason is said once."""
    for result in results:
        if note := f"skipped, {result.skipped}" if result.skipped else result.note:
            named = (
                f"{result.aspect!r}: {note}"
                if by_aspect and not note.endswith(CANNOT_READ)
                else note
            )
            notes.setdefault(named, []).append(result.line)
        yield result


# MERGED absa_fl.cli.extract:
# `absa-fl extract`.


def extract(
    model: Path,
    file: Annotated[Path | None, Argument()] = None,
    text: Text = None,
    threshold: flags.Threshold = None,
    out: Out = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
    columns: reading_flags.Columns = None,
    encoding: reading_flags.Encoding = None,
    sheet: reading_flags.Sheet = None,
    hidden_rows: reading_flags.HiddenRows = False,
) -> None:
    """Find the aspects in raw reviews, with their polarities and opinion words.

    MODEL is the folder of a run with --find-aspects, or the model folder in it.
    FILE has one review in each line or row.
    """
    form = output_form(out, as_json, as_csv)
    check_threshold(threshold)
    inputs = [file, source_file(memory_class), *stored_files(model)]
    check_files([out], inputs, overwrite)
    options = read_options(columns=columns, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    source, read = _review_reader(file, text, options)
    total, other_columns = survey(read(), form)
    check_finds_aspects(Manifest.read(model_folder(model)).extraction)

    from absa_fl.inference.finder import AspectFinder
    from absa_fl.inference.predictor import Predictor

    stdout, reviews = sys.stdout, read()
    notes: Lines = {}
    with ExitStack() as stack:
        stack.enter_context(result_output(as_json or as_csv))
        stack.enter_context(private_as([file]))
        bundle = Predictor.load(model, device, precision, class_of(memory_class)).bundle
        if out or (form and not stdout.isatty()):  # A bar would tear results on the same screen.
            reviews = stack.enter_context(console.counting("Extracting", reviews, total))
        results = _noting_reviews(AspectFinder(bundle, threshold).extract(reviews), notes)
        if not form:
            (show_aspects_of_file if file else show_aspects_of_text)(results)
        else:
            stream = open_result(out, stack) if out else in_utf8(stdout)
            if form == ".csv":
                table = aspect_table(results, has_several_texts(source))
                writers.write_csv(table, stream, other_columns)
            else:
                (writers.write_json_lines if form == ".jsonl" else writers.write_json)(
                    results, stream
                )

    with result_output(as_json or as_csv):
        say_columns(source)
        warn_of(notes, with_lines=bool(file))
        if out:
            console.say(f"Saved in {out}.")


def _review_reader(
    file: Path | None, text: str | None, options: ReadOptions
) -> tuple[Source | None, Callable[[], Iterable[Review]]]:
    """Return the file, and a function that reads the reviews from their start."""
    if file and text is None:
        source = Source(file, options, REVIEWS)
        return source, partial(reviews_of, source)
    if file or text is None:
        raise AbsaError("Give a FILE of reviews, or one review as --text.")
    check_words("--text", text)
    return None, lambda: [Review(Row(1, text))]


def _noting_reviews(results: Iterable[ExtractedText], notes: Lines) -> Iterator[ExtractedText]:
    for result in results:
        if result.skipped:
            notes.setdefault(f"skipped, {result.skipped}", []).append(result.line)
        yield result
