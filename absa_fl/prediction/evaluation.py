"""A model's scores on a labelled file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.config.choices import Pooling
from absa_fl.data.datasets import dataset_at, read_files, read_splits
from absa_fl.data.example import SPLITS, Example
from absa_fl.data.labelled import count_lines
from absa_fl.data.opposed import opposed, pooling_warnings
from absa_fl.data.options import ReadOptions
from absa_fl.errors import AbsaError
from absa_fl.prediction.results import FileScores
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.metrics import Scores
from absa_fl.tasks.polarity import POLARITY


class LabelledExamples(NamedTuple):
    examples: list[Example]
    skipped: dict[str, int]  # The rows of their file that were left out, by reason.


def examples_in(path: Path, options: ReadOptions, split: str | None) -> LabelledExamples:
    """Read all of a file, the test split of a folder, or the `split` that training would make."""
    dataset = dataset_at(path, options)
    files = read_files(dataset)
    if split is None and not path.is_dir():
        return LabelledExamples(files["train"].examples, count_lines([files["train"].skipped]))
    for name in SPLITS:
        if name == (split or "test").strip().lower():
            skipped = count_lines([files.get(name, files["train"]).skipped])
            return LabelledExamples(read_splits(dataset)[name], skipped)
    raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")


def evaluation(
    examples: list[Example], probabilities: Floats, skipped: dict[str, int], pooling: Pooling
) -> FileScores:
    """Score the `probabilities` [examples, 3] of a model with this `pooling`."""
    labels = np.array([example.label for example in examples])
    confusion = POLARITY.statistics(probabilities, labels, np.ones_like(labels))
    return FileScores(
        **vars(Scores.of(confusion)),
        polarities=list(POLARITY.classes),
        calibration_error=calibration_error(probabilities, labels),
        examples=len(examples),
        skipped=skipped,
        warnings=pooling_warnings(opposed(examples), pooling),
    )
