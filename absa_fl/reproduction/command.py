"""`absa-fl reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.presets import PRESETS
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.reproduction.grid import SETTINGS, Cell, plan
from absa_fl.reproduction.small_sites import NAME, STUDIES, WAYS, Benchmark


def reproduce(
    preset: Annotated[
        str | None, Option(help=f"{', '.join(PRESETS)}. Default: paper, or for small-sites, quick.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        Option(help=f"{', '.join(SETTINGS)}. Repeatable. Default: all these. Or {NAME}."),
    ] = None,
    seed: Annotated[
        list[int] | None, Option(help="Repeatable. Default: 0 to 4, or for small-sites, 0.")
    ] = None,
    study: Annotated[
        list[str] | None,
        Option(help=f"For {NAME}: {', '.join(STUDIES)}. Repeatable. Default: all."),
    ] = None,
    way: Annotated[
        list[str] | None, Option(help=f"For {NAME}: {', '.join(WAYS)}. Repeatable. Default: all.")
    ] = None,
    final_fit: Annotated[
        bool, Option("--final-fit", help="Train on the dev data too, and keep the last epoch.")
    ] = False,
    config: Annotated[Path | None, Option(help="A TOML file of settings for every run.")] = None,
    out: Annotated[
        Path | None, Option(help="The folder of the runs. Default: runs/reproduce/PRESET.")
    ] = None,
    download: flags.Download = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the papers' experiments, or the benchmark of small sites. It resumes by itself."""
    named = {"preset": preset, "out": out}
    values = {name: value for name, value in named.items() if value is not None}
    names = {name.strip().lower() for name in setting or []}
    if NAME in names:
        if len(names) > 1:
            raise AbsaError(f"{NAME} has its own data and summary. Run the other settings apart.")
        benchmark = Benchmark.plan(seed or [], values, config, study or [], way or [])
        _small_sites(benchmark, download, as_json)
    elif study or way:
        raise AbsaError(f"--study and --way choose among the runs of --setting {NAME}. Add that.")
    else:
        _grid(plan(names, seed or [], final_fit, values, config), download, as_json)


def _grid(cells: list[Cell], download: bool, as_json: bool) -> None:
    from absa_fl.reproduction.run import finish_grid

    with result_output(as_json) as emit:
        finish_grid(cells, download)

        from absa_fl.reproduction.summary import show, summarise

        summary = summarise(cells)
        show(summary, cells[0].settings.public_start)
        emit(summary)


def _small_sites(benchmark: Benchmark, download: bool, as_json: bool) -> None:
    from absa_fl.reproduction.small_sites_run import finish_small_sites
    from absa_fl.reproduction.small_sites_summary import show

    with result_output(as_json) as emit:
        summary = finish_small_sites(benchmark, download)
        show(summary)
        emit(summary)
