"""A model's scores on labelled data. Of its own training file, only held-out rows count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from absa_fl.core.arrays import Floats, Ints
from absa_fl.core.errors import AbsaError
from absa_fl.data.aspects import Span
from absa_fl.data.conventions import Conventions
from absa_fl.data.datasets import DataSet, dataset_at, divided, read_examples, read_files
from absa_fl.data.document import (
    HELD_OUT_SHARE,
    POLARITIES,
    SPLITS,
    Document,
    Example,
    Split,
    count_opposed,
    polarity_examples,
    pooling_warnings,
)
from absa_fl.data.labelled import LabelledFile, count_lines, label_texts
from absa_fl.data.options import ReadOptions
from absa_fl.data.provenance import matching_files
from absa_fl.data.rows import AnnotatedText, Row
from absa_fl.data.splits import HoldOut, Shares, hold_out
from absa_fl.inference.finder import AspectFinder
from absa_fl.inference.predictor import Predictor
from absa_fl.inference.results import ExtractedText, remedy_for
from absa_fl.tasks.base import POLARITY, Task
from absa_fl.tasks.calibration import calibration_error
from absa_fl.tasks.extraction import Statistics
from absa_fl.tasks.found import NO_SPAN, WHOLE_COLUMNS, Found
from absa_fl.tasks.metrics import COUNTS_SHAPE, USUAL_THRESHOLD, GoldSpans, Scores

# Takes the examples and their number, and yields them in a form that shows the progress.
_Counting = Callable[[list[Example], int], AbstractContextManager[Iterable[Example]]]
_Probabilities = Callable[[Sequence[Example]], Floats]
_SplitOrAll = Split | Literal["all"]

_FALSE_ALARMS = 0.001  # The chance that a new file is taken for one that the model has learnt.


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on labelled data, with an account of what was scored."""

    scores: Scores
    polarities: list[str]
    calibration_error: float
    examples: int
    split: _SplitOrAll
    skipped: dict[str, int]
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        account = dict(vars(self))
        del account["scores"]
        return self.scores.to_json() | account


class LabelledData(NamedTuple):
    """Labelled files, a data frame or records, before any split is taken."""

    dataset: DataSet
    files: dict[Split, LabelledFile]
    split: _SplitOrAll | None  # None leaves it to what the model has learnt from.
    examples: list[Example]  # Those of its one file or of its train file, row by row.

    def documents(self, split: _SplitOrAll) -> Sequence[Document]:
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
    texts: Sequence[AnnotatedText],
    name: str,
    options: ReadOptions,
    split: str | None,
    rule: HoldOut,
    whole_texts: bool,
) -> LabelledData:
    """Read a data frame or a program's records, which errors call `name`."""
    mentions = label_texts(texts, options, name=name)
    file = label_texts(texts, options, whole_texts, name) if whole_texts else mentions
    dataset = DataSet(name, {"train": Path(name)}, options, hold_out=rule, whole_texts=whole_texts)
    return LabelledData(dataset, {"train": file}, _split_named(split), mentions.examples)


def score_model(
    predictor: Predictor,
    data: LabelledData,
    threshold: float | None = None,
    counting: _Counting = lambda examples, _: nullcontext(examples),
) -> Evaluation:
    """Score a model of either task, from the statistics that a node would report in training.

    An aspect that its text lacks counts too, so that models can be compared.
    """
    finds_aspects = predictor.model.extraction or threshold is not None
    finder = AspectFinder(predictor.model, threshold) if finds_aspects else None
    probabilities_of = _remembering(predictor, counting)
    split: _SplitOrAll = data.split or "all"
    warnings = [file.warning for file in data.files.values() if file.warning]
    if not data.split and (
        unseen := unseen_split(predictor, data.dataset, data.examples, probabilities_of)
    ):
        split, rule = unseen
        data = data._replace(dataset=replace(data.dataset, hold_out=rule))
        warnings.append(
            f"The model has learnt from these rows, so only those that training held out as "
            f"{split} are scored. --split all scores every row."
        )
    documents, unreadable = _readable(data.documents(split), predictor)
    task, examples = predictor.task, polarity_examples(documents)
    probabilities = probabilities_of(examples)
    statistics = _statistics(task, examples, probabilities)
    if finder:
        conventions = Conventions.of(data.documents("all"), data.dataset.categories)
        documents, finder = filed_as_labelled(documents, conventions, finder)
        # The finder has applied its threshold, so these counts stand for every threshold.
        matches = np.broadcast_to(count_matches(documents, finder).sum(axis=0), COUNTS_SHAPE)
        statistics = Statistics(len(documents), statistics, matches).vector()
    file = data.files.get(split if split in SPLITS else "train", data.files["train"])
    return Evaluation(
        scores=task.scores([statistics], [0], finder.threshold if finder else USUAL_THRESHOLD),
        polarities=list(task.classes),
        calibration_error=calibration_error(probabilities, _labels(examples)),
        examples=len(examples),
        split=split,
        skipped=count_lines([file.skipped]) | unreadable,
        warnings=[*warnings, *_warnings(documents, predictor)],
    )


