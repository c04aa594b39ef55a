"""`absa_fl.train`: a simulation from a program's own values, such as classes and data frames."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from absa_fl.config.own_code import name_of
from absa_fl.config.resolve import resolve_settings, run_folder_for
from absa_fl.core.errors import Interrupted
from absa_fl.data.frames import FrameSite, sites_in, stored
from absa_fl.runs.metrics import Metrics
from absa_fl.simulation.cross_validation import simulate_with_folds


def simulate_given(values: Mapping[str, Any], config: Path | None, download: bool) -> Metrics:
    """Do as `simulate_with_folds`, with the `values` of `train`'s keywords as its settings."""
    given = dict(values)
    if isinstance(given.get("encoder"), os.PathLike):
        given["encoder"] = os.fspath(given["encoder"])
    if "memory_class" in given:
        given["memory_class"] = name_of(given["memory_class"])
    if "data" in given:
        given["data"] = sites_in(given["data"])
    data = given.get("data", [])
    if sites := [one for one in data if isinstance(one, FrameSite)]:
        # The frames' place is in the run's folder, whose default depends on the other settings.
        out = run_folder_for(given | {"data": _paths(data, Path())}, config)
        given["data"] = _paths(data, out)
    settings = resolve_settings(given, config)
    if not sites:
        return simulate_with_folds(settings, download)
    try:
        with stored(sites, settings.output.out, settings.datasets.options_for):
            return simulate_with_folds(settings, download)
    except Interrupted as stop:
        said, advice, _ = str(stop).partition(" To continue")
        if not advice:
            raise
        # The advice is a command, and none can pass the frames again.
        raise Interrupted(
            f"{said} To continue, call train with the same data and out, and resume=True."
        ) from None


def _paths(data: Iterable[Path | FrameSite], out: Path) -> list[Path]:
    return [one.folder(out) if isinstance(one, FrameSite) else one for one in data]
