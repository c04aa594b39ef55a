"""A run's scores and comparisons as tables and sentences, for the terminal and the report."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from absa_fl.runs.metrics import POOL, Metrics, RunPrivacy
from absa_fl.tasks.comparison import Comparison
from absa_fl.tasks.metrics import COMPLAINTS, MATCHES, ExtractionScores, Scores

OUTSIDE_LABELS = (
    "These scores used outside labels: the model began with weights that had learnt from other "
    "labelled reviews."
)
MARGIN_NOTE = (
    "A gain within the margin can be chance: it is the 95% range for these rows, and another seed "
    "would add to it."
)

_MAX_NAMED_NODES = 2
_MATCH_TITLES = "precision", "recall", "F1"
_OF_ASPECTS, _OF_WHOLE_OPINIONS = MATCHES[:COMPLAINTS], MATCHES[COMPLAINTS:]


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Section(NamedTuple):
    """One question or kind of score, with each data set's figures."""

    title: str
    table: TextTable
    notes: list[str]


def scores_table(metrics: Metrics) -> TextTable:
    """Tabulate each data set's scores with the rows that they rest on, and their means."""
    results = metrics.datasets.values()
    devs, tests = [result.dev for result in results], [result.test for result in results]
    columns = {f"dev {measure(metrics)}": _column(devs, "overall_f1")}
    if metrics.finds_aspects:
        # A short title, to fit 80 characters. Data with categories alone has no aspect to judge.
        columns["macro-F1"] = [test.macro_f1 if test and test.rows else None for test in tests]
        for kind in _OF_ASPECTS:
            columns[kind] = _column(_column(tests, kind), "f1")
    else:
        columns["test accuracy"] = _column(tests, "accuracy")
        columns["test macro-F1"] = _column(tests, "macro_f1")
    if _has_true_scores(metrics):
        columns["true test macro-F1"] = _column(_column(results, "true_test"), "macro_f1")
    if metrics.paper:
        columns["paper macro-F1"] = [*map(metrics.paper.macro_f1.get, metrics.datasets)]

    def row(name: str, dev: Scores | None, test: Scores | None, *scores: float | None) -> list[str]:
        dev_score, *test_scores = map(points, scores)
        return [name, _rows(dev), dev_score, _rows(test), *test_scores]

    rows = [
        row(*cells) for cells in zip(metrics.datasets, devs, tests, *columns.values(), strict=True)
    ]
    if len(rows) > 1:
        rows.append(row("mean", None, None, *map(mean, columns.values())))
    dev_title, *test_titles = columns
    return TextTable(["data set", "dev rows", dev_title, "test rows", *test_titles], rows)


def score_notes(metrics: Metrics) -> list[str]:
    """Return what a reader of the `scores_table` needs to know."""
    notes = []
    if scores := metrics.extraction_scores:
        notes.append(
            "Terms, pairs (with the polarity) and triplets (with an opinion too) are exact-match "
            f"test F1, for aspects with a confidence of at least {scores.threshold:g}. Macro-F1 is "
            "for the true aspects' polarities. F1 alone is that of pairs, or where the marks "
            "allow none, of categories, of complaints, or macro-F1. With both pairs and "
            "categories, dev F1 is the mean of the two."
        )
    return notes + origin_notes(metrics) + paper_notes(metrics)


def origin_notes(metrics: Metrics) -> list[str]:
    """Say where a run's scores come from, if that changes how they are to be read."""
    notes = []
    if privacy_note := _privacy_note(metrics):
        notes.append(privacy_note)
    if metrics.settings.public_start and metrics.data.source == "benchmarks":
        notes.append(OUTSIDE_LABELS)
    return notes


def paper_notes(metrics: Metrics) -> list[str]:
    """Say which of the paper's runs a table's column shows, if it has that column."""
    paper = metrics.paper
    return [f"The paper's column is its headline run: {paper.setting}."] if paper else []


def whole_opinions_section(metrics: Metrics) -> Section | None:
    """Tabulate the test scores of whole opinions, for each data set whose marks allow some."""
    tests = [(name, result.test) for name, result in metrics.datasets.items()]
    rows = [
        [name, *row]
        for name, test in tests
        if isinstance(test, ExtractionScores)
        for row in _match_rows(test, _OF_WHOLE_OPINIONS)
    ]
    if not rows:
        return None
    table = TextTable(["data set", "test score", *_MATCH_TITLES, "to find"], rows)
    notes = whole_opinion_notes({kind for _, kind, *_ in rows}, "sentences")
    return Section("Whole opinions", table, [notes])