def polarity_scores(examples: Sequence[Example], probabilities: Floats) -> Scores:
    return Scores.of(_statistics(POLARITY, examples, probabilities))


def filed_as_labelled(
    documents: Sequence[Document], conventions: Conventions, finder: AspectFinder
) -> tuple[list[Document], AspectFinder]:
    """Return the texts with what their file marks, and a finder that has that file's categories.

    A model that reads no categories is not scored on them.
    """
    if not finder.reads_categories:
        conventions = replace(conventions, categories=(), files_aspects=False)
    return [*map(conventions.applied_to, documents)], finder.with_categories(conventions.categories)


def count_matches(documents: Sequence[Document], finder: AspectFinder) -> Ints:
    """Return each text's right, predicted and gold number of each of `MATCHES`: [texts, 6, 3].

    `filed_as_labelled` prepares the `documents` and the `finder`.
    The model need not read a text whose marks can score nothing.
    """
    texts = (
        text.text if text.complete or text.all_opinions or text.categories else ""
        for text in documents
    )
    results = list(finder.extract(Row(0, text) for text in texts))
    found = _as_arrays(results, [document.categories for document in documents])
    gold = GoldSpans.of(documents, [_InCharacters()] * len(documents))
    rows = np.arange(len(documents))
    return gold.counts_by(rows, rows, found, np.array([finder.threshold]))[:, 0]


def unseen_split(
    predictor: Predictor,
    dataset: DataSet,
    examples: Sequence[Example],
    probabilities_of: _Probabilities,
) -> tuple[Split, HoldOut] | None:
    """If the model has learnt from these examples, return its unseen split and that split's rule.

    The model's record shows that, or else its being far surer of training rows than of test rows.
    """
    if known := matching_files(examples, predictor.model.known_files()):
        (split, rule), *others = {(file.held_out, file.rule) for file in known}
        if split and not others:
            return split, rule
        raise AbsaError(
            f"{dataset.files['train']}: the model has learnt from these rows, and none of them "
            "is known to be held out. Its run's report has the true scores. Name a test file, or "
            "to score these rows all the same, give `absa-fl evaluate` --split all."
        )

    from scipy.stats import mannwhitneyu  # Slow to import.

    of_true_label = probabilities_of(examples)[np.arange(len(examples)), _labels(examples)]
    # A text counts once, by its first example, as its examples are not independent.
    by_text: dict[str, float] = {}
    for example, probability in zip(examples, of_true_label, strict=True):
        by_text.setdefault(example.text, probability)
    shares: Shares = {"dev": HELD_OUT_SHARE, "test": HELD_OUT_SHARE}
    parts = hold_out([Document(example.text) for example in examples], shares, dataset.hold_out)
    train, test = ([by_text[text[0].text] for text in parts[name]] for name in ("train", "test"))
    if train and test and mannwhitneyu(train, test, alternative="greater")[1] < _FALSE_ALARMS:
        return "test", dataset.hold_out
    return None


def _labels(examples: Sequence[Example]) -> Ints:
    return np.array([example.label for example in examples], dtype=np.int64)


