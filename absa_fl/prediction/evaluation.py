"""A model's scores on a labelled file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data.check import unknown_labels
from absa_fl.data.datasets import dataset_at, read_files, read_splits
from absa_fl.data.example import SPLITS, Example
from absa_fl.data.hold_out import HoldOut
from absa_fl.data.labelled import count_lines
from absa_fl.data.opposed import opposed, pooling_warnings
from absa_fl.data.options import ReadOptions
from absa_fl.errors import AbsaError
from absa_fl.prediction.notes import REMEDIES, UNREADABLE
from absa_fl.prediction.results import FileScores
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.metrics import Scores
from absa_fl.tasks.polarity import POLARITY

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.prediction.predictor import Predictor


class LabelledExamples(NamedTuple):
    examples: list[Example]
    skipped: dict[str, int]  # The rows of their file that were left out, by reason.
    warnings: Sequence[str] = ()  # About those rows.


def examples_in(
    path: Path, options: ReadOptions, split: str | None, rule: HoldOut
) -> LabelledExamples:
    """Read all of a file, the test split of a folder, or the `split` that `rule` makes."""
    dataset = dataset_at(path, options, rule)
    files, unknown = read_files(dataset), unknown_labels(dataset)
    if split is None and not path.is_dir():
        whole = files["train"]
        return LabelledExamples(whole.examples, count_lines([whole.skipped]), unknown)
    for name in SPLITS:
        if name == str(split or "test").strip().lower():
            skipped = count_lines([files.get(name, files["train"]).skipped])
            return LabelledExamples(read_splits(dataset)[name], skipped, unknown)
    raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")


def evaluation(
    labelled: LabelledExamples, probabilities: Floats, predictor: "Predictor"
) -> FileScores:
    """Score the `probabilities` [examples, 3] that `predictor` gave.

    Every example counts, even one that `predict` would skip, so that models can be compared.
    """
    labels = np.array([example.label for example in labelled.examples])
    confusion = POLARITY.statistics(probabilities, labels, np.ones_like(labels))
    return FileScores(
        **vars(Scores.of(confusion)),
        polarities=list(POLARITY.classes),
        calibration_error=calibration_error(probabilities, labels),
        examples=len(labels),
        skipped=labelled.skipped,
        warnings=[*labelled.warnings, *_warnings(labelled.examples, predictor)],
    )


def _warnings(examples: list[Example], predictor: "Predictor") -> list[str]:
    read = [replace(one, **vars(predictor.in_context(one))) for one in examples]
    warnings = pooling_warnings(opposed(read), predictor.pooling)
    absent = sum(one.start is None for one in read)
    if absent and not predictor.learnt_absent_aspects:
        warnings.append(
            f"The aspect is not in its text in {absent:,} of the examples, and this model learnt "
            "from no such example. They are scored here, but `predict` skips them."
        )
    if unreadable := sum(not predictor.can_read(one) for one in read):
        warnings.append(
            f"The model's tokenizer cannot read {unreadable:,} of the examples. "
            + REMEDIES[UNREADABLE]
        )
    return warnings
