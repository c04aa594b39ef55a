"""`absa-fl`: its commands, and how faults end them."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from absa_fl._version import __version__
from absa_fl.cli import data, federation, topics
from absa_fl.cli.adapt import adapt
from absa_fl.cli.audit import audit
from absa_fl.cli.distill import distill
from absa_fl.cli.doctor import doctor
from absa_fl.cli.evaluate import evaluate
from absa_fl.cli.export import export
from absa_fl.cli.extract import extract
from absa_fl.cli.insights import insights
from absa_fl.cli.node import node
from absa_fl.cli.predict import predict
from absa_fl.cli.reproduce import reproduce
from absa_fl.cli.serve import serve
from absa_fl.cli.server import server
from absa_fl.cli.simulate import simulate
from absa_fl.errors import USER_FAULTS, Interrupted, explain
from absa_fl.runtime import interrupt
from absa_fl.storage.text import printable
from absa_fl.terminal import console
from absa_fl.terminal.listener import printing_events

app = typer.Typer(
    help="Federated aspect-based sentiment analysis with topic memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks would print local variables, and so data.
)
app.command()(simulate)
app.command()(server)
app.command()(node)
app.command()(adapt)
app.command()(audit)
app.command()(extract)
app.command()(predict)
app.command()(serve)
app.command()(insights)
app.command()(evaluate)
app.command()(distill)
app.command()(export)
app.command()(reproduce)
app.command()(doctor)
app.add_typer(data.app, name="data")
app.add_typer(federation.app, name="federation")
app.add_typer(topics.app, name="topics")


def _show_version(wanted: bool) -> None:
    if wanted:
        console.say(f"absa-fl {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    interrupt.listen()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has every letter.
    try:
        with printing_events():
            app(args=arguments, prog_name="absa-fl")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(interrupt.EXIT_STATUS)
    except USER_FAULTS as error:
        lines = [f"Error: {explain(error)}", *getattr(error, "__notes__", [])]
        print(printable("\n".join(lines)), file=sys.stderr)
        sys.exit(1)
