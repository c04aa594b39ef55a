"""Where a command's result goes. With `--json`, all else goes to standard error."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Annotated

import typer

from absa_fl.storage.json_model import JsonModel

JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and the rest on standard error.")
]


@contextmanager
def result_output(as_json: bool) -> Iterator[Callable[[JsonModel | Mapping[str, object]], None]]:
    """Yield the function that takes the command's result."""
    stdout = sys.stdout

    def emit(result: JsonModel | Mapping[str, object]) -> None:
        if as_json:
            plain = result.to_json() if isinstance(result, JsonModel) else result
            print(json.dumps(plain, indent=2), file=stdout)

    with redirect_stdout(sys.stderr if as_json else stdout):
        yield emit
