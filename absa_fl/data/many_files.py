"""Reads the rows of several files, of a folder or of a pattern, as one stream."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from absa_fl.core import events
from absa_fl.core.errors import AbsaError
from absa_fl.data.content import STDIN
from absa_fl.data.formats.detection import inner_suffix
from absa_fl.data.options import ReadOptions, Role
from absa_fl.data.reviews import STRUCTURED_SUFFIXES, rows_with_columns
from absa_fl.data.rows import Row
from absa_fl.data.source import Source

_SUFFIXES = {".txt", *STRUCTURED_SUFFIXES}
_HIDDEN = ".", "_", "~$"  # Such as Spark's _SUCCESS, and the lock of an open workbook.


class InputFiles:
    """The files that some `paths` stand for, each of which may have another format.

    A folder stands for the data files in it and below it, and a pattern for all that match. Those
    never include the `outputs`. Unless the paths are one plain file, each row names its file.
    """

    def __init__(self, paths: Sequence[Path], outputs: Iterable[Path] = ()) -> None:
        self.is_pipe = STDIN in paths
        if self.is_pipe and len(paths) > 1:
            raise AbsaError("Give either - for standard input, or files.")
        self.names_files = len(paths) > 1 or any(map(_stands_for_many, paths))
        written = set(map(os.path.realpath, outputs))
        found = (file for path in paths for file in _files_of(path, written))
        self.files = [*{os.path.realpath(file): file for file in found}.values()]
        self.sources: list[Source] = []

    def paths_read(self) -> list[Path]:
        """List the files, among them one that a shell has made standard input."""
        return [Path("/dev/stdin")] if self.is_pipe else self.files

    def open(self, options: ReadOptions, needs: Sequence[Role]) -> None:
        """Find each file's format, or refuse it."""
        self.sources = [Source(file, options, needs, streamed=True) for file in self.files]

    def __iter__(self) -> Iterator[Row]:
        for source in self.sources:
            rows = rows_with_columns(source)
            if self.names_files:
                name = source.file.as_posix()
                rows = (replace(row, file=name) for row in rows)
            yield from rows


def _stands_for_many(path: Path) -> bool:
    return path != STDIN and (path.is_dir() or (not path.exists() and glob.has_magic(str(path))))


def _files_of(path: Path, written: set[str]) -> list[Path]:
    if not _stands_for_many(path):
        return [path]
    if is_folder := path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            if not any(part.startswith(_HIDDEN) for part in file.relative_to(path).parts)
        ]
    else:
        found = [*map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207
    files = sorted(
        file for file in found if file.is_file() and os.path.realpath(file) not in written
    )
    known = [file for file in files if not is_folder or inner_suffix(file) in _SUFFIXES]
    if not (filled := [file for file in known if file.stat().st_size]):
        kinds = ", ".join(sorted(_SUFFIXES))
        raise AbsaError(
            f"{path} has no data file. Name a folder with files that end in {kinds}."
            if is_folder
            else f"No file with any content matches {path}. Check the pattern."
        )
    if left_out := sorted({*files} - {*filled}):
        more = f" and {len(left_out) - 1:,} more" if left_out[1:] else ""
        events.warn(f"Not read, as empty or of no known kind: {left_out[0]}{more}.")
    return filled
