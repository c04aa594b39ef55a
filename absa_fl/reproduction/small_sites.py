"""The benchmark of small sites: its data, and the ways of training that it compares.

Each site holds the first reviews of one of DMASTE's eight domains (Xu et al. 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from absa_fl.config.resolve import read_settings, resolve_settings
from absa_fl.config.settings import Settings
from absa_fl.core.environment import data_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import write_text
from absa_fl.core.validation import key_of
from absa_fl.data.pinned import is_present

NAME = "small-sites"
DOMAINS = ("beauty", "book", "electronics", "fashion", "grocery", "home", "pet", "toy")
REVIEWS = 150  # At each site.

Task = Literal["finding", "polarity"]
Way = Literal["alone", "split", "secure", "adapted", "no memory"]
TASKS: tuple[Task, ...] = ("finding", "polarity")
_WAYS: tuple[Way, ...] = ("alone", "split", "secure", "adapted", "no memory")

# The points of the two curves, which are drawn for finding aspects in split mode.
SIZES = (25, 75, REVIEWS)
FEDERATIONS = (2, 4, len(DOMAINS))

# A config may hold only settings that mean the same in every way of training.
_FROM_A_CONFIG = {"preset", "out", "encoder", "topics", "device", "precision", "max_steps"}

# benchmarks/tune_small_sites.py chose these for `quick`. What is not named is the preset's.
_TUNED: dict[tuple[Task, Way], dict[str, Any]] = {("polarity", "alone"): {"learning_rate": 2e-4}}


class Variant(NamedTuple):
    """One way of training, in federations of so many `sites` with so many `reviews` each."""

    task: Task
    way: Way
    reviews: int
    sites: int

    @classmethod
    def of(cls, task: Task, way: Way, reviews: int = REVIEWS) -> "Variant":
        return cls(task, way, reviews, 1 if way in ("alone", "adapted") else len(DOMAINS))

    def groups(self) -> list[Sequence[str]]:
        """Divide the domains into federations, so that each site is scored exactly once."""
        return [DOMAINS[first : first + self.sites] for first in range(0, len(DOMAINS), self.sites)]


def variants() -> list[Variant]:
    """List what is trained, with the main comparison first."""
    main = [Variant.of(task, way) for task in TASKS for way in _WAYS]
    by_sites = [Variant("finding", "split", REVIEWS, sites) for sites in FEDERATIONS]
    by_size = [Variant.of("finding", way, size) for size in SIZES for way in _WAYS[:2]]
    return list(dict.fromkeys([*main, *by_sites, *by_size]))


@dataclass(frozen=True)
class Benchmark:
    """The benchmark as a command asks for it."""

    folder: Path
    seeds: list[int]
    shared: Mapping[str, Any]  # The settings of every run.

    @classmethod
    def plan(
        cls, seeds: Sequence[int], values: Mapping[str, Any], config: Path | None
    ) -> "Benchmark":
        """Check the flags' `values` and the `config`, before anything is trained."""
        shared = {"preset": "quick", **(read_settings(config) if config else {}), **values}
        if other := sorted(shared.keys() - _FROM_A_CONFIG):
            raise AbsaError(
                f"{NAME} sets {key_of(other[0])} itself. Remove it from {config}, which may have "
                f"{', '.join(sorted(map(key_of, _FROM_A_CONFIG)))}."
            )
        seeds = sorted(set(seeds or [0]))
        common, *_ = [resolve_settings(shared | {"seed": seed}) for seed in seeds]
        folder = common.output.out if "out" in shared else Path("runs", "reproduce", NAME)
        if folder.is_file():
            raise AbsaError(f"{folder} is a file. Give --out a folder.")
        return cls(folder, seeds, shared | {"preset": common.preset})

    def write_sites(self) -> None:
        """Write each site's data folder, in every size."""
        for domain in DOMAINS:
            for reviews in SIZES:
                train, test = own_reviews(domain, reviews), reviews_of(domain, "test")
                write_site(self._site_folder(domain, reviews), train, test)

    def values_of(self, variant: Variant, group: Sequence[str], seed: int) -> dict[str, Any]:
        """Return the values of one run's settings.

        A site trains on all its reviews. Its settings were tuned elsewhere, so that no result
        depends on the choice of fifteen dev reviews.
        """
        values = dict(self.shared) | {"seed": seed, "dev_share": 0}
        values["data"] = [self._site_folder(domain, variant.reviews) for domain in group]
        values["train_word_tables"] = variant.way != "secure"  # The sites' data is public.
        if variant.way == "adapted":  # Its start decides the architecture.
            return {name: values[name] for name in values.keys() - {"encoder", "topics"}}
        # The base has learnt from some of these sites.
        values |= {"find_aspects": variant.task == "finding", "start_from": "none"}
        values["memory"] = "pretrained"
        if variant.way == "secure":
            values["mode"] = "secure"
        if variant.way == "no memory":
            values |= {"memory": "off", "topics": None}
        tuned = _TUNED.get((variant.task, variant.way), {})
        return values | tuned if values["preset"] == "quick" else values

    def settings(self, variant: Variant, group: Sequence[str], seed: int) -> Settings:
        """Return a run's settings. Small federations get as many steps as a site alone."""
        return resolve_settings(self.values_of(variant, group, seed)).for_training_alone()

    def _site_folder(self, domain: str, reviews: int) -> Path:
        return self.folder / "sites" / str(reviews) / domain


def domain_folder(domain: str) -> Path:
    return data_folder() / "spans" / "dmaste" / domain


def check_sites_present() -> None:
    if not is_present("small_sites", data_folder()):
        raise AbsaError(
            f"DMASTE's reviews are not in {data_folder()}. Add --download, or set ABSA_FL_DATA to "
            "their folder."
        )


def reviews_of(domain: str, split: str) -> list[str]:
    """Return the lines of one of a domain's files, each of which is a review with its marks."""
    return (domain_folder(domain) / f"{split}.txt").read_text(encoding="utf-8").splitlines()


def has_train_file(domain: str) -> bool:
    return (domain_folder(domain) / "train.txt").exists()


def own_reviews(domain: str, reviews: int) -> list[str]:
    """Return the first reviews of the domain's train file, or without one, of its dev file."""
    return reviews_of(domain, "train" if has_train_file(domain) else "dev")[:reviews]


def write_site(folder: Path, train: Sequence[str], test: Sequence[str]) -> None:
    for name, lines in (("train.txt", train), ("test.txt", test)):
        write_text(folder / name, "".join(f"{line}\n" for line in lines))