def _statistics(task: Task, examples: Sequence[Example], probabilities: Floats) -> Ints:
    labels = _labels(examples)
    return task.statistics(probabilities, labels, np.ones_like(labels))


class _InCharacters:
    """Whole texts are compared by their characters, so every span stays as it is."""

    def exactly(self, span: Span) -> Span:
        return span

    def owned(self, text: Document) -> Span:
        return 0, len(text.text)


def _as_arrays(results: Sequence[ExtractedText], lists: Sequence[Sequence[str]]) -> Found:
    """Return what was found in texts that have these `lists` of categories."""
    whole = [
        (
            *(row, 0, *(opinion.aspect or NO_SPAN), *(opinion.words or NO_SPAN)),
            POLARITIES.index(opinion.polarity),
            names.index(opinion.category) if opinion.category in names else -1,
        )
        for row, (text, names) in enumerate(zip(results, lists, strict=True))
        for opinion in text.opinions
    ]
    spans = [(row, *aspect.span) for row, text in enumerate(results) for aspect in text.aspects]
    aspects = [aspect for text in results for aspect in text.aspects]
    opinions = [(index, *span) for index, aspect in enumerate(aspects) for span in aspect.opinions]
    probabilities = [[*aspect.decision.probabilities.values()] for aspect in aspects]
    return Found(
        np.array(spans, dtype=np.int64).reshape(-1, 3),
        np.array([aspect.confidence for aspect in aspects]),
        np.array(probabilities).reshape(-1, len(POLARITY.classes)),
        np.array(opinions, dtype=np.int64).reshape(-1, 3),
        np.array(whole, dtype=np.int64).reshape(-1, WHOLE_COLUMNS),
        np.array([opinion.confidence for text in results for opinion in text.opinions]),
    )


def _remembering(predictor: Predictor, counting: _Counting) -> _Probabilities:
    """Return a function that does as `predictor.probabilities`, and asks nothing twice."""
    known: dict[Example, Floats] = {}

    def probabilities_of(examples: Sequence[Example]) -> Floats:
        new = [example for example in dict.fromkeys(examples) if example not in known]
        with counting(new, len(new)) as counted:
            known.update(zip(new, predictor.probabilities(counted), strict=True))
        rows = [known[example] for example in examples]
        return np.reshape(rows, (-1, len(predictor.task.classes)))

    return probabilities_of


def _readable(
    rows: Sequence[Document], predictor: Predictor
) -> tuple[list[Document], dict[str, int]]:
    """Return the rows that the model can read, and the number of the others by reason."""
    reasons = [predictor.why_unreadable(row.text) for row in rows]
    counts = Counter(filter(None, reasons))
    if rows and all(reasons):
        ((reason, _),) = counts.most_common(1)
        raise AbsaError(f"The texts are {reason}. {remedy_for(reason)}")
    return [row for row, why in zip(rows, reasons, strict=True) if not why], dict(counts)


def _split_named(split: object) -> _SplitOrAll | None:
    names: tuple[_SplitOrAll, ...] = (*SPLITS, "all")
    for name in names:
        if name == str(split).strip().lower():
            return name
    if split is not None:
        raise AbsaError(f"There is no split {split!r}. Choose from {', '.join(names)}.")
    return None


def _warnings(documents: Sequence[Document], predictor: Predictor) -> list[str]:
    """Say where the scores may differ from what `predict` and `extract` would give."""
    examples = [
        replace(example, **vars(predictor.in_context(example)))
        for example in polarity_examples(documents)
    ]
    warnings = pooling_warnings(count_opposed(examples), predictor.model.pooling)
    absent = sum(example.start is None for example in examples)
    if absent and not predictor.learnt_from.absent_aspects:
        warnings.append(
            f"The aspect is not in its text in {absent:,} of the examples, and this model learnt "
            "from no such example. They are scored here, but `predict` skips them."
        )
    incomplete = sum(not document.complete for document in documents)
    if incomplete and predictor.model.extraction:
        warnings.append(
            f"{incomplete:,} of the {len(documents):,} texts have incomplete marks or a skipped "
            "one, so they count only for polarity."
        )
    return warnings
