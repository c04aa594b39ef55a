"""A run's results as text, which the report and the terminal share."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from absa_fl.runs.metrics import POOL, DataSetResult, Metrics, RunPrivacy
from absa_fl.tasks.comparison import Comparison, Measure, judge
from absa_fl.tasks.metrics import ExtractionScores, Scores

# MERGED absa_fl.report.tables:
# (the docstring above is this part's)

OUTSIDE_LABELS = (
    "These scores used outside labels: the model first trained on MAMS and DMASTE, and on "
    "model-labelled sentence patterns."
)

_NAMED = 2
_MATCHES = ("terms", "pairs", "triplets")


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def scores(metrics: Metrics) -> TextTable:
    """Tabulate each data set's scores with the rows that they rest on, and their means."""
    results = metrics.datasets.values()
    columns = {
        f"dev {measure(metrics)}": [one.dev.f1 if one.dev else None for one in results],
        "test accuracy": [one.test.accuracy if one.test else None for one in results],
        "test macro-F1": [one.test.macro_f1 if one.test else None for one in results],
    }
    if metrics.finds_aspects:
        del columns["test accuracy"]
        columns["macro-F1"] = columns.pop("test macro-F1")  # So the table fits 80 columns.
        for kind in _MATCHES:
            matches = (getattr(one.test, kind, None) for one in results)
            columns[kind] = [one.f1 if one else None for one in matches]
    if _has_true_scores(metrics):
        true = [one.true_test.macro_f1 if one.true_test else None for one in results]
        columns["true test macro-F1"] = true
    if metrics.paper:
        columns["paper macro-F1"] = [*map(metrics.paper.macro_f1.get, metrics.datasets)]
    rows = [
        [name, *(points(column[row]) for column in columns.values())]
        for row, name in enumerate(metrics.datasets)
    ]
    if len(rows) > 1:
        rows.append(["mean", *(points(_mean(column)) for column in columns.values())])
    sizes = [(_rows(one.dev), _rows(one.test)) for one in results] + [("", "")]
    for row, (dev_rows, test_rows) in zip(rows, sizes, strict=False):
        row[1:2] = [dev_rows, row[1], test_rows]
    dev, *test = columns
    return TextTable(["data set", "dev rows", dev, "test rows", *test], rows)


def cross_validated(metrics: Metrics) -> TextTable | None:
    """Tabulate the scores of `--folds`, unless a comparison with training alone shows them."""
    results = {name: one.folds for name, one in metrics.datasets.items() if one.folds}
    rows = [
        [name, str(one.folds), f"{one.test.rows:,}", points(one.test.f1)]
        for name, one in results.items()
        if not one.comparison
    ]
    header = ["data set", "folds", "rows", f"cross-validated {measure(metrics)}"]
    return TextTable(header, rows) if rows else None


def measure(metrics: Metrics) -> str:
    """Name the score that has chosen the epoch."""
    return "F1" if metrics.finds_aspects else "macro-F1"


def finding_note(metrics: Metrics) -> str | None:
    """Explain the scores of a model that finds aspects."""
    scored = (one.test or one.dev for one in metrics.datasets.values())
    if not (scores := next((one for one in scored if isinstance(one, ExtractionScores)), None)):
        return None
    return (
        "Terms, pairs (with the polarity) and triplets (with an opinion too) are exact-match test "
        f"F1, for aspects with a confidence of at least {scores.threshold:g}. Macro-F1 is for the "
        "true aspects' polarities. F1 alone is that of pairs, or with incomplete marks, macro-F1."
    )


def matches(scores: ExtractionScores) -> TextTable:
    """Tabulate the exact matches in one file."""
    rows = [
        [kind, *map(points, (one.precision, one.recall, one.f1)), f"{one.gold:,}"]
        for kind in _MATCHES
        if (one := getattr(scores, kind))
    ]
    return TextTable(["exact match", "precision", "recall", "F1", "in the file"], rows)


def kept_epoch(metrics: Metrics) -> str:
    if metrics.privacy:
        return "A private run keeps its last weights, and its probabilities are not calibrated."
    if metrics.had_dev_data:
        return f"Epoch {metrics.best_epoch} had the best mean dev F1."
    return "Without dev data, the last epoch is kept and the probabilities are not calibrated."


def spent(privacy: RunPrivacy) -> TextTable:
    """Tabulate each guarantee. Nodes that have the same share a row."""
    names: dict[tuple[str, ...], list[str]] = {}
    for name, one in privacy.nodes.items():
        epsilon = f"{math.ceil(100 * one.epsilon) / 100:.2f}"
        steps, noise = (
            "-" if value is None else f"{value:,g}" for value in (one.steps, one.noise_multiplier)
        )
        row = one.unit, epsilon, f"{one.limit:g}", f"{one.delta:g}", steps, noise
        names.setdefault(row, []).append(name)
    header = ["nodes", "for each", "epsilon spent", "limit", "delta", "steps", "noise"]
    rows = [
        [", ".join(held) if len(held) <= _NAMED else f"{len(held)} nodes", *row]
        for row, held in names.items()
    ]
    return TextTable(header, rows)


def count(examples: int | None) -> str:
    return "withheld" if examples is None else f"{examples:,}"


def noise_note(metrics: Metrics) -> str | None:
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


