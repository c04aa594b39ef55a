"""`absa-fl predict` and `absa-fl extract`, which differ only in what they ask the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from absa_fl.config import flags
from absa_fl.config.manifest import (
    Manifest,
    check_finds_aspects,
    check_reads_categories,
    check_threshold,
)
from absa_fl.core.address import Address
from absa_fl.core.console import JsonFlag
from absa_fl.core.errors import AbsaError
from absa_fl.data.options import read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.rows import Row
from absa_fl.data.source import PAIRS, REVIEWS
from absa_fl.inference.command_io import (
    CategoriesFlag,
    CsvFlag,
    ModelFlags,
    check_words,
    read_categories_flag,
)
from absa_fl.inference.job import ExtractJob, PredictJob
from absa_fl.inference.pipeline import Input, Output, run
from absa_fl.inference.ray_engine import RayEngine, check_model

_Files = Annotated[list[Path] | None, Argument(metavar="[FILE]...")]
_Text = Annotated[str | None, Option(help="One text, in place of a file.")]
_Out = Annotated[Path | None, Option(help="Write a .csv, .json, .jsonl or .parquet file.")]


@with_reading_flags(labelled=False)
def predict(
    model: flags.Model,
    reading: Reading,
    files: _Files = None,
    text: _Text = None,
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
    out: _Out = None,
    summary: Annotated[Path | None, Option(help="Write the sums of --aspects as CSV.")] = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Predict the polarity of aspects, in one text or a file.

    MODEL is a run's folder, or the model folder in it.
    FILE has texts and their aspects, or with --aspects, plain reviews. It may be a folder, a
    pattern, or - for standard input.
    """
    job = PredictJob(bool(files), aspects, explain, absent_aspects)
    if summary and not job.sums:
        raise AbsaError("--summary needs --aspects.")
    needs_aspect = text is not None and not job.sums
    if bool(files) == (text is not None) or bool(aspect) != needs_aspect:
        raise AbsaError(
            "Give a FILE, or --text with --aspect. To look for aspects in either, use --aspects."
        )
    needs, typed = REVIEWS if job.sums else PAIRS, _typed_rows(text, aspect or ())
    run(
        lambda _: job,
        ModelFlags(model, _device_for(text, device), precision, memory_class, context),
        Input(files or (), read_options(**reading), needs, typed),
        Output(out, as_json, as_csv, overwrite, summary),
    )


@with_reading_flags(labelled=False)
def extract(
    model: flags.Model,
    reading: Reading,
    files: _Files = None,
    text: _Text = None,
    categories: CategoriesFlag = None,
    threshold: flags.Threshold = None,
    out: _Out = None,
    overwrite: flags.Overwrite = False,
    resume: Annotated[
        bool, Option("--resume", help="Go on with --out: after a stop, or with new rows.")
    ] = False,
    engine: Annotated[
        Literal["embedded", "ray"], Option(help="Work in this process, or on Ray Data.")
    ] = "embedded",
    ray_address: Annotated[
        str | None, Option(help="HOST:PORT of a Ray cluster. Default: start one on this machine.")
    ] = None,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Find the opinions in raw reviews, with their polarities, aspects, words and categories.

    MODEL is the folder of a run with --find-aspects, or the model folder in it.
    FILE has one review in each line or row. It may be a folder, a pattern, or - for standard input.
    """
    check_threshold(threshold)
    if bool(files) == (text is not None):
        raise AbsaError("Give a FILE of reviews, or one review as --text.")
    if resume and not files:
        raise AbsaError("--resume goes on with a FILE of reviews. Drop it, or --text.")
    if (engine == "ray" and not out) or (ray_address and engine != "ray"):
        raise AbsaError("--ray-address needs --engine ray, and that needs a file for --out.")
    given = read_categories_flag(categories)
    named_model = ModelFlags(model, _device_for(text, device), precision, memory_class)
    elsewhere = None
    if engine == "ray":
        check_model(named_model)
        named_model = named_model._replace(device="cpu")  # Even if this machine has a GPU.
        address = Address.parse(ray_address, "--ray-address") if ray_address else None
        elsewhere = RayEngine(named_model, address)

    def job_for(manifest: Manifest) -> ExtractJob:
        learnt = check_finds_aspects(manifest.extraction)
        return ExtractJob(bool(files), learnt, threshold, check_reads_categories(learnt, given))

    run(
        job_for,
        named_model,
        Input(files or (), read_options(**reading), REVIEWS, _typed_rows(text, ())),
        Output(out, as_json, as_csv, overwrite, resume=resume),
        elsewhere,
    )


def _typed_rows(text: str | None, aspects: Sequence[str]) -> list[Row]:
    """Return a row for each --aspect in --text, or else one for the text."""
    if text is None:
        return []
    check_words("--text", text)
    for aspect in aspects:
        check_words("--aspect", aspect)
    return [Row(1, text, aspect) for aspect in aspects or [""]]


def _device_for(text: str | None, device: str) -> str:
    """Return the device. For one text, a CPU has answered long before a GPU has started."""
    return "cpu" if text is not None and device == "auto" else device