def whole_opinion_notes(kinds: Container[str], texts: str) -> str:
    """Explain these `kinds` of score, which were counted in "sentences" or in whole "texts"."""
    notes = {
        "complaints": f"Complaints are the {texts} that have a negative opinion.",
        "categories": f"Categories are the pairs of a category and a polarity that {texts} have.",
        "quads": "Quads need an opinion's aspect, words, category and polarity.",
    }
    return " ".join(note for kind, note in notes.items() if kind in kinds)


def folds_table(metrics: Metrics) -> TextTable | None:
    """Tabulate the scores of `--folds`, unless a comparison with training alone shows them."""
    rows = [
        [name, str(folds.folds), f"{folds.test.rows:,}", points(folds.test.f1)]
        for name, result in metrics.datasets.items()
        if (folds := result.folds) and not folds.comparison
    ]
    header = ["data set", "folds", "rows", f"cross-validated {measure(metrics)}"]
    return TextTable(header, rows) if rows else None


def privacy_table(privacy: RunPrivacy) -> TextTable:
    """Tabulate each guarantee. Nodes that have the same one share a row."""
    names_by_row: dict[tuple[str, ...], list[str]] = {}
    for name, node in privacy.nodes.items():
        epsilon = f"{math.ceil(100 * node.epsilon) / 100:.2f}"
        steps, noise = (
            "-" if value is None else f"{value:,g}" for value in (node.steps, node.noise_multiplier)
        )
        row = node.unit, epsilon, f"{node.limit:g}", f"{node.delta:g}", steps, noise
        names_by_row.setdefault(row, []).append(name)
    header = ["nodes", "for each", "epsilon spent", "limit", "delta", "steps", "noise"]
    rows = [
        [", ".join(names) if len(names) <= _MAX_NAMED_NODES else f"{len(names)} nodes", *row]
        for row, names in names_by_row.items()
    ]
    return TextTable(header, rows)


def matches(scores: ExtractionScores) -> TextTable:
    """Tabulate the exact matches in one file."""
    return TextTable(["exact match", *_MATCH_TITLES, "in the file"], _match_rows(scores, MATCHES))


def comparison_sections(
    metrics: Metrics, size: Callable[[Comparison], str] = lambda comparison: f"{comparison.rows:,}"
) -> list[Section]:
    """Return every comparison that a run has made. `size` writes the number of its rows."""
    results, sections, section = metrics.datasets.items(), [], partial(_section, size)
    if alone := {name: result.alone.comparison for name, result in results if result.alone}:
        how = "on the test rows, from the same start and seed"
        sections.append(section("Was it worth joining?", "alone", "federated", alone, how))
    if earlier := {name: result.earlier.comparison for name, result in results if result.earlier}:
        headings = "Is the new model better?", "earlier", "new"
        if metrics.privacy and not metrics.settings.start_from:
            headings = "What did the private data add?", "start", "private"
        sections.append(section(*headings, earlier, "on the test rows"))
    by_folds = {name: result.folds for name, result in results if result.folds}
    if crossed := {name: folds.comparison for name, folds in by_folds.items() if folds.comparison}:
        how = f"on all rows, by cross-validation in {next(iter(by_folds.values())).folds} folds"
        title = "Was it worth joining, on all rows?"
        sections.append(section(title, "alone", "federated", crossed, how))
    return sections


def scores_sentence(scores: Scores, data: str) -> str:
    """Word the scores on some `data`, as in "On the test data, macro-F1 is ..."."""
    sentence = (
        f"On {data}, macro-F1 is {points(scores.macro_f1)} and accuracy "
        f"{points(scores.accuracy)}, on {scores.rows:,} rows."
    )
    if not isinstance(scores, ExtractionScores):
        return sentence
    if not scores.rows:
        sentence = f"On {data}, no aspect has a polarity to score."
    named = {"Pair": scores.pairs, "Complaint": scores.complaints, "Category": scores.categories}
    more = [f"{name} F1 is {points(match.f1)}." for name, match in named.items() if match]
    return " ".join([sentence, *more])


def verdict_sentence(comparison: Comparison, baseline: str) -> str:
    """Word a comparison, as in "Against training alone: better (macro-F1 ...)."."""
    verdict = (
        f"Against {baseline}: {comparison.verdict} ({comparison.measure} "
        f"{points(comparison.score)} against {points(comparison.baseline)} on {comparison.rows:,} "
        f"rows, with a margin of {100 * comparison.margin:.1f})."
    )
    return f"{verdict} {caveats(comparison)}".rstrip()


