"""`absa-fl predict`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from absa_fl.cli import flags, result_files
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.config.manifest import Manifest, model_folder
from absa_fl.config.memory_class import class_of
from absa_fl.config.own_code import source_file
from absa_fl.data.labelled import Lines
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.rows import Row
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.errors import AbsaError
from absa_fl.features.readability import CANNOT_READ
from absa_fl.prediction import writers
from absa_fl.prediction.results import Prediction
from absa_fl.prediction.summary import AspectSummary
from absa_fl.prediction.tables import prediction_table
from absa_fl.storage.files import private_as
from absa_fl.storage.outputs import check_files
from absa_fl.terminal import console
from absa_fl.terminal.predictions import show_predictions, show_summary


def predict(
    model: Path,
    file: Annotated[Path | None, Argument()] = None,
    text: result_files.Text = None,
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
    out: result_files.Out = None,
    summary: Annotated[Path | None, Option(help="Write the sums of --aspects as CSV.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: result_files.CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
    columns: flags.Columns = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
    hidden_rows: flags.HiddenRows = False,
) -> None:
    """Predict the polarity of aspects, in one text or a file.

    MODEL is a run's folder, or the model folder in it.
    FILE has texts and their aspects, or with --aspects, plain reviews.
    """
    sums = None if aspects is None else AspectSummary(aspects)
    form = result_files.output_form(out, as_json, as_csv)
    if summary and not sums:
        raise AbsaError("--summary needs --aspects.")
    stored = result_files.stored_files(model)
    check_files([out, summary], [file, source_file(memory_class), *stored], overwrite)
    options = read_options(columns=columns, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    source, read = _reader(file, text, aspect or [], sums is not None, options)
    total, other_columns = result_files.survey(read(), form)
    Manifest.read(model_folder(model))

    from absa_fl.prediction.predictor import Predictor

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
            stream = result_files.open_result(out, stack) if out else result_files.in_utf8(stdout)
            if form == ".csv":
                table = prediction_table(results, result_files.has_several_texts(source), explain)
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
            writers.write_summary_csv(sums.result(), result_files.open_result(summary, stack))

    with result_output(as_json or as_csv):
        notes |= {f"skipped, {why}": at for why, at in sums.skipped.items()} if sums else {}
        result_files.say_columns(source)
        result_files.warn_of(notes, with_lines=bool(file))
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
        result_files.check_words(flag, value)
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
