"""`absa-fl evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.config.manifest import (
    MANIFEST,
    Manifest,
    check_finds_aspects,
    check_threshold,
    model_folder,
)
from absa_fl.config.memory_class import class_of
from absa_fl.data.options import read_options
from absa_fl.prediction.evaluation import evaluate as score
from absa_fl.prediction.evaluation import labelled_files
from absa_fl.prediction.results import FileScores, FoundFileScores
from absa_fl.report import tables
from absa_fl.terminal import console


def evaluate(
    model: Path,
    path: Path,
    split: Annotated[
        str | None, Option(help="test, dev or train, as training divides a file, or all.")
    ] = None,
    as_json: JsonFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
    context: flags.Context = "auto",
    threshold: flags.Threshold = None,
    columns: flags.Columns = None,
    labels: flags.Labels = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
    hidden_rows: flags.HiddenRows = False,
    incomplete_marks: flags.IncompleteMarks = False,
    unmarked: flags.Unmarked = None,
) -> None:
    """Score a model on labelled examples.

    MODEL is a run's folder, or the model folder in it.
    PATH is a labelled file, or a data folder, whose test split is scored.
    Of a file that the model has learnt from, only the rows that training held out are scored.
    """
    options = read_options(
        columns=columns,
        labels=labels,
        encoding=encoding,
        sheet=sheet,
        hidden_rows=hidden_rows,
        incomplete_marks=incomplete_marks,
        unmarked=unmarked,
    )
    # A missing model is named further down, after any fault in the file.
    folder = model_folder(model)
    manifest = Manifest.read(folder) if (folder / MANIFEST).is_file() else None
    rule, extraction = (manifest.hold_out, manifest.extraction) if manifest else ("by-text", None)
    data = labelled_files(path, options, split, rule, whole_texts=bool(extraction))
    Manifest.read(folder)
    if check_threshold(threshold):
        check_finds_aspects(extraction)

    from absa_fl.prediction.predictor import Predictor

    with result_output(as_json) as emit:
        predictor = Predictor.load(model, device, precision, class_of(memory_class), context)
        result = score(
            predictor, data, threshold, lambda rows: console.counting("Scoring", rows, len(rows))
        )
        if not as_json:
            _show(result)
        if result.skipped:
            console.say(f"Skipped: {tables.reasons(result.skipped)}. See `absa-fl data check`.")
        for warning in result.warnings:
            console.warn(warning)
        emit(result)


def _show(result: FileScores) -> None:
    rows = [
        [polarity, *(f"{count:,}" for count in counts)]
        for polarity, counts in zip(result.polarities, result.confusion, strict=True)
    ]
    console.say()
    console.show_table(["true \\ predicted", *result.polarities], rows)
    console.say(
        f"\n{result.examples:,} examples: accuracy {tables.points(result.accuracy)}, "
        f"macro-F1 {tables.points(result.macro_f1)}. Confidence and accuracy differ by "
        f"{100 * result.calibration_error:.1f} points on average."
    )
    if isinstance(result, FoundFileScores) and result.terms:
        console.say(
            f"\nThe aspects that it finds, with a confidence of {result.threshold:g} or more:\n"
        )
        console.show_table(*tables.matches(result))
