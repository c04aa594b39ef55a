"""`absa-fl predict` and `absa-fl extract`, which differ only in what they ask the model."""

import json
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TextIO

from typer import Argument, Option

from absa_fl.config import flags
from absa_fl.config.manifest import (
    Manifest,
    check_finds_aspects,
    check_reads_categories,
    check_threshold,
)
from absa_fl.core import console
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as
from absa_fl.data.categories import Categories
from absa_fl.data.labelled import Lines
from absa_fl.data.options import ReadOptions, Role, read_options
from absa_fl.data.reading_flags import Reading, with_reading_flags
from absa_fl.data.reviews import rows_with_columns
from absa_fl.data.rows import Row
from absa_fl.data.source import PAIRS, REVIEWS, Source
from absa_fl.inference import tables, terminal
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
from absa_fl.inference.results import Prediction, Result
from absa_fl.inference.summary import AspectSummary, OpinionSummary
from absa_fl.tasks.readability import CANNOT_READ

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.inference.predictor import Predictor

_FORMATS = (".csv", ".json", ".jsonl")

_Text = Annotated[str | None, Option(help="One text, in place of a file.")]
_Out = Annotated[Path | None, Option(help="Write a .csv, .json or .jsonl file.")]


@dataclass(frozen=True)
class _Job:
    """What one of the two commands asks of the model, and how it shows the results."""

    title: str  # Of the progress bar.
    answer: Callable[["Predictor", Iterable[Row]], Iterable[Result]]
    csv_columns: Sequence[str]
    terminal_lines: Callable[[Iterable[Any]], Iterable[str]] | None  # None shows only the `sums`.
    sums: AspectSummary | None = None
    opinion_sums: OpinionSummary | None = None
    # If each result takes a while, the bar counts those and not the rows. This gives their number.
    count_results: Callable[[Iterable[Row]], int] | None = None


class _Input(NamedTuple):
    """A file, or else one text with any aspects to judge in it."""

    file: Path | None
    options: ReadOptions
    needs: Sequence[Role]  # The columns that a file must have.
    text: str | None
    aspects: Sequence[str] = ()


class _Output(NamedTuple):
    file: Path | None
    as_json: bool
    as_csv: bool
    overwrite: bool
    summary: Path | None = None

    def format(self) -> str:
        """Return the extension of the results' format, or "" for a table in the terminal."""
        if sum((bool(self.file), self.as_json, self.as_csv)) > 1:
            raise AbsaError(
                "Give one of --out, --json and --csv. The extension of --out sets its form."
            )
        if not self.file:
            return ".json" * self.as_json + ".csv" * self.as_csv
        if self.file.suffix.lower() not in _FORMATS:
            raise AbsaError(f"{self.file}: give --out a file that ends in {', '.join(_FORMATS)}.")
        return self.file.suffix.lower()


