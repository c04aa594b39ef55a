"""A model's scores on a labelled file."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data.annotated import AnnotatedText
from absa_fl.data.check import unknown_labels
from absa_fl.data.datasets import DataSet, dataset_at, divided, read_files, read_splits
from absa_fl.data.example import SPLITS, Example, Split
from absa_fl.data.frames import FRAME, FrameSource
from absa_fl.data.hold_out import HoldOut, Item
from absa_fl.data.labelled import count_lines, label_rows
from absa_fl.data.labels import unknown_advice
from absa_fl.data.marked_datasets import read_marked_files, read_marked_splits
from absa_fl.data.marked_files import mark_texts
from absa_fl.data.marked_text import MarkedText, polarity_examples
from absa_fl.data.opposed import opposed, pooling_warnings
from absa_fl.data.options import ReadOptions
from absa_fl.data.source import LABELLED
from absa_fl.errors import AbsaError
from absa_fl.prediction.notes import REMEDIES, UNREADABLE
from absa_fl.prediction.results import FileScores
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.metrics import Scores
from absa_fl.tasks.polarity import POLARITY

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from pandas import DataFrame

    from absa_fl.prediction.predictor import Predictor


class LabelledExamples(NamedTuple):
    examples: list[Example]
    skipped: dict[str, int]  # The rows of their file that were left out, by reason.
    warnings: Sequence[str] = ()  # About those rows.
    texts: list[MarkedText] | None = None  # Their whole texts, for a model that finds aspects.


def examples_in(
    path: Path, options: ReadOptions, split: str | None, rule: HoldOut, marked: bool = False
) -> LabelledExamples:
    """Read all of a file, the test split of a folder, or the `split` that `rule` makes.

    If `marked`, the whole texts are read, with those that have no aspect.
    """
    dataset = dataset_at(path, options, rule)
    files, unknown = read_files(dataset), unknown_labels(dataset)
    whole = split is None and not path.is_dir()
    name = "train" if whole else _split_named(split or "test")
    in_file: Split = name if name in files else "train"
    if marked:
        read = read_marked_files(dataset)[in_file]
        texts = read.texts if whole else read_marked_splits(dataset)[name]
        return LabelledExamples(
            polarity_examples(texts), count_lines([read.skipped]), unknown, texts
        )
    examples = files[name].examples if whole else read_splits(dataset)[name]
    return LabelledExamples(examples, count_lines([files[in_file].skipped]), unknown)


def examples_in_frame(
    frame: "DataFrame", options: ReadOptions, split: str | None, rule: HoldOut, marked: bool
) -> LabelledExamples:
    """Do as `examples_in` for a data frame."""
    texts = list(FrameSource(frame, options, LABELLED).texts())
    read = label_rows((row for text in texts for row in text.rows()), options, FRAME)
    unknown = [unknown_advice(FRAME, read.unknown, options.labels)] if read.unknown else []

    def part(items: list[Item]) -> list[Item]:
        if split is None:
            return items
        dataset = DataSet(FRAME, {"train": Path(FRAME)}, hold_out=rule)
        return divided(dataset, {"train": items})[_split_named(split)]

    if not marked:
        return LabelledExamples(part(read.examples), count_lines([read.skipped]), unknown)
    whole, skipped = mark_texts(texts, options)
    whole = part(whole)
    return LabelledExamples(polarity_examples(whole), count_lines([skipped]), unknown, whole)


def examples_given(
    texts: Iterable[AnnotatedText], options: ReadOptions, marked: bool
) -> LabelledExamples:
    """Do as `examples_in` for the records of a Python program."""
    if marked:
        whole, skipped = mark_texts(texts, options)
        return LabelledExamples(polarity_examples(whole), count_lines([skipped]), texts=whole)
    read = label_rows((row for text in texts for row in text.rows()), options)
    return LabelledExamples(read.examples, count_lines([read.skipped]))


def _split_named(split: object) -> Split:
    for name in SPLITS:
        if name == str(split).strip().lower():
            return name
    raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(SPLITS)}.")


def evaluation(
    labelled: LabelledExamples, probabilities: Floats, predictor: "Predictor"
) -> FileScores:
    """Score the `probabilities` [examples, 3] that `predictor` gave.

    Every example counts, even one that `predict` would skip, so that models can be compared.
    """
    labels = np.array([example.label for example in labelled.examples], dtype=np.int64)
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
