"""`absa-fl`: its commands, and how faults end them."""

import gc
import io
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated

import typer

from absa_fl._version import __version__
from absa_fl.core import console, interrupt
from absa_fl.core.errors import USER_FAULTS, Interrupted, explain, naming_what_to_install
from absa_fl.core.text import printable
from absa_fl.runs.printing import printing_events

# Where each command, or group of commands, is. Only the one that is run is imported.
_COMMANDS = {
    "base": "base.command:base",
    "simulate": "simulation.command:simulate",
    "server": "deployment.coordinator_commands:server",
    "node": "deployment.node_command:node",
    "adapt": "adaptation.command:adapt",
    "audit": "audit.command:audit",
    "extract": "inference.predict_command:extract",
    "predict": "inference.predict_command:predict",
    "serve": "service.command:serve",
    "insights": "insights.command:insights",
    "evaluate": "inference.model_commands:evaluate",
    "distill": "distillation.command:distill",
    "optimize": "inference.model_commands:optimize",
    "export": "inference.model_commands:export",
    "reproduce": "reproduction.command:reproduce",
    "doctor": "training.doctor_command:doctor",
    "data": "labelling.command:data_commands",
    "federation": "deployment.coordinator_commands:federation_commands",
    "topics": "training.topics_command:topics_commands",
}
# A light install can run these, some with an extra.
_LIGHT = {"extract", "predict", "serve", "insights", "evaluate", "data", "node", "federation"}
# With the default of 700, collections take a tenth of the time outside the encoder.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def create_app(first_argument: str = "") -> typer.Typer:
    """Return the app with the command that this argument names, or else with all commands."""
    app = typer.Typer(
        help="Federated aspect-based sentiment analysis with topic memories.",
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,  # Its tracebacks would print local variables, and so data.
    )
    for name in [first_argument] if first_argument in _COMMANDS else _COMMANDS:
        command = resolve_name(f"absa_fl.{_COMMANDS[name]}")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        console.say(f"absa-fl {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    interrupt.listen()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    first = next(iter(sys.argv[1:] if arguments is None else arguments), "")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has every letter.
    try:
        with naming_what_to_install(trains=first not in _LIGHT), printing_events():
            create_app(first)(args=arguments, prog_name="absa-fl")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(interrupt.EXIT_STATUS)
    except USER_FAULTS as error:
        lines = [f"Error: {explain(error)}", *getattr(error, "__notes__", [])]
        print(printable("\n".join(lines)), file=sys.stderr)
        sys.exit(1)
