"""Takes a job from its input to its output, and writes the results as they come."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from absa_fl.config.manifest import Manifest
from absa_fl.core import console
from absa_fl.core.console import result_output
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import check_files, private_as, replacing, scratch_folder
from absa_fl.data.formats.detection import PARQUET
from absa_fl.data.many_files import InputFiles
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.rows import Row
from absa_fl.data.source import Source
from absa_fl.inference import formats, tables, terminal
from absa_fl.inference.command_io import ModelFlags, in_utf8, open_result, report_reading
from absa_fl.inference.formats import Format, TableColumns, TextFormat
from absa_fl.inference.job import Job, Piece, Tally
from absa_fl.inference.results import Result
from absa_fl.inference.resume import ResumableFile

_PIECE_RESULTS = 256
_PIPE_SAMPLE = 1000  # So many rows of standard input show its columns.

# It does a job's rows elsewhere than in this process, and adds what it finds to the tally.
Engine = Callable[[Any, Iterable[Row], Format, Tally], Iterator[Piece]]


class Input(NamedTuple):
    """Files, or else the rows that were typed on the command line."""

    paths: Sequence[Path]
    options: ReadOptions
    needs: Sequence[Role]  # The columns that a file must have.
    typed: Sequence[Row]


class Output(NamedTuple):
    """Where the results go."""

    file: Path | None
    as_json: bool
    as_csv: bool
    overwrite: bool
    summary: Path | None = None
    resume: bool = False

    def suffix(self) -> str:
        """Return the extension of the results' format, or "" for a table in the terminal."""
        if sum((bool(self.file), self.as_json, self.as_csv)) > 1:
            raise AbsaError(
                "Give one of --out, --json and --csv. The extension of --out sets its form."
            )
        if self.resume and (self.overwrite or not self.file):
            raise AbsaError(
                "--resume goes on with the file of --out. Give that, and no --overwrite."
            )
        if self.file:
            return formats.format_named(self.file)
        return ".json" * self.as_json + ".csv" * self.as_csv


class _Survey(NamedTuple):
    """What is known about the input before the model starts."""

    rows: Iterable[Row]
    total: int | None  # It is unknown for a pipe.
    columns: list[str]  # Those beside the text, which a table's header needs.


def run(
    job_for: Callable[[Manifest], Job],
    model: ModelFlags,
    input_: Input,
    output: Output,
    engine: Engine | None = None,
) -> None:
    """Check all flags and files, write each result as it comes, and report what was skipped."""
    suffix, outputs = output.suffix(), [file for file in (output.file, output.summary) if file]
    stdout = sys.stdout
    with result_output(output.as_json or output.as_csv):
        files = InputFiles(input_.paths, outputs)
        check_files(
            outputs, [*files.paths_read(), *model.files()], output.overwrite or output.resume
        )
        files.open(input_.options, input_.needs)
        survey = _survey(files if input_.paths else input_.typed, files.is_pipe)
        job = job_for(model.manifest())
        form = _format(suffix, job, files, survey.columns, bool(output.file), stdout.isatty())
        tally = job.new_tally()
        # A bar would tear results that go to the same screen.
        has_bar = bool(output.file or (not stdout.isatty() if form else not job.shows_results))

        with private_as(files.paths_read()), ExitStack() as stack:
            resumable = None
            if output.file and form and input_.paths and (facts := job.depends_on()):
                facts |= model.depends_on() | {"kind of input": files.names_files}
                resumable = ResumableFile(output.file, form, facts)
                stack.enter_context(resumable.writing(output.resume, output.overwrite))
                survey = _new_part(survey, resumable, files)
            slow = job.slow_results(survey.rows) if has_bar and not files.is_pipe else None
            rows, counting = survey.rows, partial(console.counting, job.title)
            if has_bar and slow is None:
                rows = stack.enter_context(counting(rows, survey.total))

            def results() -> Iterable[Result]:
                answers = tally.counting(job.answer(model.load(), rows))
                return answers if slow is None else stack.enter_context(counting(answers, slow, 1))

            if output.file and form:
                pieces = engine(job, rows, form, tally) if engine else _pieces(results(), form)
                _save(pieces, form, output.file, resumable)
            elif isinstance(form, TextFormat):
                parts = form.whole(form.piece([result]) for result in results())
                in_utf8(stdout).writelines(part.decode() for part in parts)
            elif job.shows_results:
                terminal.show_lines(job.terminal_lines(terminal.under_file_names(results())))
            else:
                deque(results(), maxlen=0)  # That fills the sums.
            if job.sums and output.summary:
                tables.write_summary_csv(job.sums.result(), open_result(output.summary, stack))

        _report(job, tally, files.sources, output)
        if outputs:
            console.say(f"Saved in {' and '.join(map(str, outputs))}.")


