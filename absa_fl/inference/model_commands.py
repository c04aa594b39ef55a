"""`absa-fl evaluate`, `optimize` and `export`, which score a finished model and convert it."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.manifest import (
    MANIFEST,
    Manifest,
    check_finds_aspects,
    check_threshold,
    model_files,
    model_folder,
)
from absa_fl.config.own_code import load_memory_class, source_file
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, check_nameable, private_as
from absa_fl.data.categories import category_file
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.inference.command_io import (
    CategoriesFlag,
    ModelFlags,
    read_categories_flag,
    stored_files,
)
from absa_fl.inference.evaluation import Evaluation, labelled_files, score_model
from absa_fl.inference.results import counted_together
from absa_fl.runs import tables
from absa_fl.tasks.metrics import ExtractionScores


@with_reading_flags(labelled=True)
def evaluate(
    model: flags.Model,
    path: Path,
    reading: Reading,
    split: Annotated[
        str | None, Option(help="test, dev or train, as training divides a file, or all.")
    ] = None,
    as_json: JsonFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
    context: flags.Context = "auto",
    threshold: flags.Threshold = None,
) -> None:
    """Score a model on labelled examples.

    MODEL is a run's folder, or the model folder in it.
    PATH is a labelled file, or a data folder, whose test split is scored.
    Of a file that the model has learnt from, only the rows that training held out are scored.
    """
    options = read_options(**reading)
    named_model = ModelFlags(model, device, precision, memory_class, context)
    manifest = named_model.manifest() if stored_files(model) else None
    rule, extraction = (manifest.hold_out, manifest.extraction) if manifest else ("by-text", None)
    data = labelled_files(path, options, split, rule, whole_texts=bool(extraction))
    named_model.manifest()  # This refuses a missing model, before any work.
    if check_threshold(threshold):
        check_finds_aspects(extraction)

    with result_output(as_json) as emit:
        counting = partial(console.counting, "Scoring")
        result = score_model(named_model.load(), data, threshold, counting)
        if not as_json:
            _show(result)
        if result.skipped:
            skipped = tables.reasons(counted_together(result.skipped))
            console.say(f"Skipped: {skipped}. See `absa-fl data check`.")
        for warning in result.warnings:
            console.warn(warning)
        emit(result.to_json())


def optimize(model: flags.Model, as_json: JsonFlag = False) -> None:
    """Add the fast graph to a model that lacks it, so that a CPU runs it without torch.

    MODEL is a run's folder, or the model folder in it. Its weights stay as they are.
    """
    Manifest.read(folder := model_folder(model)).check_files(folder)
    if (folder / MANIFEST).is_symlink():  # As in the hub's cache.
        raise AbsaError(f"{folder} holds links. Copy it with `cp -rL`, and optimize the copy.")

    from absa_fl.model.bundle import add_graph

    with result_output(as_json) as emit, private_as(model_files(folder)):
        graph = add_graph(folder)
        console.say(
            f"{folder} now runs without torch, in {graph.precision}. On the check sentences, int8 "
            f"moves a probability by {graph.int8_error:.4f} in the mean."
        )
        emit(graph.model_dump(include={"precision", "int8_error"}))


def export(
    model: flags.Model,
    out: Annotated[Path, Option(help="The file to write.")] = Path("model.onnx"),
    categories: CategoriesFlag = None,
    overwrite: flags.Overwrite = False,
    memory_class: flags.MemoryClass = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the model, with its memory and tokenizer, as one ONNX file.

    MODEL is a run's folder, or the model folder in it.
    """
    if find_spec("torch") and not find_spec("onnxscript"):
        raise AbsaError("Export needs the onnx extra. In the clone, run: pip install '.[onnx]'")
    check_nameable(out.absolute())
    listed = read_categories_flag(categories)
    inputs = [*model_files(model), *filter(None, [category_file(categories)])]
    check_files([out], [*inputs, source_file(memory_class)], overwrite)

    from absa_fl.model.bundle import ModelBundle
    from absa_fl.model.export import write_onnx

    with result_output(as_json) as emit, private_as(inputs):
        bundle = ModelBundle.load(model, load_memory_class(memory_class))
        console.say("Exporting")
        difference = write_onnx(bundle, out, listed)
        console.say(
            f"Saved in {out} ({out.stat().st_size / 1e6:,.0f} MB). On trial sentences, its "
            f"probabilities are within {difference:.0e} of the model's."
        )
        emit({"file": str(out), "largest_difference": difference})


def _show(result: Evaluation) -> None:
    scores = result.scores
    matches = tables.matches(scores) if isinstance(scores, ExtractionScores) else None
    if result.examples or not (matches and matches.rows):  # A file may have categories alone.
        _show_polarity_scores(result)
    if isinstance(scores, ExtractionScores) and matches and matches.rows:
        console.say(
            f"\nWhat it finds, if an aspect needs a confidence of {scores.threshold:g} or more:\n"
        )
        console.show_table(*matches)
        if notes := tables.whole_opinion_notes([kind for kind, *_ in matches.rows], "texts"):
            console.say(f"\n{notes}")


def _show_polarity_scores(result: Evaluation) -> None:
    scores = result.scores
    rows = [
        [polarity, *(f"{count:,}" for count in counts)]
        for polarity, counts in zip(result.polarities, scores.confusion, strict=True)
    ]
    console.say()
    console.show_table(["true \\ predicted", *result.polarities], rows)
    console.say(
        f"\n{result.examples:,} examples: accuracy {tables.points(scores.accuracy)}, "
        f"macro-F1 {tables.points(scores.macro_f1)}. Confidence and accuracy differ by "
        f"{100 * result.calibration_error:.1f} points on average."
    )
