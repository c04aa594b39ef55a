"""The labelled texts that the base model learns from: the bundled corpus, and public reviews.

No test file is read, and a public set's dev file serves as its test split. DMASTE's books,
groceries, pets and toys, and Coursera are left out, so that they can score the base on new trades.
"""

from pathlib import Path
from typing import NamedTuple

from absa_fl.data.categories import Categories, read_categories
from absa_fl.data.datasets import DataSet, node_part
from absa_fl.data.document import SPLITS, Document, Split
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import PinnedFile, are_present, pinned_named

CORPUS = Path(__file__).parent / "corpus"
# It lists the `short_digest` of each sentence that a benchmark has too, and benchmarks/overlaps.py
# writes it. It is fixed, since a base that read the benchmarks would depend on the nodes' data.
OVERLAPS = Path(__file__).parent / "public_overlaps.txt"
_DEV_SHARE = 0.03
# The public sets are far larger, and about few trades. They would drown the corpus.
_CORPUS_REPEATS = 3


class PublicSet(NamedTuple):
    """A public data set's files in the data folder, and how many of its texts are trained on."""

    train: str
    dev: str | None
    most_texts: int | None = None


PUBLIC_SETS = {
    **{
        f"DMASTE {name}": PublicSet(
            f"spans/dmaste/{name}/train.txt", f"spans/dmaste/{name}/dev.txt"
        )
        for name in ("beauty", "electronics", "fashion", "home")
    },
    "MAMS": PublicSet("spans/mams/train.xml", "spans/mams/val.xml"),
    "ACOS laptops": PublicSet("quads/acos/laptop/train.tsv", "quads/acos/laptop/dev.tsv"),
    "ACOS restaurants": PublicSet(
        "quads/acos/restaurant/train.tsv", "quads/acos/restaurant/dev.tsv"
    ),
    "OATS food": PublicSet("quads/oats/food/train.txt", "quads/oats/food/dev.txt"),
    "OATS hotels": PublicSet("quads/oats/hotels/train.txt", "quads/oats/hotels/dev.txt"),
    "FSQP": PublicSet("quads/fsqp/train.txt", None),  # Its dev file has other categories.
    # Its aspects are marked unlike the others', so it gives little more than its categories.
    "Phones": PublicSet("quads/phone/train.txt", "quads/phone/dev.txt", 1500),
    "Shoes": PublicSet("quads/shoes/train.txt", "quads/shoes/dev.txt"),
}


def public_files() -> list[PinnedFile]:
    """Return what `--download` fetches for the base."""
    names = (name for public in PUBLIC_SETS.values() for name in (public.train, public.dev))
    return pinned_named(filter(None, names))


def has_public_sets(folder: Path) -> bool:
    """Return whether the data `folder` has the public sets. To have only some is an error."""
    # DMASTE and MAMS alone may be there for another purpose.
    return (folder / "quads/oats").exists() and are_present(public_files(), folder)


def trade_lists() -> dict[str, Categories]:
    """Return the categories of each trade in the bundled corpus."""
    return {file.stem: read_categories(file) for file in sorted(CORPUS.glob("trades/*.toml"))}


def base_datasets(folder: Path | None) -> list[DataSet]:
    """Return the corpus, and the public sets in the data `folder` if one is given."""
    overlaps = frozenset(OVERLAPS.read_text(encoding="ascii").split())
    corpus = DataSet(
        "corpus",
        {split: CORPUS / f"{split}.csv" for split in SPLITS},
        ReadOptions(columns={"person": "trade"}, unmarked="no-aspect"),
        whole_texts=True,
        lists=trade_lists(),
        repeats=_CORPUS_REPEATS if folder else 1,
        left_out=overlaps,
    )
    if folder is None:
        return [corpus]

    def dataset(name: str, public: PublicSet) -> DataSet:
        files: dict[Split, Path] = {"train": folder / public.train}
        return DataSet(
            name,
            files | ({"test": folder / public.dev} if public.dev else {}),
            dev_share=_DEV_SHARE,
            whole_texts=True,
            most_texts=public.most_texts,
            left_out=overlaps,
        )

    return [corpus, *map(dataset, PUBLIC_SETS, PUBLIC_SETS.values())]


def corpus_sentences() -> list[Document]:
    """Return the corpus's training rows, each with its trade's categories."""
    return node_part(base_datasets(None), 0, 1)["corpus"]["train"]
