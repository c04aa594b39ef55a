"""The public labelled texts that a run can start from. They belong to no node."""

from pathlib import Path
from typing import Literal, NamedTuple

from absa_fl.data.document import Document
from absa_fl.data.hold_out import short_digest
from absa_fl.data.labelled import read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.pinned import SAMPLE, is_present, pinned_files
from absa_fl.data.windows import document_windows
from absa_fl.errors import AbsaError

# It lists the `short_digest` of each sentence that a benchmark has too, in any of its splits. It is
# fixed, because a start that followed the benchmarks' files would depend on the nodes' data.
OVERLAPS = Path(__file__).parent / "public_overlaps.txt"
MAMS_DEV = "spans/mams/val.xml"


class PublicFiles(NamedTuple):
    source: Literal["public", "sample"]
    files: list[Path]


def public_files(folder: Path) -> PublicFiles:
    """Return MAMS and DMASTE in the data `folder`, or without them, the bundled sample."""
    # DMASTE alone may be there for another purpose.
    if (folder / "spans/mams").exists() and is_present("public_start", folder):
        return PublicFiles("public", [folder / one.name for one in pinned_files("public_start")])
    return PublicFiles("sample", sorted((SAMPLE / "spans").glob("*/train.*")))


def public_start_files(folder: Path) -> list[Path]:
    """Return the files of `--public-start`, for which the sample cannot stand in.

    MAMS's dev file is left out, so that it can score any model of split mode.
    """
    source, files = public_files(folder)
    if source != "public":
        raise AbsaError(
            f"public-start needs MAMS and DMASTE, which are not in {folder}. Add --download."
        )
    return [file for file in files if file != folder / MAMS_DEV]


def public_sentences(files: list[Path]) -> list[Document]:
    """Return the windows of the files' texts, less those that a benchmark has."""
    overlaps = set(OVERLAPS.read_text(encoding="ascii").split())
    texts = (text for text in _texts(files) if short_digest(text.text) not in overlaps)
    parts = (window for text in texts for window in document_windows(text))
    return [one for one in parts if short_digest(one.text) not in overlaps]


def all_sentences(files: list[Path]) -> list[Document]:
    return [window for text in _texts(files) for window in document_windows(text)]


def _texts(files: list[Path]) -> list[Document]:
    read = (read_labelled([file], ReadOptions(), whole_texts=True)[0] for file in files)
    return [document for file in read for document in file.documents]
