"""`absa-fl base`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

from absa_fl.config import flags
from absa_fl.config.model_names import BASE, name_as_base
from absa_fl.config.presets import PRESETS
from absa_fl.config.resolve import resolve_settings
from absa_fl.core import events
from absa_fl.core.console import JsonFlag, result_output
from absa_fl.core.errors import AbsaError
from absa_fl.runs.folder import RunFolder
from absa_fl.runs.metrics import Metrics

_EXAMPLE = '--categories Crashes,Login,Fees --text "Can\'t log in since Monday. Lovely design."'


def base(
    download: Annotated[
        bool, Option("--download", help="Fetch public labelled reviews, for a better base.")
    ] = False,
    corpus_only: Annotated[
        bool, Option("--corpus-only", help="Leave those out, although the data folder has them.")
    ] = False,
    preset: Annotated[str | None, Option(help=f"{', '.join(PRESETS)}. Default: quick.")] = None,
    encoder: Annotated[str | None, Option(help="A Hugging Face model's name or folder.")] = None,
    max_steps: Annotated[int | None, Option(help="Shorten the run to this many batches.")] = None,
    device: Annotated[str | None, Option(help="auto (default), cpu, cuda or mps.")] = None,
    seed: Annotated[int | None, Option(help="Default: 0.")] = None,
    out: Annotated[
        Path | None, Option(help="The run's folder. Without it, the model is cached as `base`.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: flags.Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Train the general model, which finds opinions in any trade."""
    from absa_fl.base.run import train_in_cache
    from absa_fl.simulation.run import simulate
    from absa_fl.training.base_cache import available_data, cached_settings, download_public_sets

    if download and corpus_only:
        raise AbsaError("--download and --corpus-only exclude each other. Give one of them.")
    if overwrite and not out:
        raise AbsaError("--overwrite replaces the run in --out. Give --out, or drop it.")
    named = {"preset": preset, "encoder": encoder, "max_steps": max_steps, "device": device}
    named |= {"seed": seed}
    given: dict[str, object] = {name: value for name, value in named.items() if value is not None}
    with result_output(as_json) as emit:
        if download:
            download_public_sets()
        if download or corpus_only or not (out and resume):  # A resumed run has its own data.
            given["base_data"] = "corpus" if corpus_only else available_data()
        if out:
            settings = resolve_settings(
                given | {"out": out, "resume": resume, "overwrite": overwrite}
            )
            if not settings.datasets.base_data:
                raise AbsaError(f"The run in {out} is no base. Resume it with `absa-fl simulate`.")
            simulate(settings, download=False)
        else:
            train_in_cache(settings := cached_settings(given))
            name_as_base(settings.output.out)
        folder = RunFolder(settings.output.out)
        # A folder called `base` would take that name.
        model = str(folder.model) if out or Path(BASE).is_dir() else BASE
        events.info(f"To use the model:\n  absa-fl extract {shlex.quote(model)} {_EXAMPLE}")
        emit(Metrics.read(folder.metrics))
