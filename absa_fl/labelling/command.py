"""`absa-fl data suggest`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import Manifest, model_folder
from absa_fl.config.own_code import class_of, source_file
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as, replacing, write_text
from absa_fl.data import reading_flags
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.data.splits import sentence_key
from absa_fl.inference.writers import say_columns, stored_files
from absa_fl.labelling import label_studio, selection
from absa_fl.runs import tables

MAX_COUNT = 10_000


def suggest(
    model: Path,
    file: Path,
    count: Annotated[int, Option(help="The number of texts to choose.")] = 100,
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("to-label"),
    labelled: Annotated[
        list[Path] | None, Option(help="A file whose texts are not to be chosen again. Repeatable.")
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "fp32",
    memory_class: flags.MemoryClass = None,
    columns: reading_flags.Columns = None,
    encoding: reading_flags.Encoding = None,
    sheet: reading_flags.Sheet = None,
    hidden_rows: reading_flags.HiddenRows = False,
) -> None:
    """Pick the texts most worth labelling, with the model's marks filled in for you to correct.

    MODEL is a run's folder, or the model folder in it.
    FILE has raw reviews. If the model does not find aspects, it also names each text's aspects.
    """
    if not 1 <= count <= MAX_COUNT:
        raise AbsaError(f"--count is from 1 to {MAX_COUNT:,}, not {count}.")
    if out.exists() and not out.is_dir():
        raise AbsaError(f"{out} is a file. Give --out a folder.")
    finds_aspects = bool(Manifest.read(model_folder(model)).extraction)
    options = read_options(columns=columns, encoding=encoding, sheet=sheet, hidden_rows=hidden_rows)
    needs = REVIEWS if finds_aspects else PAIRS
    try:
        rows = list(source := Source(file, options, needs))
    except AbsaError as error:
        if not finds_aspects:
            error.add_note("This model judges named aspects. One from --find-aspects needs none.")
        raise
    known = {
        sentence_key(row.text)
        for path in labelled or []
        for row in Source(path, ReadOptions(), REVIEWS)
    }
    fresh = [row for row in rows if sentence_key(row.text) not in known]
    outputs = [out / name for name in ("sheet.xlsx", "label-studio.json", "label-studio.xml")]
    inputs = [file, *(labelled or []), source_file(memory_class), *stored_files(model)]
    check_files(outputs, inputs, overwrite)

    from absa_fl.inference.predictor import Predictor
    from absa_fl.labelling.sheet import write_sheet

    with result_output(as_json) as emit, private_as([file]):
        predictor = Predictor.load(model, device, precision, class_of(memory_class))
        among = selection.among_reviews if finds_aspects else selection.among_named_aspects
        with console.counting("Reading", fresh, len(fresh)) as counted:
            candidates = list(among(predictor, counted))
        if not (chosen := selection.choose(candidates, count)):
            raise AbsaError(
                f"{file} has no text that is new and that the model can read. Add some reviews."
            )
        with replacing(outputs[0]) as partial:
            write_sheet(partial, chosen)
        write_text(outputs[1], label_studio.tasks_json(chosen))
        write_text(outputs[2], label_studio.INTERFACE)

        say_columns(source)
        marks = [mark for one in chosen for mark in one.marks]
        console.say(
            f"Chose {len(chosen):,} of {len(candidates):,} texts, and marked {len(marks):,} "
            "aspects in them. The marks are model-labelled, and these are the texts that the model "
            "is least sure of, so check every one, in either of:"
        )
        console.say(f"  {outputs[0]}\n  {outputs[1]}, with the interface {outputs[2]}")
        console.say("Then give the sheet, or Label Studio's JSON export, to --data.")
        reasons = (
            row.unusable(not finds_aspects) or predictor.why_unreadable(row.text) for row in fresh
        )
        if skipped := Counter(filter(None, reasons)):
            console.say(f"Skipped: {tables.reasons(skipped)}.")
        if absent := sum(mark.span is None for mark in marks):
            console.warn(f"{absent:,} aspects are not in their text, so only the sheet has them.")
        emit(
            {
                "texts": len(candidates),
                "lines": [one.line for one in chosen],
                "sheet": str(outputs[0]),
                "label_studio": str(outputs[1]),
                "interface": str(outputs[2]),
            }
        )
