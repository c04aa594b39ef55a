"""Flags that several commands take.

Arguments are described in each command's docstring, since Typer on Click 8.5 drops their help.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from absa_fl.config.flat import FlatSettings
from absa_fl.config.presets import PRESETS

# MERGED absa_fl.cli.flags:
# (the docstring above is this part's)

PRIVACY = "Privacy"

Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Precision = Annotated[
    str, Option(help="fp32, or faster and rounded: bf16, int8, or auto to choose by timing.")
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
FindAspects = Annotated[
    bool, Option("--find-aspects", help="Also learn to find aspects and opinions, for `extract`.")
]
Download = Annotated[
    bool, Option("--download", help="Fetch the benchmarks and the topic corpus (32 MB).")
]


# MERGED absa_fl.cli.run_flags:
# The flags of a run, which `simulate` and `server` share.


def _shared(
    preset: Annotated[
        str | None,
        Option(help=f"{', '.join(PRESETS)}. Default: best, or for the papers' task, paper."),
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings. Flags win.")] = None,
    find_aspects: FindAspects = False,
    compare_alone: Annotated[
        bool, Option("--compare-alone", help="Also train on each data set alone, and compare.")
    ] = False,
    start_from: Annotated[
        Path | None, Option(help="Go on training an earlier model, and compare.")
    ] = None,
    encoder: Annotated[str | None, Option(help="A Hugging Face model's name or folder.")] = None,
    memory: Annotated[str | None, Option(help="pretrained (default), random or off.")] = None,
    memory_class: MemoryClass = None,
    topics: Annotated[Path | None, Option(help="A file from `absa-fl topics train`.")] = None,
    pooling: Annotated[str | None, Option(help="Whose rows make h: sentence or aspect.")] = None,
    aspect_segment: Annotated[
        bool | None,
        Option(
            "--aspect-segment/--no-aspect-segment",
            help="Whether the encoder reads the aspect again after the text. Default: by preset.",
        ),
    ] = None,
    public_start: Annotated[
        bool, Option("--public-start", help="First train on public labelled sentences.")
    ] = False,
    epochs: Annotated[int | None, Option(help="Passes over the training data.")] = None,
    max_steps: Annotated[int | None, Option(help="Shorten the run to this many batches.")] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a step, over all nodes.")] = None,
    learning_rate: Annotated[float | None, Option(help="AdamW's peak rate.")] = None,
    layer_decay: Annotated[
        float | None, Option(help="Each layer learns this many times as fast as the one above.")
    ] = None,
    frozen_layers: Annotated[
        int | None, Option(help="Leave the embeddings and so many lower layers as they are.")
    ] = None,
    window: Annotated[int | None, Option(help="Batches in one exchange with the nodes.")] = None,
    mode: Annotated[
        str | None,
        Option(
            help="secure: text and labels stay on the nodes. split: the server can read them. "
            "Default: secure on a server, split in a simulation."
        ),
    ] = None,
    rank: Annotated[
        int | None, Option(help="Train adapters of this rank. In split mode, 0 trains the encoder.")
    ] = None,
    round_steps: Annotated[int | None, Option(help="Secure mode: steps between sums.")] = None,
    update_bits: Annotated[
        int | None, Option(help="Secure mode: bits for a weight's update. 32 rounds nothing.")
    ] = None,
    proximal_mu: Annotated[
        float | None, Option(help="Secure mode: the weight of FedProx's term, up to 1.")
    ] = None,
    aggregation: Annotated[
        str | None, Option(help="Secure mode: your own rule, as FILE.py:FUNCTION.")
    ] = None,
    private_steps: Annotated[
        int | None, Option(help="If a node has an epsilon: the run's steps, each one sum.")
    ] = None,
    sampling_rate: Annotated[
        float | None, Option(help="If a node has an epsilon: the share of its texts in a step.")
    ] = None,
    device: Annotated[str | None, Option(help="auto (default), cpu, cuda or mps.")] = None,
    precision: Annotated[
        str | None, Option(help="auto (default), fp32, bf16, fp64, or with adapters int8.")
    ] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    track: Annotated[
        str | None, Option(help="Log the loss and scores: tensorboard, mlflow or off (default).")
    ] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: runs/PRESET.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Declare the shared flags. Only this function's signature is used."""


def with_run_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared flags to the command's own. In their place it is passed `config`, and
    `given`: the settings that any flag names."""
    own = inspect.signature(command).parameters
    parameters = [one for name, one in own.items() if name not in ("given", "config")]
    parameters += inspect.signature(_shared).parameters.values()
    defaults = {one.name: one.default for one in parameters}

    @functools.wraps(command)
    def run(**values: Any) -> None:
        values["given"] = {
            name: value
            for name, value in values.items()
            if name in FlatSettings.model_fields and _is_given(value, defaults[name])
        }
        command(**{name: values[name] for name in own})

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    return run


def _is_given(value: object, default: object) -> bool:
    """A switch that is off counts only if it has a flag for that, and so the default None."""
    return value not in (None, []) and (value is not False or default is None)
