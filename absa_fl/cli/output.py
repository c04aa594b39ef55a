"""Where a command's result goes. With `--json`, all else goes to standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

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
