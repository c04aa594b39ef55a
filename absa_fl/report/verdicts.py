"""Comparisons of two models as text, for the terminal, the report and the nodes' owners."""

from collections.abc import Mapping
from typing import NamedTuple

from absa_fl.report.tables import TextTable, points, signed
from absa_fl.runs.schema import DataSetResult, Metrics
from absa_fl.tasks.metrics import ExtractionScores
from absa_fl.tasks.verdict import Comparison, Measure, judge

MARGIN_NOTE = (
    "A gain within the margin can be chance: it is the 95% range for these rows, and another seed "
    "would add to it."
)


class Section(NamedTuple):
    """One question, with each data set's answer."""

    title: str
    table: TextTable
    notes: list[str]


def sections(metrics: Metrics) -> list[Section]:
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


def sentence(comparison: Comparison, baseline: str) -> str:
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
