"""Writes the list of the base's sentences that a benchmark has too, which the base leaves out.

    python -m benchmarks.overlaps

The papers' benchmarks count with all their splits, since a private run trains on them. Of the other
public sets, the test files count, and the dev files of those that the base must not see.
"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from absa_fl.core.environment import data_folder
from absa_fl.data.base_data import OVERLAPS, base_datasets
from absa_fl.data.datasets import find_datasets, read_files
from absa_fl.data.labelled import LabelledFile, read_labelled
from absa_fl.data.options import ReadOptions
from absa_fl.data.sentences import windows
from absa_fl.data.splits import short_digest

_SCORED = (
    "quads/**/test.*",
    "spans/dmaste/*/test.txt",
    "quads/fsqp/dev.txt",
    "quads/oats/coursera/dev.txt",
    *(f"spans/dmaste/{name}/dev.txt" for name in ("book", "grocery", "pet", "toy")),
)


def digests(files: Iterable[LabelledFile]) -> set[str]:
    """Digest the files' texts, and each of their sentences."""
    texts = {document.text for file in files for document in file.documents}
    sentences = {text[slice(*window.span)] for text in texts for window in windows(text)}
    return set(map(short_digest, texts | sentences))


def overlaps(folder: Path) -> set[str]:
    benchmarks = [
        file
        for whole_texts in (False, True)
        for dataset in find_datasets([], folder, whole_texts=whole_texts).datasets
        for file in read_files(dataset).values()
    ]
    scored = [
        read_labelled([path], ReadOptions(), whole_texts=True)[0]
        for pattern in _SCORED
        for path in sorted(folder.glob(pattern))
    ]
    base = [file for dataset in base_datasets(folder) for file in read_files(dataset).values()]
    return digests(base) & digests(benchmarks + scored)


if __name__ == "__main__":
    listed = " ".join(sorted(overlaps(data_folder())))
    OVERLAPS.write_text(textwrap.fill(listed, 100) + "\n", encoding="ascii")
