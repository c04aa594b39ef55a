"""Writes a file of results so that a later run can go on: after a kill, or with rows added.

Beside reviews.csv, the folder .reviews.csv.resume has

    progress.json   what the results depend on, and how many rows of each input they cover
    body            the results so far, until the file is finished

Only what has reached the disk is counted, so a run can be killed at any moment.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby, islice
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from pydantic import BaseModel

from absa_fl.core.errors import AbsaError
from absa_fl.core.files import LOCK, replacing, sha256_of
from absa_fl.core.versioned import read_json, write_json
from absa_fl.data.rows import Row
from absa_fl.inference.formats import Format

FORMAT_VERSION = 1

_SAVE_SECONDS = 1.0
_START_ROWS = 20
_START_AGAIN = "To start again, give --overwrite in the place of --resume, or another --out."


class RowsDone(BaseModel):
    """The first rows of one input, with a digest that shows if they have changed."""

    rows: int
    sha256: str
    start: str  # The same digest of only a few rows, by which a renamed file is known.


class Progress(BaseModel):
    """The content of progress.json."""

    depends_on: dict[str, str]  # A digest of each thing that decides the results, by its name.
    inputs: dict[str, RowsDone] = {}
    body_bytes: int = 0
    finished: str | None = None  # The file's SHA-256, once it holds the body.


class _RowCounter:
    """Counts and digests the rows of one input."""

    def __init__(self) -> None:
        self._rows, self._digest, self._start = 0, hashlib.sha256(), ""

    def add(self, row: Row) -> str:
        """Count a row, and return the digest of the input's start so far."""
        self._rows += 1
        self._digest.update(ascii((row.line, row.text, row.id, row.columns)).encode())
        if self._rows <= _START_ROWS:
            self._start = self._digest.hexdigest()
        return self._start

    def done(self) -> RowsDone:
        return RowsDone(rows=self._rows, sha256=self._digest.hexdigest(), start=self._start)


class ResumableFile:
    """An output `file`, whose results depend on the things in `depends_on`."""

    def __init__(self, file: Path, form: Format, depends_on: Mapping[str, object]) -> None:
        self.rows_before = 0  # So many had been done when this run began.
        self._file, self._form = file, form
        self._folder = file.with_name(f".{file.name}.resume")
        self._record, self._body = self._folder / "progress.json", self._folder / "body"
        facts = {**depends_on, "columns": [*form.columns]}
        self._progress = Progress(
            depends_on={k: hashlib.sha256(ascii(v).encode()).hexdigest() for k, v in facts.items()}
        )
        self._counters: dict[str, _RowCounter] = {}
        self._stream: BinaryIO | None = None
        self._saved_at = time.monotonic()

    @contextmanager
    def writing(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Let the block `add` results. The file takes its place only if that ends without error."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self._folder / LOCK).acquire(blocking=False))
            except Timeout:
                raise AbsaError(f"Another run is writing {self._file}. Wait for it.") from None
            if resume:
                self._take_earlier_progress()
            elif not overwrite and self._record.exists() and self._body.exists():
                raise AbsaError(
                    f"A run that wrote {self._file} was stopped. Add --resume to go on with it, or "
                    "--overwrite to start again."
                )
            else:
                self._record.unlink(missing_ok=True)
            stack.callback(self._close)
            yield
            self._finish()

    def new_rows(self, rows: Iterable[Row], files: Collection[str]) -> Iterator[Row]:
        """Yield the rows that have no result yet, and refuse an input whose others have changed.

        `files` names the inputs that are there now. The results of any others stay.
        """
        earlier = dict(self._progress.inputs)
        gone = {done.start: name for name, done in earlier.items() if name and name not in files}
        for name, of_file in groupby(rows, attrgetter("file")):
            counter, first = (
                self._counters.setdefault(name, _RowCounter()),
                [*islice(of_file, _START_ROWS)],
            )
            remaining = chain(first, of_file)  # noqa: B031
            if done := earlier.pop(name, None):
                for row in islice(remaining, done.rows):
                    counter.add(row)
                if counter.done() != done:
                    raise self._changed(name, done)
            elif same := gone.keys() & set(map(_RowCounter().add, first)):
                raise AbsaError(
                    f"{name} seems to have been read before, as {gone[same.pop()]}, and its rows "
                    f"would be doubled. Give it that name again. {_START_AGAIN}"
                )
            yield from remaining
        for name in earlier.keys() & {"", *files}:  # It has no row left.
            raise self._changed(name, earlier[name])

    def add(self, rows: Sequence[Row], piece: bytes) -> None:
        """Add the `piece` that holds the results of the next `rows`."""
        stream = self._opened_body()
        stream.write(piece)
        for row in rows:
            self._counters[row.file].add(row)
        self._progress.inputs |= {
            name: self._counters[name].done() for name in {r.file for r in rows}
        }
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self._save_body()

    def _changed(self, name: str, done: RowsDone) -> AbsaError:
        return AbsaError(
            f"The first {done.rows:,} rows of {name or 'the input'} are no longer those that have "
            f"results in {self._file}. Rows can only be added at the end. {_START_AGAIN}"
        )

    def _close(self) -> None:
        if self._stream:
            self._stream.close()
        if not self._record.exists():  # Nothing has been saved that a later run could use.
            shutil.rmtree(self._folder, ignore_errors=True)

    def _take_earlier_progress(self) -> None:
        if not self._record.exists():
            if self._file.exists():
                raise AbsaError(
                    f"{self._file} exists, but {self._folder} does not say what it holds. "
                    f"{_START_AGAIN}"
                )
            return
        earlier = read_json(self._record, FORMAT_VERSION, Progress, _START_AGAIN)
        if earlier.finished and not self._file.exists():
            return  # Its user has taken the results away, and wants them anew.
        now = self._progress.depends_on
        if changed := [name for name in now if now[name] != earlier.depends_on.get(name)]:
            raise AbsaError(
                f"Since {self._file} was begun, there is a change in the {changed[0]}. "
                f"{_START_AGAIN}"
            )
        if earlier.finished and sha256_of(self._file) != earlier.finished:
            raise AbsaError(f"{self._file} has been changed since it was written. {_START_AGAIN}")
        size = self._body.stat().st_size if self._body.is_file() else -1
        if not earlier.finished and size < earlier.body_bytes:
            raise AbsaError(f"{self._body} is missing or damaged. {_START_AGAIN}")
        self._progress = earlier
        self.rows_before = sum(done.rows for done in earlier.inputs.values())

    def _opened_body(self) -> BinaryIO:
        """Return the body, with all results that have been counted and no others."""
        if not self._stream:
            self._body.touch(0o600)
            self._stream = stream = self._body.open("r+b")
            stream.truncate(0 if self._progress.finished else self._progress.body_bytes)
            if self._progress.finished:
                self._form.restore(self._file, stream)
            stream.seek(0, os.SEEK_END)
        return self._stream

    def _save_body(self) -> None:
        stream = self._opened_body()
        stream.flush()
        os.fsync(stream.fileno())
        self._progress.body_bytes, self._progress.finished = stream.tell(), None
        write_json(self._record, FORMAT_VERSION, self._progress)
        self._saved_at = time.monotonic()

    def _finish(self) -> None:
        if self._stream or not self._progress.finished:  # Otherwise no row was new.
            self._save_body()
            self._opened_body().close()
            with replacing(self._file) as partial:
                self._form.write(self._body, partial)
            self._progress.finished = sha256_of(self._file)
            write_json(self._record, FORMAT_VERSION, self._progress)
        self._body.unlink(missing_ok=True)
