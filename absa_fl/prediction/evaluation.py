"""A model's scores on a labelled file."""

from pathlib import Path
from typing import Any

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.config.manifest import Pooling
from absa_fl.data.datasets import dataset_at, read_files, read_splits
from absa_fl.data.example import POLARITIES, SPLITS, Example
from absa_fl.data.labelled import count_lines
from absa_fl.data.opposed import opposed, pooling_warnings
from absa_fl.data.options import ReadOptions
from absa_fl.errors import AbsaError
from absa_fl.tasks.calibration import calibration_error


def examples_in(
    path: Path, options: ReadOptions, split: str | None
) -> tuple[list[Example], dict[str, int]]:
    """All of a file, the test split of a folder, or the `split` that training makes of either.
    With them come the skipped rows of the file that they are from."""
    dataset = dataset_at(path, options)
    files = read_files(dataset)
    if split is None and not path.is_dir():
        return files["train"].examples, count_lines([files["train"].skipped])
    for name in SPLITS:
        if name == (split or "test").strip().lower():
            examples = read_splits(dataset)[name]
            return examples, count_lines([files.get(name, files["train"]).skipped])
    raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")


def evaluation(
    examples: list[Example], probabilities: Floats, skipped: dict[str, int], pooling: Pooling
) -> dict[str, Any]:
    from absa_fl.tasks.metrics import (
        scores,  # scikit-learn is slow to import, and a bad file ends first.
    )

    labels = np.array([example.label for example in examples])
    confusion = np.zeros((len(POLARITIES), len(POLARITIES)), dtype=np.int64)
    np.add.at(confusion, (labels, probabilities.argmax(axis=1)), 1)
    return scores(confusion) | {
        "polarities": list(POLARITIES),
        "calibration_error": calibration_error(probabilities, labels),
        "examples": len(examples),
        "skipped": skipped,
        "warnings": pooling_warnings(opposed(examples), pooling),
    }
