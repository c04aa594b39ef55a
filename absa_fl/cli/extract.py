"""`absa-fl extract`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument

from absa_fl.cli import flags, result_files
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.config.manifest import Manifest, check_finds_aspects, check_threshold, model_folder
from absa_fl.config.memory_class import class_of
from absa_fl.config.own_code import source_file
from absa_fl.data.labelled import Lines
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.reviews import Review, reviews_of
from absa_fl.data.rows import Row
from absa_fl.data.source import REVIEWS, Source
from absa_fl.errors import AbsaError
from absa_fl.prediction import writers
from absa_fl.prediction.results import ExtractedText
from absa_fl.prediction.tables import aspect_table
from absa_fl.storage.files import private_as
from absa_fl.storage.outputs import check_files
from absa_fl.terminal import console
from absa_fl.terminal.predictions import show_aspects_of_file, show_aspects_of_text


def extract(
    model: Path,
    file: Annotated[Path | None, Argument()] = None,
    text: result_files.Text = None,
    threshold: flags.Threshold = None,
    out: result_files.Out = None,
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
    """Find the aspects in raw reviews, with their polarities and opinion words.

    MODEL is the folder of a run with --find-aspects, or the model folder in it.
    FILE has one review in each line or row.
    """
    form = result_files.output_form(out, as_json, as_csv)
    check_threshold(threshold)
    inputs = [file, source_file(memory_class), *result_files.stored_files(model)]
    check_files([out], inputs, overwrite)
    options = read_options(columns=columns, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    source, read = _reader(file, text, options)
    total, other_columns = result_files.survey(read(), form)
    check_finds_aspects(Manifest.read(model_folder(model)).extraction)

    from absa_fl.prediction.finder import AspectFinder
    from absa_fl.prediction.predictor import Predictor

    stdout, reviews = sys.stdout, read()
    notes: Lines = {}
    with ExitStack() as stack:
        stack.enter_context(result_output(as_json or as_csv))
        stack.enter_context(private_as([file]))
        bundle = Predictor.load(model, device, precision, class_of(memory_class)).bundle
        if out or (form and not stdout.isatty()):  # A bar would tear results on the same screen.
            reviews = stack.enter_context(console.counting("Extracting", reviews, total))
        results = _noting(AspectFinder(bundle, threshold).extract(reviews), notes)
        if not form:
            (show_aspects_of_file if file else show_aspects_of_text)(results)
        else:
            stream = result_files.open_result(out, stack) if out else result_files.in_utf8(stdout)
            if form == ".csv":
                table = aspect_table(results, result_files.has_several_texts(source))
                writers.write_csv(table, stream, other_columns)
            else:
                (writers.write_json_lines if form == ".jsonl" else writers.write_json)(
                    results, stream
                )

    with result_output(as_json or as_csv):
        result_files.say_columns(source)
        result_files.warn_of(notes, with_lines=bool(file))
        if out:
            console.say(f"Saved in {out}.")


def _reader(
    file: Path | None, text: str | None, options: ReadOptions
) -> tuple[Source | None, Callable[[], Iterable[Review]]]:
    """Return the file, and a function that reads the reviews from their start."""
    if file and text is None:
        source = Source(file, options, REVIEWS)
        return source, partial(reviews_of, source)
    if file or text is None:
        raise AbsaError("Give a FILE of reviews, or one review as --text.")
    result_files.check_words("--text", text)
    return None, lambda: [Review(Row(1, text))]


def _noting(results: Iterable[ExtractedText], notes: Lines) -> Iterator[ExtractedText]:
    for result in results:
        if result.skipped:
            notes.setdefault(f"skipped, {result.skipped}", []).append(result.line)
        yield result
