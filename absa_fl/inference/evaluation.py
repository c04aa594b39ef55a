"""A model's scores on labelled data. Of its own training file, only held-out rows count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.datasets import DataSet, dataset_at, divided, read_examples, read_files
from absa_fl.data.document import (
    HELD_OUT_SHARE,
    SPLITS,
    Document,
    Example,
    Split,
    opposed,
    polarity_examples,
    pooling_warnings,
)
from absa_fl.data.labelled import LabelledFile, count_lines, label_texts
from absa_fl.data.options import ReadOptions
from absa_fl.data.provenance import recognised
from absa_fl.data.reviews import Review
from absa_fl.data.rows import AnnotatedText, Row
from absa_fl.data.splits import HoldOut, Shares, hold_out
from absa_fl.inference.results import FileScores, FoundAspect, FoundFileScores, remedy_for
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.found import Found
from absa_fl.tasks.metrics import ExtractionScores, GoldSpans, Scores
from absa_fl.tasks.polarity import POLARITY

# MERGED absa_fl.prediction.span_evaluation:
# The scores of a model that finds aspects, on a labelled file.

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.inference.finder import AspectFinder


def with_matches(
    scores: FileScores, texts: Sequence[Document], finder: "AspectFinder"
) -> FoundFileScores:
    """Add to the polarity's `scores` how well `extract` finds the marks of `texts`."""
    complete = [one for one in texts if one.complete]
    counts = count_matches(complete, finder).sum(axis=0)
    matches = ExtractionScores.of_counts(np.array(scores.confusion), counts, finder.threshold)
    if left_out := len(texts) - len(complete):
        scores.warnings.append(
            f"{left_out:,} of the {len(texts):,} texts have incomplete marks or a skipped one, so "
            "they count only for polarity."
        )
    return FoundFileScores(**vars(scores) | vars(matches))


def count_matches(texts: Sequence[Document], finder: "AspectFinder") -> Ints:
    """Return each text's right, predicted and gold terms, pairs and triplets, [texts, 3, 3]."""
    results = finder.extract(Review(Row(0, one.text)) for one in texts)
    gold, rows = GoldSpans.of(texts, [_InCharacters()] * len(texts)), np.arange(len(texts))
    found = _found(one.aspects for one in results)
    return gold.counts_by(rows, rows, found, np.array([finder.threshold]))[:, 0]


class _InCharacters:
    """Whole texts are compared by their characters, so every span stays as it is."""

    def exactly(self, span: tuple[int, int]) -> tuple[int, int]:
        return span

    def owned(self, text: Document) -> tuple[int, int]:
        return 0, len(text.text)


def _found(by_text: Iterable[Sequence[FoundAspect]]) -> Found:
    aspects = [(row, one) for row, own in enumerate(by_text) for one in own]
    opinions = [(index, *span) for index, (_, one) in enumerate(aspects) for span in one.opinions]
    return Found(
        np.array([(row, *one.span) for row, one in aspects], dtype=np.int64).reshape(-1, 3),
        np.array([one.confidence for _, one in aspects]),
        np.array([[*one.decision.probabilities.values()] for _, one in aspects]).reshape(-1, 3),
        np.array(opinions, dtype=np.int64).reshape(-1, 3),
    )


# MERGED absa_fl.prediction.evaluation:
# (the docstring above is this part's)

if TYPE_CHECKING:  # It imports torch, and a fault in a file should show before that.
    from absa_fl.inference.predictor import Predictor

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
    files: dict[Split, LabelledFile]
    split: Chosen | None  # None leaves it to what the model has learnt from.
    examples: list[Example]  # Those of its one file or of its train file, row by row.

    def part(self, split: Chosen) -> Sequence[Document]:
        rows = {name: file.documents for name, file in self.files.items()}
        return [*chain(*rows.values())] if split == "all" else divided(self.dataset, rows)[split]


def labelled_files(
    path: Path, options: ReadOptions, split: str | None, rule: HoldOut, whole_texts: bool
) -> LabelledData:
    """Read a file or a data folder."""
    dataset = dataset_at(path, options, rule, whole_texts)
    examples = read_examples(dataset)["train"]
    chosen = _split_named("test" if split is None and path.is_dir() else split)
    return LabelledData(dataset, read_files(dataset), chosen, examples)


def labelled_texts(
    given: Iterable[AnnotatedText],
    name: str,
    options: ReadOptions,
    split: str | None,
    rule: HoldOut,
    whole_texts: bool,
) -> LabelledData:
    """Read a data frame or a program's records, which errors call `name`."""
    texts = list(given)
    mentions = label_texts(texts, options, name=name)
    file = label_texts(texts, options, whole_texts, name) if whole_texts else mentions
    dataset = DataSet(name, {"train": Path(name)}, options, hold_out=rule, whole_texts=whole_texts)
    return LabelledData(dataset, {"train": file}, _split_named(split), mentions.examples)


def evaluate(
    predictor: "Predictor",
    data: LabelledData,
    threshold: float | None = None,
    counting: Counting = nullcontext,
) -> FileScores:
    """Score a model. An aspect that its text lacks counts too, so that models can be compared."""
    from absa_fl.inference.finder import AspectFinder

    finds = predictor.bundle.extraction or threshold is not None
    finder = AspectFinder(predictor.bundle, threshold) if finds else None
    probabilities_of = _remembering(predictor, counting)
    split: Chosen = data.split or "all"
    warnings = [file.warning for file in data.files.values() if file.warning]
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
    file = data.files.get(split if split in SPLITS else "train", data.files["train"])
    scores = FileScores(
        **vars(polarity_scores(examples, probabilities)),
        polarities=list(POLARITY.classes),
        calibration_error=calibration_error(probabilities, labels),
        examples=len(labels),
        split=split,
        skipped=count_lines([file.skipped]) | unreadable,
        warnings=[*warnings, *_warnings(examples, predictor)],
    )
    return with_matches(scores, rows, finder) if finder else scores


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
    by_text = {one.text: chance for one, chance in [*zip(examples, chances, strict=True)][::-1]}
    shares: Shares = {"dev": HELD_OUT_SHARE, "test": HELD_OUT_SHARE}
    parts = hold_out([Document(one.text) for one in examples], shares, dataset.hold_out)
    train, test = ([by_text[text[0].text] for text in parts[name]] for name in ("train", "test"))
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
    rows: Sequence[Document], predictor: "Predictor"
) -> tuple[list[Document], dict[str, int]]:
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
