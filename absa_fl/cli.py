"""`absa-fl`: its commands, and how faults end them."""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from absa_fl._version import __version__
from absa_fl.adaptation.command import adapt
from absa_fl.audit.command import audit
from absa_fl.base.command import base
from absa_fl.core import console, interrupt
from absa_fl.core.errors import USER_FAULTS, Interrupted, explain
from absa_fl.core.text import printable
from absa_fl.data.command import data_commands
from absa_fl.deployment.coordinator_commands import federation_commands, server
from absa_fl.deployment.node_command import node
from absa_fl.distillation.command import distill
from absa_fl.inference.model_commands import evaluate, export
from absa_fl.inference.predict_command import extract, predict
from absa_fl.insights.command import insights
from absa_fl.labelling.command import suggest
from absa_fl.reproduction.command import reproduce
from absa_fl.runs.terminal import printing_events
from absa_fl.service.command import serve
from absa_fl.simulation.command import simulate
from absa_fl.training.doctor_command import doctor
from absa_fl.training.topics_command import topics_commands

app = typer.Typer(
    help="Federated aspect-based sentiment analysis with topic memories.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Its tracebacks would print local variables, and so data.
)
app.command()(base)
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
data_commands.command()(suggest)
app.add_typer(data_commands, name="data")
app.add_typer(federation_commands, name="federation")
app.add_typer(topics_commands, name="topics")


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
