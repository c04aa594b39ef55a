"""What commands print: lines, tables and progress for a person, and JSON for a program."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from typing import Annotated, TypeVar

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table

from absa_fl.core.text import printable
from absa_fl.core.validation import JsonModel

JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, and the rest on standard error.")
]

_PLAIN_LINE_SECONDS = 30
_COUNT_EVERY = 1024

_Item = TypeVar("_Item")


class _Console(Console):
    reader_left = False

    def on_broken_pipe(self) -> None:
        """Go on in silence, as after `| head`. Rich would exit, and a run would lose its work."""
        self.quiet = self.reader_left = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


# Without markup or emoji codes, paths and users' words are printed as they are.
stdout = _Console(markup=False, emoji=False, highlight=False)


def say(line: str = "") -> None:
    """Print a line, without any escape codes that it may hold."""
    stdout.print(printable(line), soft_wrap=True)


def log(line: str) -> None:
    """Print a line after the time of day."""
    say(f"{time.strftime('%H:%M:%S')} {line}")


def warn(line: str) -> None:
    stdout.print(f"Warning: {printable(line)}", style="yellow", soft_wrap=True)


def show_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: Sequence[int] = (0,)
) -> None:
    """Print a table. Columns hold numbers and are aligned right, except the `text_columns`."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(header):
        table.add_column(
            title, justify="left" if column in text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    stdout.print(table)


@contextmanager
def result_output(as_json: bool) -> Iterator[Callable[[JsonModel | Mapping[str, object]], None]]:
    """Yield the function that takes a command's result, and prints it if JSON was asked for.

    All else that the block prints then goes to standard error.
    """
    destination = sys.stdout

    def emit(result: JsonModel | Mapping[str, object]) -> None:
        if as_json:
            plain = result.to_json() if isinstance(result, JsonModel) else result
            print(json.dumps(plain, indent=2), file=destination)

    with redirect_stdout(sys.stderr if as_json else destination):
        yield emit


@contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Yield `update(done, total, note="")`. It draws a bar, or prints plain lines when piped."""
    first: tuple[float, int] | None = None  # The first step warms up, so the rate starts after it.
    next_line, printed = 0.0, 0
    bar = Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=20),
        TextColumn("{task.fields[status]}"),
        console=stdout,
        disable=not stdout.is_interactive,
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(title, total=None, status="")

    def update(done: int, total: int | None, note: str = "") -> None:
        nonlocal first, next_line, printed
        now = time.monotonic()
        began, start = first = first or (now, done)
        status = str(done) if total is None else f"{done}/{total}"
        if total and done > start:
            status += f", {duration((now - began) / (done - start) * (total - done))} left"
        if note:
            status += f", {note}"
        if stdout.is_interactive:
            bar.update(task, completed=done, total=total, status=status)
        elif now >= next_line or printed < done == total:
            next_line, printed = now + _PLAIN_LINE_SECONDS, done
            say(f"{title} {status}")

    with bar:
        yield update


@contextmanager
def counting(
    title: str, items: Iterable[_Item], total: int | None, every: int = _COUNT_EVERY
) -> Iterator[Iterable[_Item]]:
    """Yield `items`, and show the progress after `every` so many. A job of fewer shows none."""

    def counted() -> Iterator[_Item]:
        for done, item in enumerate(items, start=1):
            yield item
            if done % every == 0 or done == total:
                show(done, total)

    if total is not None and total <= every:
        yield items
        return
    with progress(title) as show:
        yield counted()


def duration(seconds: float) -> str:
    """Write 75 seconds as 0:01:15."""
    return str(timedelta(seconds=round(seconds)))