def points(score: float | None) -> str:
    """Write 0.7241 as 72.41, and the missing score of a node that was away as a dash."""
    return "-" if score is None else f"{100 * score:.2f}"


def signed(gain: float) -> str:
    """Write 0.0123 as +1.23."""
    return f"{100 * gain:+z.2f}"


def reasons(counts: Mapping[str, int]) -> str:
    """Write the numbers of skipped rows, as in "3 (conflict), 1 (no aspect)"."""
    return ", ".join(f"{count:,} ({reason})" for reason, count in counts.items())


def _rows(scores: Scores | None) -> str:
    return f"{scores.rows:,}" if scores else ""


def _has_true_scores(metrics: Metrics) -> bool:
    return any(one.true_test for one in metrics.datasets.values())


def _mean(column: Sequence[float | None]) -> float | None:
    known = [score for score in column if score is not None]
    return fmean(known) if len(known) == len(column) else None


# MERGED absa_fl.report.verdicts:
# Comparisons of two models as text, for the terminal, the report and the nodes' owners.

MARGIN_NOTE = (
    "A gain within the margin can be chance: it is the 95% range for these rows, and another seed "
    "would add to it."
)


class Section(NamedTuple):
    """One question, with each data set's answer."""

    title: str
    table: TextTable
    notes: list[str]


def comparison_sections(metrics: Metrics) -> list[Section]:
    """Return every comparison that a run has made."""
    results, found = metrics.datasets.items(), []
    if alone := {name: told for name, one in results if (told := against_alone(one))}:
        how = "on the test rows, from the same start and seed"
        found.append(section("Was it worth joining?", "alone", "federated", alone, how))
    if earlier := {name: one.earlier.comparison for name, one in results if one.earlier}:
        how = "on the test rows"
        if metrics.privacy and metrics.privacy.start != "earlier":
            title = "What did the private data add?"
            found.append(section(title, "public start", "private", earlier, how))
        else:
            found.append(section("Is the new model better?", "earlier", "new", earlier, how))
    folds = {name: one.folds for name, one in results if one.folds}
    if crossed := {name: one.comparison for name, one in folds.items() if one.comparison}:
        how = f"on all rows, by cross-validation in {next(iter(folds.values())).folds} folds"
        title = "Was it worth joining, on all rows?"
        found.append(section(title, "alone", "federated", crossed, how))
    return found


def section(
    title: str,
    baseline: str,
    model: str,
    comparisons: Mapping[str, Comparison],
    how: str,
) -> Section:
    """Tabulate `comparisons`, whose two scores get the headings `baseline` and `model`."""
    header = ["data set", "rows", baseline, model, "gain", "margin", "verdict"]
    rows = [
        [
            *(name, f"{one.rows:,}", points(one.baseline), points(one.score)),
            *(signed(one.gain), f"{100 * one.margin:.1f}", one.verdict),
        ]
        for name, one in comparisons.items()
    ]
    by_measure: dict[str, list[str]] = {}
    for name, one in comparisons.items():
        by_measure.setdefault(one.measure, []).append(name)
    measures = " and ".join(
        f"{measure} ({', '.join(names)})" if len(by_measure) > 1 else measure
        for measure, names in by_measure.items()
    )
    notes = [f"The scores are {measures} {how}. {MARGIN_NOTE}"]
    notes += [f"{name}: {said}" for name, one in comparisons.items() if (said := caveats(one))]
    return Section(title, TextTable(header, rows), notes)


def verdict_sentence(comparison: Comparison, baseline: str) -> str:
    """Word a comparison, as in "Against training alone: better (macro-F1 ...)."."""
    said = (
        f"Against {baseline}: {comparison.verdict} ({comparison.measure} "
        f"{points(comparison.score)} against {points(comparison.baseline)} on {comparison.rows:,} "
        f"rows, with a margin of {100 * comparison.margin:.1f})."
    )
    return f"{said} {caveats(comparison)}".rstrip()


def caveats(comparison: Comparison) -> str:
    """Say how many rows would do, and which classes the score leaves out."""
    said = []
    if comparison.rows_needed and comparison.gain_sought:
        said.append(
            f"About {comparison.rows_needed:,} rows would show a difference of "
            f"{100 * comparison.gain_sought:.0f} points."
        )
    if not (comparison.baseline or comparison.score):
        said.append("Neither model gets any of these rows right, so more rows would not help.")
    if len(missing := comparison.missing_classes) > 1:
        said.append(
            f"No row is {' or '.join(missing)}, so a model that gives one answer to everything "
            "would score best. Add rows of another class."
        )
    elif missing:
        said.append(f"No row is {missing[0]}, so macro-F1 here leaves that class out.")
    return " ".join(said)


def against_alone(result: DataSetResult) -> Comparison | None:
    """Return the stored comparison. A run of release 0.1.0 has only a wider, unpaired margin."""
    alone, test = result.alone, result.test
    if not (alone and test):
        return None
    if alone.comparison:
        return alone.comparison
    by_pairs = isinstance(test, ExtractionScores) and test.pairs
    measure: Measure = "pair F1" if by_pairs else "macro-F1"
    return judge(measure, alone.test.f1, test.f1, alone.margin, test.rows, test.rows, [])
