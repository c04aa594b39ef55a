"""A model's scores on labelled data. Of its own training file, only held-out rows count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from absa_fl.arrays import Floats
from absa_fl.data.annotated import AnnotatedText
from absa_fl.data.check import unknown_labels
from absa_fl.data.datasets import DataSet, dataset_at, divided, read_files
from absa_fl.data.example import HELD_OUT_SHARE, SPLITS, Example, Split
from absa_fl.data.hold_out import HoldOut, hold_out
from absa_fl.data.labelled import count_lines, label_rows
from absa_fl.data.labels import unknown_advice
from absa_fl.data.marked_datasets import read_marked_files
from absa_fl.data.marked_files import mark_texts
from absa_fl.data.marked_text import Labelled, MarkedText, polarity_examples
from absa_fl.data.opposed import opposed, pooling_warnings
from absa_fl.data.options import ReadOptions
from absa_fl.data.training_files import recognised
from absa_fl.errors import AbsaError
from absa_fl.prediction.notes import remedy_for
from absa_fl.prediction.results import FileScores
from absa_fl.prediction.span_evaluation import with_matches
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.metrics import Scores
from absa_fl.tasks.polarity import POLARITY

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.prediction.predictor import Predictor

# Takes the examples, and yields them in a form that shows the progress.
Counting = Callable[[list[Example]], AbstractContextManager[Iterable[Example]]]
Chosen = Split | Literal["all"]

_FALSE_ALARMS = 0.001


class Unseen(NamedTuple):
    split: Split
    rule: HoldOut


class LabelledData(NamedTuple):
    """Labelled files, a data frame or records, before any split is taken."""

    dataset: DataSet
    examples: list[Example]  # Those of its one file, or of its train file.
    rows: dict[Split, list[Any]]  # By file: examples, or whole texts with their marks.
    skipped: dict[Split, dict[str, int]]  # The rows that were left out, by file and by reason.
    warnings: Sequence[str]
    split: Chosen | None  # None leaves it to what the model has learnt from.

    def part(self, split: Chosen) -> Sequence[Labelled]:
        if split == "all":
            return [row for held in self.rows.values() for row in held]
        return divided(self.dataset, self.rows)[split]


def labelled_files(
    path: Path, options: ReadOptions, split: str | None, rule: HoldOut, marked: bool
) -> LabelledData:
    """Read a file or a data folder. If `marked`, its rows are whole texts with their marks."""
    dataset = dataset_at(path, options, rule)
    files = read_files(dataset)
    whole = read_marked_files(dataset) if marked else {}
    return LabelledData(
        dataset,
        files["train"].examples,
        {name: whole[name].texts if whole else one.examples for name, one in files.items()},
        {name: count_lines([whole.get(name, one).skipped]) for name, one in files.items()},
        unknown_labels(dataset),
        _split_named("test" if split is None and path.is_dir() else split),
    )


def labelled_texts(
    given: Iterable[AnnotatedText],
    name: str,
    options: ReadOptions,
    split: str | None,
    rule: HoldOut,
    marked: bool,
) -> LabelledData:
    """Do as `labelled_files` for a data frame or a program's records, which errors call `name`."""
    texts = list(given)
    read = label_rows((row for text in texts for row in text.rows()), options, name)
    whole = mark_texts(texts, options, name) if marked else None
    return LabelledData(
        DataSet(name, {"train": Path(name)}, hold_out=rule),
        read.examples,
        {"train": whole.texts if whole else read.examples},
        {"train": count_lines([(whole or read).skipped])},
        [unknown_advice(name, read.unknown, options.labels)] if read.unknown else [],
        _split_named(split),
    )


