"""`absa-fl reproduce`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.cli import flags
from absa_fl.cli.output import JsonFlag, result_output
from absa_fl.config.presets import PRESETS
from absa_fl.reproduction.grid import SETTINGS, plan


def reproduce(
    preset: Annotated[str | None, Option(help=f"{', '.join(PRESETS)}. Default: paper.")] = None,
    setting: Annotated[
        list[str] | None, Option(help=f"{', '.join(SETTINGS)}. Repeatable. Default: all.")
    ] = None,
    seed: Annotated[list[int] | None, Option(help="Repeatable. Default: 0 to 4.")] = None,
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
    """Run the papers' experiments, and print the scores beside theirs. It resumes by itself."""
    given = {name: one for name, one in {"preset": preset, "out": out}.items() if one is not None}
    cells = plan(setting or [], seed or [], final_fit, given, config)

    from absa_fl.launch.reproduction import finish

    with result_output(as_json) as emit:
        finish(cells, download)

        from absa_fl.reproduction.summary import summarise
        from absa_fl.terminal.reproduction import show

        summary = summarise(cells)
        show(summary)
        emit(summary)
