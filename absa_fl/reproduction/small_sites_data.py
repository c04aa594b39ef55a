"""The sites of the small-sites benchmark, whose reviews no base has seen.

Five sites of one trade share out OATS's Coursera reviews. Four sites of different trades each hold
one of DMASTE's domains (Xu et al. 2023).
"""

import ast
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from absa_fl.core.environment import data_folder
from absa_fl.core.errors import AbsaError
from absa_fl.core.files import write_text
from absa_fl.data.base_data import public_files
from absa_fl.data.categories import LIST_FILE, Category, as_toml
from absa_fl.data.pinned import PinnedFile, are_present, pinned_files

SITES = 5  # Of one trade.
SENTENCES = 300  # At each of them, if it is small,
MOST_SENTENCES = 1400  # and if it brings all that it has.
TRADES = ("book", "grocery", "pet", "toy")
REVIEWS = 150  # In each of these.

_COURSERA, _DMASTE = "quads/oats/coursera", "spans/dmaste"
_SEPARATOR = "####"  # Between a line's text and its marks.

# Coursera's categories are an entity and an attribute, as in "faculty response".
_OTHER_WORDS = {
    "assignments": "homework",
    "course": "class",
    "faculty": "teachers",
    "grades": "marks",
    "material": "readings",
    "presentation": "lectures",
    "comprehensiveness": "depth",
    "general": "overall",
    "quality": "standard",
    "quantity": "amount",
    "relatability": "relevance",
    "response": "support",
    "value": "worth",
    "workload": "effort",
}
_MERGED_WORDS = {
    "grades": "assignments",
    "presentation": "material",
    "comprehensiveness": "quality",
    "relatability": "quality",
    "quantity": "workload",
    "value": "general",
}
# What each of five sites calls a category, given the two words of its name.
_LISTS: dict[str, Callable[[list[str]], Sequence[str]]] = {
    "full": lambda words: words,
    "entities": lambda words: words[:1],
    "attributes": lambda words: words[1:],
    "renamed": lambda words: [_OTHER_WORDS.get(word, word) for word in words],
    "merged": lambda words: [_MERGED_WORDS.get(word, word) for word in words],
}


@dataclass(frozen=True)
class Site:
    """One site's labelled lines, and its list of categories if it has one."""

    name: str
    train: Sequence[str]
    test: Sequence[str]
    test_name: str  # Sites with the same one have the same test lines and categories.
    categories: Sequence[str] = ()

    def first(self, lines: int) -> "Site":
        """Return the site with only so many lines to train on."""
        return replace(self, train=self.train[:lines])

    def write(self, folder: Path) -> Path:
        """Write a data folder. A file that is right stays untouched, as a run may be reading it."""
        texts = {"train.txt": self.train, "test.txt": self.test}
        files = {name: "".join(f"{line}\n" for line in lines) for name, lines in texts.items()}
        if self.categories:
            files[LIST_FILE] = as_toml(tuple(Category(name=name) for name in self.categories))
        for name, text in files.items():
            if not (file := folder / name).is_file() or file.read_bytes() != text.encode():
                write_text(file, text)
        return folder


def needed_files() -> list[PinnedFile]:
    """Return the public files that the sites and their base read."""
    return [*dict.fromkeys(pinned_files("small_sites") + public_files())]


def check_present() -> None:
    if not are_present(needed_files(), data_folder()):
        raise AbsaError(
            f"The benchmark's reviews are not in {data_folder()}. Add --download, or set "
            "ABSA_FL_DATA to their folder."
        )


def one_trade() -> list[Site]:
    """Deal Coursera's sentences at random to the sites, which all have the same test lines.

    Those are OATS's dev file, since most of its test file has no labels.
    """
    test = _lines(f"{_COURSERA}/dev.txt")
    held_out = set(map(_text_key, test))
    lines = [line for line in _lines(f"{_COURSERA}/train.txt") if _text_key(line) not in held_out]
    random.Random(0).shuffle(lines)
    categories = sorted({quad[1] for line in lines for quad in _quads(line)})
    size = min(MOST_SENTENCES, len(lines) // SITES)
    return [
        Site(f"site-{index + 1}", lines[index * size :][:size], test, "full", categories)
        for index in range(SITES)
    ]


def with_own_lists(sites: Sequence[Site]) -> list[Site]:
    """Give each of the sites of one trade another list of categories. The first keeps its own."""
    return [_with_list(site, name) for site, name in zip(sites, _LISTS, strict=False)]


def other_trades() -> list[Site]:
    """Return a site for each trade. These domains have no train file, so it holds the dev file."""
    return [
        Site(
            trade,
            train=_lines(f"{_DMASTE}/{trade}/dev.txt")[:REVIEWS],
            test=_lines(f"{_DMASTE}/{trade}/test.txt"),
            test_name=trade,
        )
        for trade in TRADES
    ]


def _with_list(site: Site, list_name: str) -> Site:
    def renamed(category: str) -> str:
        return " ".join(_LISTS[list_name](category.split()))

    def relabelled(line: str) -> str:
        quads = _quads(line)
        changed = [(aspect, renamed(category), *rest) for aspect, category, *rest in quads]
        if changed == [*map(tuple, quads)]:
            return line
        distinct = [*map(list, dict.fromkeys(changed))]
        return f"{line.partition(_SEPARATOR)[0]}{_SEPARATOR}{distinct}"

    train, test = ([*map(relabelled, lines)] for lines in (site.train, site.test))
    return Site(site.name, train, test, list_name, sorted(set(map(renamed, site.categories))))


def _lines(name: str) -> list[str]:
    return (data_folder() / name).read_text(encoding="utf-8").splitlines()


def _text_key(line: str) -> str:
    return " ".join(line.partition(_SEPARATOR)[0].lower().split())


def _quads(line: str) -> list[list[str]]:
    """Return a line's marks, each as its aspect, category, polarity and opinion words."""
    quads: list[list[str]] = ast.literal_eval(line.partition(_SEPARATOR)[2])
    return quads
