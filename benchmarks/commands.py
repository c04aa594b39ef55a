"""What the benchmarks that start absa-fl's commands have in common."""

import sys
from pathlib import Path

from absa_fl.data.datasets import DataSet

ABSA_FL = [sys.executable, "-m", "absa_fl"]


def link_node_data(dataset: DataSet, parent: Path) -> Path:
    """Make a folder for a node's `--data`, named after the data set, with links to its files."""
    (folder := parent / dataset.name).mkdir()
    for split, file in dataset.files.items():
        (folder / f"{split}.txt").symlink_to(file)
    return folder