def _survey(rows: Iterable[Row], is_pipe: bool) -> _Survey:
    """Read all files once, so that a fault in one shows now, and not after an hour."""
    seen = rows
    if is_pipe:
        stream = iter(rows)
        seen = [*islice(stream, _PIPE_SAMPLE)]
        rows = chain(seen, stream)
    total, names = 0, dict[str, None]()
    for row in seen:
        total += 1
        if not row.columns.keys() <= names.keys():
            names |= dict.fromkeys(row.columns)
    return _Survey(rows, None if is_pipe and total == _PIPE_SAMPLE else total, [*names])


def _new_part(survey: _Survey, resumable: ResumableFile, files: InputFiles) -> _Survey:
    """Leave out the rows that an earlier run has done."""
    if before := resumable.rows_before:
        console.say(f"{before:,} rows have results already. What follows is about the rest.")
    rows = resumable.new_rows(survey.rows, {file.as_posix() for file in files.files})
    return survey._replace(rows=rows, total=survey.total and max(survey.total - before, 0))


def _format(
    suffix: str, job: Job, files: InputFiles, others: list[str], in_file: bool, on_screen: bool
) -> Format | None:
    in_columns = any(len(source.columns.texts) > 1 for source in files.sources)
    own = tables.table_header(job.columns, in_columns, files.names_files)
    match suffix:
        case ".csv":
            return formats.Csv(TableColumns(own, others), in_file, on_screen and not in_file)
        case ".jsonl":
            return formats.JsonLines()
        case ".json":
            return formats.Json(job.sums)
        case ".parquet":
            from absa_fl.inference.parquet_format import Parquet

            return Parquet(TableColumns(own, others, _shared_types(files.sources)))
    return None


def _shared_types(sources: Sequence[Source]) -> dict[str, Any]:
    """Return the type of each column that has the same one in all files, if those are Parquet."""
    from absa_fl.data.formats.parquet import column_types

    first, *rest = [column_types(s.file) if s.format == PARQUET else {} for s in sources] or [{}]
    return {name: kind for name, kind in first.items() if all(t.get(name) == kind for t in rest)}


def _pieces(results: Iterable[Result], form: Format) -> Iterator[Piece]:
    stream = iter(results)
    while some := [*islice(stream, _PIECE_RESULTS)]:
        yield Piece.of(some, form)


def _save(
    pieces: Iterable[Piece], form: Format, file: Path, resumable: ResumableFile | None
) -> None:
    if resumable:
        for piece in pieces:
            resumable.add(*piece)
        return
    with replacing(file) as whole, scratch_folder(whole) as scratch:
        with (body := scratch / "body").open("wb") as stream:
            stream.writelines(piece.content for piece in pieces)
        form.write(body, whole)


def _report(job: Job, tally: Tally, sources: Sequence[Source], output: Output) -> None:
    if job.sums:
        tally.notes.merge(job.sums.notes)
    report_reading(sources, tally.notes)
    if job.sums and not output.as_json:
        terminal.show_summary(job.sums.result())
    if tally.opinions:
        terminal.show_opinion_summary(tally.opinions)
