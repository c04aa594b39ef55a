"""`absa-fl simulate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from absa_fl.cli import flags
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.settings import PRESETS, Settings, resolve_settings


def simulate(
    context: typer.Context,
    nodes: Annotated[int | None, Option(help="Default: one for each data set.")] = None,
    preset: Annotated[
        str | None, Option(help=f"{', '.join(PRESETS)}. Default: paper, or best with --data.")
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file of settings. Flags win.")] = None,
    data: Annotated[
        list[Path] | None, Option(help="Your own data set, as a file or folder. Repeatable.")
    ] = None,
    columns: flags.Columns = None,
    labels: flags.Labels = None,
    encoding: flags.Encoding = None,
    sheet: flags.Sheet = None,
    compare_alone: Annotated[
        bool, Option("--compare-alone", help="Also train on each data set alone, and compare.")
    ] = False,
    start_from: Annotated[Path | None, Option(help="Go on training an earlier model.")] = None,
    download: Annotated[
        bool, Option("--download", help="Fetch the benchmarks and the topic corpus (32 MB).")
    ] = False,
    encoder: Annotated[str | None, Option(help="A Hugging Face model's name or folder.")] = None,
    memory: Annotated[str | None, Option(help="pretrained (default), random or off.")] = None,
    memory_class: flags.MemoryClass = None,
    topics: Annotated[Path | None, Option(help="A file from `absa-fl topics train`.")] = None,
    pooling: Annotated[str | None, Option(help="Whose rows make h: sentence or aspect.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the training data.")] = None,
    max_steps: Annotated[int | None, Option(help="Shorten the run to this many batches.")] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a step, over all nodes.")] = None,
    learning_rate: Annotated[float | None, Option(help="AdamW's peak rate.")] = None,
    window: Annotated[int | None, Option(help="Batches in one exchange with the nodes.")] = None,
    mode: Annotated[str | None, Option(help="split, the paper's protocol.")] = None,
    engine: Annotated[str | None, Option(help="embedded (default) or ray.")] = None,
    device: Annotated[str | None, Option(help="auto (default), cpu, cuda or mps.")] = None,
    precision: Annotated[str | None, Option(help="auto (default), fp32, bf16 or fp64.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. Default: runs/PRESET.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a federation on this machine."""
    given = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if name in Settings.model_fields and value is not False and value not in (None, (), [])
    }
    settings = resolve_settings(given, config)

    from absa_fl.launch import simulation

    with result_output(as_json) as emit:
        emit(simulation.simulate(settings, download))