def evaluate(
    predictor: "Predictor",
    data: LabelledData,
    threshold: float | None = None,
    counting: Counting = nullcontext,
) -> FileScores:
    """Score a model. An aspect that its text lacks counts too, so that models can be compared."""
    from absa_fl.prediction.finder import AspectFinder

    finds = predictor.bundle.extraction or threshold is not None
    finder = AspectFinder(predictor.bundle, threshold) if finds else None
    probabilities_of = _remembering(predictor, counting)
    split: Chosen = data.split or "all"
    warnings = [*data.warnings]
    if not data.split and (
        unseen := unseen_split(predictor, data.dataset, data.examples, probabilities_of)
    ):
        split = unseen.split
        data = data._replace(dataset=replace(data.dataset, hold_out=unseen.rule))
        warnings.append(
            f"The model has learnt from these rows, so only those that training held out as "
            f"{split} are scored. --split all scores every row."
        )
    rows, unreadable = _readable(data.part(split), predictor)
    examples = polarity_examples(rows)
    probabilities = probabilities_of(examples)
    labels = np.array([example.label for example in examples], dtype=np.int64)
    skipped = data.skipped.get(split if split in SPLITS else "train", data.skipped["train"])
    scores = FileScores(
        **vars(polarity_scores(examples, probabilities)),
        polarities=list(POLARITY.classes),
        calibration_error=calibration_error(probabilities, labels),
        examples=len(labels),
        split=split,
        skipped=skipped | unreadable,
        warnings=[*warnings, *_warnings(examples, predictor)],
    )
    texts = [row for row in rows if isinstance(row, MarkedText)]
    return with_matches(scores, texts, finder) if finder else scores


def polarity_scores(examples: Sequence[Example], probabilities: Floats) -> Scores:
    labels = np.array([example.label for example in examples], dtype=np.int64)
    return Scores.of(POLARITY.statistics(probabilities, labels, np.ones_like(labels)))


def unseen_split(
    predictor: "Predictor",
    dataset: DataSet,
    examples: Sequence[Example],
    probabilities_of: Callable[[Sequence[Example]], Floats],
) -> Unseen | None:
    """If the model has learnt from these examples, return the split that it has not seen.

    The model's record shows that, or else its being far surer of training rows than of test rows.
    """
    if known := recognised(examples, predictor.bundle.known_files()):
        (split, rule), *others = {(one.held_out, one.rule) for one in known}
        if split and not others:
            return Unseen(split, rule)
        raise AbsaError(
            f"{dataset.files['train']}: the model has learnt from these rows, and none of them "
            "is known to be held out. Its run's report has the true scores. Name a test file, or "
            "to score these rows all the same, give `absa-fl evaluate` --split all."
        )

    from scipy.stats import mannwhitneyu  # Slow to import.

    chances = probabilities_of(examples)[np.arange(len(examples)), [e.label for e in examples]]
    by_example = dict(zip(examples, chances.tolist(), strict=True))
    parts = hold_out(examples, {"dev": HELD_OUT_SHARE, "test": HELD_OUT_SHARE}, dataset.hold_out)
    train, test = ([by_example[text[0]] for text in parts[name]] for name in ("train", "test"))
    is_surer = (
        train and test and mannwhitneyu(train, test, alternative="greater")[1] < _FALSE_ALARMS
    )
    return Unseen("test", dataset.hold_out) if is_surer else None


def _remembering(
    predictor: "Predictor", counting: Counting
) -> Callable[[Sequence[Example]], Floats]:
    """Return a function that does as `predictor.probabilities`, and asks nothing twice."""
    known: dict[Example, Floats] = {}

    def probabilities_of(examples: Sequence[Example]) -> Floats:
        new = [one for one in dict.fromkeys(examples) if one not in known]
        with counting(new) as counted:
            known.update(zip(new, predictor.probabilities(counted), strict=True))
        return np.reshape([known[one] for one in examples], (-1, len(POLARITY.classes)))

    return probabilities_of


def _readable(
    rows: Sequence[Labelled], predictor: "Predictor"
) -> tuple[list[Labelled], dict[str, int]]:
    """Return the rows that the model can read, and the number of the others by reason."""
    reasons = [predictor.why_unreadable(row.text) for row in rows]
    counts = Counter(filter(None, reasons))
    if rows and all(reasons):
        ((reason, _),) = counts.most_common(1)
        raise AbsaError(f"The texts are {reason}. {remedy_for(reason)}")
    return [row for row, why in zip(rows, reasons, strict=True) if not why], dict(counts)


def _split_named(split: object) -> Chosen | None:
    names: tuple[Chosen, ...] = (*SPLITS, "all")
    for name in names:
        if name == str(split).strip().lower():
            return name
    if split is not None:
        raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(names)}.")
    return None


def _warnings(examples: list[Example], predictor: "Predictor") -> list[str]:
    read = [replace(one, **vars(predictor.in_context(one))) for one in examples]
    warnings = pooling_warnings(opposed(read), predictor.pooling)
    absent = sum(one.start is None for one in read)
    if absent and not predictor.learnt_absent_aspects:
        warnings.append(
            f"The aspect is not in its text in {absent:,} of the examples, and this model learnt "
            "from no such example. They are scored here, but `predict` skips them."
        )
    return warnings
