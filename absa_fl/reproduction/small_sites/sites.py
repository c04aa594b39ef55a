"""The sites' data folders, which are cut from the eight domains of DMASTE (Xu et al. 2023)."""

from collections.abc import Sequence
from pathlib import Path

from absa_fl.data.pinned import is_present
from absa_fl.errors import AbsaError
from absa_fl.runtime.environment import data_folder
from absa_fl.storage.files import write_text

DOMAINS = ("beauty", "book", "electronics", "fashion", "grocery", "home", "pet", "toy")
REVIEWS = 150  # At each site.


def domain_folder(domain: str) -> Path:
    return data_folder() / "spans" / "dmaste" / domain


def check_present() -> None:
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
