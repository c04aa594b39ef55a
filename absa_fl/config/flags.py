"""Flags that several commands take, among them those of a run, for `simulate` and `server`.

Arguments are described in each command's docstring, since Typer on Click 8.5 drops their help.
"""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument, Option

from absa_fl.config.flat import FlatSettings
from absa_fl.config.model_names import find_model
from absa_fl.config.presets import PRESETS
from absa_fl.data.reading_flags import flag_parameter, plain_flag, with_parameters

PRIVACY = "Privacy"

Model = Annotated[Path, Argument(parser=find_model, metavar="MODEL")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Precision = Annotated[
    str, Option(help="auto is int8 if that has passed the model's check. Or fp32, bf16 or int8.")
]
Context = Annotated[
    str,
    Option(help="What to read of a long text: sentence, text, or auto for what the model learnt."),
]
Threshold = Annotated[
    float | None,
    Option(help="The least confidence of a found aspect, up to 1. Default: as dev data chose."),
]
MemoryClass = Annotated[str | None, Option(help="Your own memory module, as FILE.py:CLASS.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is at --out.")]
Redact = Annotated[
    bool,
    Option(
        "--redact",
        help="Blank e-mail addresses, phone and card numbers, URLs and @names.",
        rich_help_panel=PRIVACY,
    ),
]
RedactTerms = Annotated[
    Path | None,
    Option(help="As --redact, and the terms in this file, one a line.", rich_help_panel=PRIVACY),
]
LabelEpsilon = Annotated[
    float | None,
    Option(help="Randomise each label once. Lower is more private.", rich_help_panel=PRIVACY),
]
Epsilon = Annotated[
    float | None,
    Option(
        help="Secure mode: differential privacy for each text, or with --columns person=NAME each "
        "person. Lower is more private.",
        rich_help_panel=PRIVACY,
    ),
]
Delta = Annotated[
    float | None, Option(help="Goes with --epsilon. Default: 1e-5.", rich_help_panel=PRIVACY)
]
EpsilonRuns = Annotated[
    int | None,
    Option(help="The runs for which --epsilon is to last. Default: 1.", rich_help_panel=PRIVACY),
]
UnrelatedStart = Annotated[
    bool,
    Option(
        "--unrelated-start",
        help="For --epsilon: your word that the run's start has never learnt from these texts.",
        rich_help_panel=PRIVACY,
    ),
]
SharedNoise = Annotated[
    bool,
    Option(
        "--shared-noise",
        help="For --epsilon: add only a share of the noise, and trust the server and the other "
        "nodes for the rest.",
        rich_help_panel=PRIVACY,
    ),
]
Data = Annotated[
    list[Path] | None, Option(help="Your own data set, as a file or folder. Repeatable.")
]
FindAspects = Annotated[
    bool, Option("--find-aspects", help="Also learn to find aspects and opinions, for `extract`.")
]
Download = Annotated[bool, Option("--download", help="Fetch the public data that the run uses.")]


# The flags of a run, in the order of `--help`. Most need only their help, since the setting of
# the same name gives their type. The others are declared in full.
_RUN_FLAGS: dict[str, Any] = {
    "preset": f"{', '.join(PRESETS)}. Default: best, or for the papers' task, paper.",
    "config": Annotated[Path | None, Option(help="A TOML file of settings. Flags win.")],
    "find_aspects": Annotated[
        bool | None,
        Option(
            "--find-aspects/--no-find-aspects",
            help="Also learn to find aspects and opinions, for `extract`. A server's default: if "
            "a site marks spans or categories.",
        ),
    ],
    "compare_alone": "Also train on each data set alone, and compare.",
    "start_from": "base, none, or an earlier model to go on from and compare with. Default: base "
    "for private runs and for --find-aspects on your own data.",
    "encoder": "A Hugging Face model's name or folder.",
    "memory": "pretrained, random or off. Default: pretrained, or with --find-aspects off.",
    "memory_class": MemoryClass,
    "topics": "A file from `absa-fl topics train`.",
    "pooling": "Whose rows make h: sentence or aspect.",
    "aspect_segment": Annotated[
        bool | None,
        Option(
            "--aspect-segment/--no-aspect-segment",
            help="Whether the encoder reads the aspect again after the text. Default: by preset.",
        ),
    ],
    "public_start": "The same as --start-from base.",
    "epochs": "Passes over the training data.",
    "max_steps": "Shorten the run to this many batches.",
    "batch_size": "Examples in a step, over all nodes.",
    "learning_rate": "AdamW's peak rate.",
    "layer_decay": "Each layer learns this many times as fast as the one above.",
    "frozen_layers": "Leave the embeddings and so many lower layers as they are.",
    "window": "Batches in one exchange with the nodes.",
    "mode": "secure: text and labels stay on the nodes. split: the server can read them. "
    "Default: secure on a server, split in a simulation.",
    "rank": "Train adapters of this rank. In split mode, 0 trains the encoder.",
    "round_steps": "Secure mode: steps between sums.",
    "update_bits": "Secure mode: bits for a weight's update. 32 rounds nothing.",
    "proximal_mu": "Secure mode: the weight of FedProx's term, up to 1.",
    "aggregation": "Secure mode: your own rule, as FILE.py:FUNCTION.",
    "private_steps": "If a node has an epsilon: the run's steps, each one sum.",
    "sampling_rate": "If a node has an epsilon: the share of its texts in a step.",
    "device": "auto (default), cpu, cuda or mps.",
    "precision": "auto (default), fp32, bf16, fp64, or with adapters int8.",
    "seed": "Default: 0.",
    "track": "Log the loss and scores: tensorboard, mlflow or off (default).",
    "out": "The run's folder. Default: runs/PRESET.",
    "resume": "Continue the run in --out.",
    "overwrite": Overwrite,
}


def with_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags of a run to a command's own.

    In their place the command is passed `config`, and `given`: the settings that any flag names.
    """
    declared = signature(command).parameters
    parameters = [declared[name] for name in declared if name not in ("given", "config")]
    parameters += map(_run_flag, _RUN_FLAGS)
    defaults = {parameter.name: parameter.default for parameter in parameters}

    def run(**values: Any) -> None:
        values["given"] = {
            name: value
            for name, value in values.items()
            if name in FlatSettings.model_fields and _is_given(value, defaults[name])
        }
        command(**{name: values[name] for name in declared})

    return with_parameters(run, command, parameters)


def _run_flag(name: str) -> Parameter:
    """Return the parameter from which Typer makes one of the `_RUN_FLAGS`."""
    flag = _RUN_FLAGS[name]
    if isinstance(flag, str):
        kind = _plain_type(FlatSettings.model_fields[name].annotation)
        flag = plain_flag(name, kind, help=flag)
    return flag_parameter(name, flag)


def _plain_type(annotation: object) -> type:
    """Return `int` for `Literal[3, 4] | None`. Choices and limits are left to the settings."""
    while arguments := get_args(annotation):
        annotation = arguments[0]
    return annotation if isinstance(annotation, type) else type(annotation)


def _is_given(value: object, default: object) -> bool:
    """A switch that is off counts only if it has a flag for that, and so the default None."""
    return value not in (None, []) and (value is not False or default is None)
