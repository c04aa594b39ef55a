"""`absa-fl data suggest`, which writes a sheet and Label Studio's tasks for a person to correct."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as, replacing, write_text
from absa_fl.data.categories import read_categories
from absa_fl.data.command import data_commands
from absa_fl.data.options import ReadOptions, read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.data.splits import sentence_key
from absa_fl.inference.command_io import ModelFlags, report_reading
from absa_fl.inference.notes import Notes
from absa_fl.inference.results import counted_together
from absa_fl.labelling import formats
from absa_fl.labelling.selection import sample_texts
from absa_fl.runs import tables

_MAX_COUNT = 10_000


@data_commands.command()
@with_reading_flags(labelled=False)
def suggest(
    model: flags.Model,
    file: Path,
    reading: Reading,
    count: Annotated[int, Option(help="The number of texts to choose.")] = 100,
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("to-label"),
    labelled: Annotated[
        list[Path] | None, Option(help="A file whose texts are not to be chosen again. Repeatable.")
    ] = None,
    categories: Annotated[
        str | None, Option(help="The categories to file opinions under: A,B,C or FILE.toml.")
    ] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Pick random texts to label, with the model's marks filled in for you to correct.

    MODEL is a run's folder, or the model folder in it.
    FILE has raw reviews. If the model does not find aspects, it also names each text's aspects.
    """
    if not 1 <= count <= _MAX_COUNT:
        raise AbsaError(f"--count is from 1 to {_MAX_COUNT:,}, not {count}.")
    if out.exists() and not out.is_dir():
        raise AbsaError(f"{out} is a file. Give --out a folder.")
    named_model = ModelFlags(model, device, precision, memory_class)
    finds_aspects = bool(named_model.manifest().extraction)
    options = read_options(**reading)
    listed = None if categories is None else read_categories(categories, "--categories")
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
    new_rows = [row for row in rows if sentence_key(row.text) not in known]
    outputs = [out / name for name in ("sheet.xlsx", "label-studio.json", "label-studio.xml")]
    check_files(outputs, [file, *(labelled or []), *named_model.files()], overwrite)
    sheet_file, tasks_file, interface_file = outputs

    with result_output(as_json) as emit, private_as([file]):
        sample = sample_texts(named_model.load(), new_rows, count, listed)
        if not sample.texts:
            raise AbsaError(
                f"{file} has no text that is new and that the model can read. Add some reviews."
            )
        with replacing(sheet_file) as partial:
            formats.write_sheet(partial, sample.texts)
        write_text(tasks_file, formats.tasks_json(sample.texts))
        write_text(interface_file, formats.interface(sample.categories))

        report_reading([source], Notes())
        marks = [mark for text in sample.texts for mark in text.marks]
        console.say(
            f"Chose {len(sample.texts):,} of {sample.candidates:,} texts at random, and marked "
            f"{len(marks):,} opinions in them. The marks are model-labelled, so check every one, "
            "in either of:"
        )
        console.say(f"  {sheet_file}\n  {tasks_file}, with the interface {interface_file}")
        console.say("Then give the sheet, or Label Studio's JSON export, to --data.")
        if sample.skipped:
            console.say(f"Skipped: {tables.reasons(counted_together(sample.skipped))}.")
        if absent := sum(bool(mark.aspect) and not mark.span for mark in marks):
            console.warn(f"{absent:,} aspects are not in their text, so only the sheet has them.")
        emit(
            {
                "texts": sample.candidates,
                "lines": [text.row.line for text in sample.texts],
                "sheet": str(sheet_file),
                "label_studio": str(tasks_file),
                "interface": str(interface_file),
            }
        )