def caveats(comparison: Comparison) -> str:
    """Say how many rows would do, and which classes the score leaves out."""
    sentences = []
    if comparison.rows_needed and comparison.gain_sought:
        sentences.append(
            f"About {comparison.rows_needed:,} rows would show a difference of "
            f"{100 * comparison.gain_sought:.0f} points."
        )
    if not (comparison.baseline or comparison.score):
        sentences.append("Neither model gets any of these rows right, so more rows would not help.")
    if len(missing := comparison.missing_classes) > 1:
        sentences.append(
            f"No row is {' or '.join(missing)}, so a model that gives one answer to everything "
            "would score best. Add rows of another class."
        )
    elif missing:
        sentences.append(f"No row is {missing[0]}, so macro-F1 here leaves that class out.")
    return " ".join(sentences)


def kept_epoch(metrics: Metrics) -> str:
    """Say which epoch's weights the model has."""
    if metrics.privacy:
        return "A private run keeps its last weights, and its probabilities are not calibrated."
    if metrics.had_dev_data:
        return f"Epoch {metrics.best_epoch} had the best mean dev F1."
    return "Without dev data, the last epoch is kept and the probabilities are not calibrated."


def measure(metrics: Metrics) -> str:
    """Name the score that has chosen the epoch."""
    return "F1" if metrics.finds_aspects else "macro-F1"


def points(score: float | None) -> str:
    """Write 0.7241 as 72.41, and the missing score of a node that was away as a dash."""
    return "-" if score is None else f"{100 * score:.2f}"


def mean(column: Sequence[float | None]) -> float | None:
    """Return the mean of a column, unless one of its scores is missing."""
    known = [score for score in column if score is not None]
    return fmean(known) if len(known) == len(column) else None


def signed(gain: float) -> str:
    """Write 0.0123 as +1.23."""
    return f"{100 * gain:+z.2f}"


def reasons(counts: Mapping[str, int]) -> str:
    """Write the numbers of skipped rows, as in "3 (conflict), 1 (no aspect)"."""
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _section(
    size: Callable[[Comparison], str],
    title: str,
    baseline: str,
    model: str,
    comparisons: Mapping[str, Comparison],
    how: str,
) -> Section:
    """Tabulate `comparisons`, whose two scores get the headings `baseline` and `model`."""
    header = ["data set", "rows", baseline, model, "gain", "margin", "verdict"]
    rows, notes = [], []
    by_measure: dict[str, list[str]] = {}
    for name, comparison in comparisons.items():
        scores = points(comparison.baseline), points(comparison.score), signed(comparison.gain)
        margin = f"{100 * comparison.margin:.1f}"
        rows.append([name, size(comparison), *scores, margin, comparison.verdict])
        by_measure.setdefault(comparison.measure, []).append(name)
        if note := caveats(comparison):
            notes.append(f"{name}: {note}")
    measures = " and ".join(
        f"{measure} ({', '.join(names)})" if len(by_measure) > 1 else measure
        for measure, names in by_measure.items()
    )
    explanation = f"The scores are {measures} {how}. {MARGIN_NOTE}"
    return Section(title, TextTable(header, rows), [explanation, *notes])


def _match_rows(scores: ExtractionScores, kinds: Iterable[str]) -> list[list[str]]:
    return [
        [kind, *map(points, (match.precision, match.recall, match.f1)), f"{match.gold:,}"]
        for kind in kinds
        if (match := getattr(scores, kind))
    ]


def _privacy_note(metrics: Metrics) -> str | None:
    """Say how the nodes' protections have affected the scores, if they have."""
    if any(node.examples_by_split["test"] is None for node in metrics.nodes.values()):
        return "A node with an epsilon sends no score. It prints its own, and those of the start."
    if POOL in metrics.datasets:
        return "These scores come from a secure sum of the nodes' counts. Each node prints its own."
    if not any(node.label_epsilon for node in metrics.nodes.values()):
        return None
    return "Scores on randomised labels are estimates, corrected for the noise. " + (
        "Only a simulation can show the true column."
        if _has_true_scores(metrics)
        else "Each such node prints its true scores."
    )


def _column(items: Iterable[object], attribute: str) -> list[Any]:
    """Return an attribute of each item, with None for an item that is itself None."""
    return [getattr(item, attribute, None) for item in items]


def _rows(scores: Scores | None) -> str:
    return f"{scores.rows:,}" if scores else ""


def _has_true_scores(metrics: Metrics) -> bool:
    return any(result.true_test for result in metrics.datasets.values())
