"""Lists what a user's program can rely on: commands, flags, settings, signatures and JSON keys."""

import inspect
import tomllib

import typer

import absa_fl
from absa_fl.cli.main import app
from absa_fl.config.flat import FlatSettings
from absa_fl.config.resolve import resolve_settings
from tests.support.runs import ROOT, json_of

QUESTION = ["--text", "The soup was hot but the staff was rude.", "--aspect", "soup", "--explain"]
# The keys under these are the user's own names or the data's, and are listed as `*`.
_BY_NAME = {"datasets", "nodes", "splits", "summary", "skipped", "notes"}


def commands(command=None, name="absa-fl"):
    """One line for each command, argument and flag, with its type and default."""
    command = command or typer.main.get_command(app)
    yield name
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        kind = one.type.name + " list" * bool(one.multiple or one.nargs == -1)
        need = "required" if one.required else f"default {one.default}"
        spellings = [f"argument {arguments.index(one)}"] if one in arguments else one.opts
        yield from (f"{name} {spelling}: {kind}, {need}" for spelling in spellings)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def settings():
    """One line for each key of each preset, with its default, and for each key of `flwr run`."""
    for preset in ("paper", "paper-large", "deberta", "quick", "best"):
        for mode in ("split", "secure"):
            values = FlatSettings.of(resolve_settings({"preset": preset, "mode": mode})).model_dump(
                mode="json"
            )
            values["out"] = values["out"].rsplit("/", 1)[1]
            yield from (f"{preset} {mode}: {key} = {value}" for key, value in values.items())
    project = tomllib.loads((ROOT / "simulation/pyproject.toml").read_text())
    yield from (f"flwr run: {key}" for key in project["tool"]["flwr"]["app"]["config"])


def signatures():
    """One line for each public name and each of its parameters."""
    model, memory = absa_fl.Model, absa_fl.TopicMemory
    yield from absa_fl.__all__
    for function in (
        *(absa_fl.train, absa_fl.load),
        *(model.predict, model.stream, model.summarize, model.evaluate),
        *(memory.__init__, memory.forward, memory.attention, memory.targets),
    ):
        for place, one in enumerate(inspect.signature(function).parameters.values()):
            where = place if one.kind == one.POSITIONAL_OR_KEYWORD else one.kind.description
            need = "required" if one.default is one.empty else f"default {one.default!r}"
            yield f"{function.__qualname__}: {one.name}, {where}, {need}"


def json_keys(out):
    """One line for each key that the commands print. The working folder holds the fixtures."""
    tiny = ["--encoder", "encoder", "--topics", "topics.safetensors"]
    run = ["simulate", "--config", "config.toml", "--max-steps", 2, "--out"]
    for name, arguments in {
        "simulate": [*run, out / "split", "--compare-alone", "--label-epsilon", 2],
        "simulate secure": [*run, out / "secure", "--mode", "secure", "--rank", 2],
        "predict": ["predict", "finished", *QUESTION],
        "predict --aspects": ["predict", "finished", *QUESTION[:2], "--aspects", "soup"],
        "evaluate": ["evaluate", "finished", "north.csv"],
        "data check": ["data", "check", "north.csv", "south.csv"],
        "topics show": ["topics", "show", "topics.safetensors"],
        "federation list": ["federation", "list", "federation"],
        "audit": [
            "audit",
            *tiny,
            "--epochs",
            1,
            "--canaries",
            10,
            "--examples",
            5,
            "--rank",
            2,
            "--redact",
            "--label-epsilon",
            2,
        ],
    }.items():
        yield from (f"{name}: {path}" for path in sorted(set(_paths(json_of(*arguments)))))


def _paths(value, above=()):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, above)
    elif isinstance(value, dict):
        for key, item in value.items():
            here = (*above, "*" if above and above[-1] in _BY_NAME else key)
            yield ".".join(here)
            yield from _paths(item, here)
