"""The public files in the data folder: which there are, and how they are fetched and verified.

`pinned.tsv` gives each file's address, SHA-256, terms and makers.
"""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from absa_fl.core import events
from absa_fl.core.errors import AbsaError, first_line
from absa_fl.core.files import sha256_of

SAMPLE = Path(__file__).parent / "sample"
DOWNLOAD_COMMAND = "absa-fl simulate --download --out runs/benchmarks"

# Each benchmark's train and test file.
BENCHMARKS = {
    "LAP14": ("semeval14/Laptops_Train.xml.seg", "semeval14/Laptops_Test_Gold.xml.seg"),
    "REST14": ("semeval14/Restaurants_Train.xml.seg", "semeval14/Restaurants_Test_Gold.xml.seg"),
    "TWITTER": ("acl-14-short-data/train.raw", "acl-14-short-data/test.raw"),
}
# For `--find-aspects`: SemEval's whole train and test file, and the folder of ASTE's triplets.
# TWITTER is not among these. It marks one target in each tweet, and would add no spans.
SPAN_BENCHMARKS = {
    "LAP14": ("semeval14/Laptop_Train_v2.xml", "semeval14/Laptops_Test_Gold.xml", "aste_v2/14lap"),
    "REST14": (
        "semeval14/Restaurants_Train_v2.xml",
        "semeval14/Restaurants_Test_Gold.xml",
        "aste_v2/14res",
    ),
}

Group = Literal["benchmarks", "spans", "small_sites", "topic_corpus"]

_FOLDERS: dict[Group, tuple[str, ...]] = {
    "benchmarks": ("benchmarks/",),
    "spans": ("spans/semeval14/", "spans/aste_v2/"),
    "small_sites": ("spans/dmaste/", "quads/oats/coursera/"),
    "topic_corpus": ("topic_corpus/",),
}


@dataclass(frozen=True)
class PinnedFile:
    """A public file: its path in the data folder, its path on the host, and its digest."""

    name: str
    address: str
    sha256: str

    def is_intact(self, folder: Path) -> bool:
        file = folder / self.name
        return file.is_file() and sha256_of(file) == self.sha256


class Credit(NamedTuple):
    """Who made some public data, which repository it is fetched from, and its terms there."""

    made_by: str
    repository: str
    terms: str


def pinned_files(group: Group) -> list[PinnedFile]:
    return pinned_named(_FOLDERS[group])


def pinned_named(paths: Iterable[str]) -> list[PinnedFile]:
    """Return these files of the data folder, and those in these of its folders."""
    return [
        PinnedFile(
            row["file"], "{github_repo}/{commit}/{path_in_repo}".format(**row), row["sha256"]
        )
        for row in _pinned_rows(paths)
    ]


def credits_of(paths: Iterable[str]) -> list[Credit]:
    """Return the credits of these files and folders of the data folder, each once."""
    credits = (
        Credit(row["made_by"], row["github_repo"], row["terms"]) for row in _pinned_rows(paths)
    )
    return list(dict.fromkeys(credits))


def is_present(group: Group, folder: Path) -> bool:
    return are_present(pinned_files(group), folder)


def are_present(files: list[PinnedFile], folder: Path) -> bool:
    """Return whether the files are all there. To have only some is an error."""
    if not any((folder / file.name).exists() for file in files):
        return False
    faults = [
        f"{file.name} is {'damaged' if (folder / file.name).exists() else 'missing'}"
        for file in files
        if not file.is_intact(folder)
    ]
    if faults:
        raise AbsaError(f"In {folder}, {'; '.join(faults)}. Add --download to fetch good copies.")
    return True


def fetch(files: list[PinnedFile], folder: Path, host: str) -> None:
    """Fetch what is missing or damaged. A file takes its place only once its SHA-256 matches."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    for file in files:
        if file.is_intact(folder):
            continue
        url, target = f"{host}/{file.address}", folder / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        events.info(f"Downloading {file.name}")
        try:
            pooch.retrieve(url, f"sha256:{file.sha256}", fname=target.name, path=target.parent)
        except ValueError as error:
            raise AbsaError(
                f"{url} did not give the pinned file ({first_line(error)}), so nothing was kept. "
                "Try again, or name another host in ABSA_FL_MIRROR."
            ) from error
        except OSError as error:
            raise AbsaError(
                f"Could not download {url} ({first_line(error)}). "
                f"Check the connection and try again, or copy the file to {target}."
            ) from error


def _pinned_rows(paths: Iterable[str]) -> list[dict[str, str]]:
    table = (Path(__file__).parent / "pinned.tsv").read_text(encoding="utf-8").splitlines()
    starts = tuple(paths)
    return [row for row in csv.DictReader(table, delimiter="\t") if row["file"].startswith(starts)]