@with_reading_flags(labelled=False)
def predict(
    model: flags.Model,
    reading: Reading,
    file: Annotated[Path | None, Argument()] = None,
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
    FILE has texts and their aspects, or with --aspects, plain reviews.
    """
    sums = None if aspects is None else AspectSummary(aspects)
    if summary and not sums:
        raise AbsaError("--summary needs --aspects.")
    needs_aspect = text is not None and not sums
    if bool(file) == (text is not None) or bool(aspect) != needs_aspect:
        raise AbsaError(
            "Give a FILE, or --text with --aspect. To look for aspects in either, use --aspects."
        )

    def answer(predictor: "Predictor", rows: Iterable[Row]) -> Iterable[Result]:
        if sums:
            return predictor.summarize(sums, rows, explain)
        return predictor.predict(rows, explain, absent_aspects)

    def count_results(rows: Iterable[Row]) -> int:
        return sum(1 for _ in (AspectSummary(aspects).mentions(rows) if aspects else rows))

    job = _Job(
        title="Explaining" if explain else "Predicting",
        answer=answer,
        csv_columns=tables.EXPLAINED if explain else tables.PREDICTED,
        terminal_lines=None if sums and file and not explain else terminal.prediction_lines,
        sums=sums,
        count_results=count_results if explain else None,
    )
    _run(
        lambda _: job,
        ModelFlags(model, device, precision, memory_class, context),
        _Input(file, read_options(**reading), REVIEWS if sums else PAIRS, text, aspect or ()),
        _Output(out, as_json, as_csv, overwrite, summary),
    )


@with_reading_flags(labelled=False)
def extract(
    model: flags.Model,
    reading: Reading,
    file: Annotated[Path | None, Argument()] = None,
    text: _Text = None,
    categories: CategoriesFlag = None,
    threshold: flags.Threshold = None,
    out: _Out = None,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
    as_csv: CsvFlag = False,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    memory_class: flags.MemoryClass = None,
) -> None:
    """Find the opinions in raw reviews, with their polarities, aspects, words and categories.

    MODEL is the folder of a run with --find-aspects, or the model folder in it.
    FILE has one review in each line or row.
    """
    check_threshold(threshold)
    if bool(file) == (text is not None):
        raise AbsaError("Give a FILE of reviews, or one review as --text.")
    _run(
        partial(_extraction_job, threshold, read_categories_flag(categories), bool(file)),
        ModelFlags(model, device, precision, memory_class),
        _Input(file, read_options(**reading), REVIEWS, text),
        _Output(out, as_json, as_csv, overwrite),
    )


def _extraction_job(
    threshold: float | None, given: Categories | None, is_file: bool, manifest: Manifest
) -> _Job:
    """Return the job of `extract`, or refuse a model that cannot do it."""
    learnt = check_finds_aspects(manifest.extraction)
    categories = check_reads_categories(learnt, given)
    sums = OpinionSummary(categories, learnt.implicit)

    def answer(predictor: "Predictor", rows: Iterable[Row]) -> Iterator[Result]:
        from absa_fl.inference.finder import AspectFinder

        for result in AspectFinder(predictor.model, threshold, categories).extract(rows):
            sums.count(result)
            yield result

    job = partial(_Job, "Extracting", answer, tables.extracted_columns(categories))
    if not is_file:
        return job(terminal.opinion_lines_of_text)
    lines = partial(
        terminal.opinion_lines_of_file, categories=categories, has_words=learnt.opinions
    )
    return job(lines, opinion_sums=sums)


def _run(
    job_for: Callable[[Manifest], _Job], model: ModelFlags, input_: _Input, output: _Output
) -> None:
    """Check all flags and files, write each result as it comes, and report what was skipped."""
    form, outputs = output.format(), [file for file in (output.file, output.summary) if file]
    check_files(outputs, [input_.file, *model.files()], output.overwrite)
    source = Source(input_.file, input_.options, input_.needs) if input_.file else None

    def read() -> Iterable[Row]:
        return rows_with_columns(source) if source else _typed_rows(input_)

    total, other_columns = _survey(read(), with_columns=form == ".csv")
    job = job_for(model.manifest())

    stdout, sums = sys.stdout, job.sums
    # A bar would tear results that go to the same screen.
    has_bar = output.file or (not stdout.isatty() if form else not job.terminal_lines)
    notes: Lines = {}
    with result_output(output.as_json or output.as_csv):
        with private_as([input_.file]), ExitStack() as stack:
            predictor, rows = model.load(), read()
            if has_bar and not job.count_results:
                rows = stack.enter_context(console.counting(job.title, rows, total))
            results = job.answer(predictor, rows)
            if has_bar and job.count_results:
                total = job.count_results(read())
                results = stack.enter_context(console.counting(job.title, results, total, every=1))
            results = _noting(results, notes, by_aspect=not source)
            if form:
                stream = open_result(output.file, stack) if output.file else in_utf8(stdout)
                if form == ".csv":
                    in_columns = bool(source and len(source.columns.texts) > 1)
                    header = tables.table_header(job.csv_columns, in_columns)
                    tables.write_csv(results, header, other_columns, stream)
                elif form == ".jsonl":
                    stream.writelines(f"{json.dumps(result.to_json())}\n" for result in results)
                else:
                    _write_json(results, sums, stream)
            elif job.terminal_lines:
                terminal.show_lines(job.terminal_lines(results))
            else:
                deque(results, maxlen=0)  # That fills the sums.
            if sums and output.summary:
                tables.write_summary_csv(sums.result(), open_result(output.summary, stack))

        if sums:
            notes |= {f"skipped, {reason}": lines for reason, lines in sums.skipped.items()}
        report_reading(source, notes)
        if sums and not output.as_json:
            terminal.show_summary(sums.result())
        if job.opinion_sums:
            terminal.show_opinion_summary(job.opinion_sums)
        if outputs:
            console.say(f"Saved in {' and '.join(map(str, outputs))}.")


def _typed_rows(input_: _Input) -> list[Row]:
    """Return a row for each --aspect in --text, or else one for the text."""
    check_words("--text", text := input_.text or "")
    for aspect in input_.aspects:
        check_words("--aspect", aspect)
    return [Row(1, text, aspect) for aspect in input_.aspects or [""]]


def _survey(rows: Iterable[Row], with_columns: bool) -> tuple[int, list[str]]:
    """Count the rows, and list their other columns, which the header of a CSV file needs.

    Since this reads all of a file, a fault in it shows now, and not after an hour.
    """
    total, names = 0, dict[str, None]()
    for row in rows:
        total += 1
        names |= dict.fromkeys(row.columns) if with_columns else {}
    return total, [*names]


def _noting(results: Iterable[Result], notes: Lines, by_aspect: bool) -> Iterator[Result]:
    """Gather what was skipped or doubtful in `notes`, so that each reason is said once."""
    for result in results:
        if note := f"skipped, {result.skipped}" if result.skipped else result.note:
            if by_aspect and isinstance(result, Prediction) and not note.endswith(CANNOT_READ):
                note = f"{result.aspect!r}: {note}"
            notes.setdefault(note, []).append(result.line)
        yield result


def _write_json(results: Iterable[Result], sums: AspectSummary | None, stream: TextIO) -> None:
    """Write a list, or with `sums`, an object that has the list under `mentions`."""
    stream.write('{"mentions": [' if sums else "[")
    for index, result in enumerate(results):
        stream.write(f"{',' * bool(index)}\n  {json.dumps(result.to_json())}")
    stream.write(f"\n],{json.dumps(sums.result().to_json(), indent=2)[1:]}\n" if sums else "\n]\n")
