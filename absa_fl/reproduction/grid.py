"""The papers' settings, and the runs that each of them takes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from absa_fl.config.flat import FlatSettings
from absa_fl.config.model_names import BASE
from absa_fl.config.presets import SECOND_PAPER
from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core.errors import AbsaError
from absa_fl.data.document import HELD_OUT_SHARE
from absa_fl.data.pinned import BENCHMARKS
from absa_fl.runs.folder import RunFolder

_SEEDS = (0, 1, 2, 3, 4)

# These would change the benchmarks, or what a setting's name stands for.
_NOT_IN_A_GRID = (
    *("data", "redact", "redact_terms", "label_epsilon"),
    *("start_from", "base_data", "compare_alone", "folds"),
)
_OF_THE_MEMORY = ("topics", "memory_class")


@dataclass(frozen=True)
class _Setting:
    """One row of the papers' tables, with the values that are `fixed` for its runs."""

    fixed: dict[str, Any]
    benchmarks: Sequence[str | None] = (None,)  # A run for each. None is all three together.


SETTINGS = {
    "single": _Setting({"nodes": 1, "memory": "off"}, list(BENCHMARKS)),
    "union": _Setting({"nodes": 1, "memory": "off"}),
    "fl": _Setting({"nodes": 3, "memory": "off"}),
    "tm-fl-random": _Setting({"nodes": 3, "memory": "random"}),
    "tm-fl": _Setting({"nodes": 3, "memory": "pretrained"}),
    "spread": _Setting({"nodes": 3, "memory": "pretrained"}, list(BENCHMARKS)),
    "absa-deberta": _Setting({"nodes": 1, "dev_share": 0.2, **SECOND_PAPER}, ["LAP14", "REST14"]),
}


@dataclass(frozen=True)
class Cell:
    """One run of the grid, and the name of the setting that it belongs to."""

    setting: str
    settings: Settings

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.settings.output.out)


def plan(
    names: Collection[str],
    seeds: Sequence[int],
    final_fit: bool,
    values: dict[str, Any],
    config: Path | None,
) -> list[Cell]:
    """List the runs seed after seed, so that a grid that is cut short has whole columns.

    Every fault in the settings, and every kept run with other settings, is found before training.
    """
    wanted = set(names or SETTINGS)
    if unknown := sorted(wanted - set(SETTINGS)):
        raise AbsaError(
            f"There is no setting {unknown[0]!r}. Choose from {', '.join(SETTINGS)}, or by itself "
            "small-sites."
        )
    shared = (read_settings(config) if config else {}) | values
    if not (shared.get("public_start") or "from_base" in shared):
        shared.setdefault("start_from", "none")  # Even with an epsilon.
    named = shared | {"start_from": shared.get("start_from") not in (None, BASE, "none")}
    if refused := [name.replace("_", "-") for name in _NOT_IN_A_GRID if named.get(name)]:
        raise AbsaError(
            f"The papers' settings have no {', '.join(refused)}. Remove it from {config}."
        )
    shared |= {"resume": False, "overwrite": False, "dev_share": HELD_OUT_SHARE * (not final_fit)}
    common = resolve_settings(shared)
    usual = Path("runs", "reproduce", common.preset + "-final" * final_fit)
    root = common.output.out if "out" in shared else usual
    if root.is_file():
        raise AbsaError(f"{root} is a file. Give --out a folder.")
    return [
        _cell(name, shared | setting.fixed | {"benchmark": benchmark, "seed": seed}, root)
        for seed in sorted(set(seeds or _SEEDS))
        for name, setting in SETTINGS.items()
        if name in wanted
        for benchmark in setting.benchmarks
    ]


def _cell(name: str, values: dict[str, Any], root: Path) -> Cell:
    if values["memory"] == "off":
        values |= dict.fromkeys(_OF_THE_MEMORY)
    parts = [name, values["benchmark"], f"seed{values['seed']}"]
    settings = resolve_settings(values | {"out": root / "-".join(filter(None, parts)).lower()})
    if RunFolder(settings.output.out).settings.exists():
        settings = resolve_settings(
            FlatSettings.of(settings).model_dump() | {"resume": True},
            if_changed="Give the preset, config and flags that it had, or another --out.",
        )
    return Cell(name, settings)
