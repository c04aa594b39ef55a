"""The benchmark of small sites: its studies, and the ways of training that each compares.

Every way starts from the same base, so a gain is that of joining and not that of public data.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core.errors import AbsaError
from absa_fl.core.validation import key_of
from absa_fl.reproduction.small_sites_data import MOST_SENTENCES, REVIEWS, SENTENCES, SITES, TRADES

NAME = "small-sites"

Study = Literal["one-trade", "category-lists", "other-trades", "privacy", "curves"]
Way = Literal["base", "alone", "secure", "split", "adapted", "epsilon-8", "epsilon-3"]
STUDIES: tuple[Study, ...] = get_args(Study)
WAYS: tuple[Way, ...] = get_args(Way)

# The points of the two curves, which are in split mode, as secure mode needs three sites.
SIZES = (75, SENTENCES)
FEDERATIONS = (2, 4, SITES)

# What each way changes in the product's defaults. The others are in split mode.
_OF_A_WAY: dict[Way, dict[str, Any]] = {
    "secure": {"mode": "secure"},
    "epsilon-8": {"mode": "secure", "epsilon": 8},
    "epsilon-3": {"mode": "secure", "epsilon": 3},
}
# benchmarks/tune_small_sites.py chose these for a site alone. No rate beat that of `quick`.
_TUNED_ALONE = {"dev_share": 0, "min_steps": 400}

# A config may hold only settings that mean the same in every way of training.
_FROM_A_CONFIG = {"preset", "out", "encoder", "start_data", "device", "precision", "max_steps"}


class Variant(NamedTuple):
    """One way of training in a study, for its first so many `sites` with so many `lines` each."""

    study: Study
    way: Way
    lines: int = SENTENCES
    sites: int = SITES


def variants() -> list[Variant]:
    """List what is trained, with the main comparison first."""
    main: tuple[Way, ...] = ("base", "alone", "secure", "split", "adapted")
    joining: tuple[Way, ...] = ("alone", "secure")
    private: tuple[Way, ...] = ("base", "secure", "epsilon-8", "epsilon-3")
    by_size: tuple[Way, ...] = ("alone", "split")
    return [
        *(Variant("one-trade", way) for way in main),
        *(Variant("category-lists", way) for way in joining),
        *(Variant("other-trades", way, REVIEWS, len(TRADES)) for way in joining),
        *(Variant("privacy", way, MOST_SENTENCES) for way in private),
        *(Variant("curves", way, size) for size in SIZES for way in by_size),
        *(Variant("curves", "split", sites=sites) for sites in FEDERATIONS if sites < SITES),
    ]


@dataclass(frozen=True)
class Benchmark:
    """The benchmark as a command asks for it."""

    folder: Path
    seeds: list[int]
    shared: Mapping[str, Any]  # The settings of every run.
    wanted: list[Variant]

    @classmethod
    def plan(
        cls,
        seeds: Sequence[int],
        values: Mapping[str, Any],
        config: Path | None,
        studies: Sequence[str] = (),
        ways: Sequence[str] = (),
    ) -> "Benchmark":
        """Check the flags and the `config`, before anything is trained."""
        shared: dict[str, Any] = {"preset": "quick", "start_data": "public"}
        shared |= {**(read_settings(config) if config else {}), **values}
        if other := sorted(shared.keys() - _FROM_A_CONFIG):
            raise AbsaError(
                f"{NAME} sets {key_of(other[0])} itself. Remove it from {config}, which may have "
                f"{', '.join(sorted(map(key_of, _FROM_A_CONFIG)))}."
            )
        shared |= {"find_aspects": True, "start_from": "base"}
        seeds = sorted(set(seeds or [0]))
        common, *_ = [resolve_settings(shared | {"seed": seed}) for seed in seeds]
        folder = common.output.out if "out" in shared else Path("runs", "reproduce", NAME)
        if folder.is_file():
            raise AbsaError(f"{folder} is a file. Give --out a folder.")
        return cls(folder, seeds, shared | {"preset": common.preset}, _wanted(studies, ways))

    def settings(self, way: Way, folders: Sequence[Path], seed: int) -> Settings:
        """Return the settings that train the sites in these `folders` together, from the base.

        In split mode, a small federation gets at least as many steps as a site alone by default.
        """
        values = {**self.shared, "data": folders, "seed": seed, **_OF_A_WAY.get(way, {})}
        if way == "alone":
            values |= _TUNED_ALONE
        settings = resolve_settings(values)
        return settings if way in _OF_A_WAY else settings.for_training_alone()

    def adapting_values(self, folder: Path, seed: int) -> dict[str, Any]:
        """Return the values with which a site fine-tunes a model. That decides the architecture."""
        kept = self.shared.keys() & {"device", "precision", "max_steps"}
        return {name: self.shared[name] for name in kept} | {"data": [folder], "seed": seed}


def _wanted(studies: Sequence[str], ways: Sequence[str]) -> list[Variant]:
    named_studies = _chosen("study", studies, STUDIES)
    in_studies = [variant for variant in variants() if variant.study in named_studies]
    named_ways = _chosen("way", ways, [*dict.fromkeys(variant.way for variant in in_studies)])
    return [variant for variant in in_studies if variant.way in named_ways]


def _chosen(kind: str, given: Sequence[str], choices: Collection[str]) -> set[str]:
    """Return the names that a flag was `given`, or without any, all `choices`."""
    names = {name.strip().lower() for name in given}
    if unknown := sorted(names.difference(choices)):
        raise AbsaError(
            f"There is no {kind} {unknown[0]!r} here. Choose from {', '.join(choices)}."
        )
    return names or set(choices)
