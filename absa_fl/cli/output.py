"""Where a command's result goes. With `--json`, all else goes to standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from absa_fl.errors import AbsaError

JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and the rest on standard error.")
]


@contextmanager
def result_output(as_json: bool) -> Iterator[Callable[[object], None]]:
    """Yields the function that takes the command's result."""
    stdout = sys.stdout

    def emit(result: object) -> None:
        if as_json:
            print(json.dumps(result, indent=2), file=stdout)

    with redirect_stdout(sys.stderr if as_json else stdout):
        yield emit


def check_target(file: Path, overwrite: bool, source: Path | None = None) -> None:
    """Refuses a file that must not or cannot be written, before the work that would fill it."""
    if file.exists():
        if not file.is_file():
            raise AbsaError(f"{file} is not a plain file. Give the result a file's name.")
        if source and source.exists() and file.samefile(source):
            raise AbsaError(f"{file} is the input. Give the result another name.")
        if not overwrite:
            raise AbsaError(f"{file} exists. Add --overwrite, or name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
