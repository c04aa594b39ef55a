"""The report's tables of scores.

Finding aspects is harder than judging named ones, so their scores never share a table. Each count
has its unit, since some are of aspects and others of sentences.
"""

from statistics import fmean
from typing import NamedTuple

import numpy as np

from absa_fl.runs import tables
from absa_fl.runs.metrics import SCORE_KEYS, Metrics
from absa_fl.runs.tables import Section, TextTable, points
from absa_fl.tasks.comparison import Comparison
from absa_fl.tasks.metrics import COMPLAINTS, MAIN_MATCHES, MATCHES, Scores, SpanScores

# As they stand within a sentence, such as "pair F1".
MATCH_TITLES = {kind: key.replace("_f1", " F1") for kind, key in SCORE_KEYS.items()}

_UNITS = {
    "terms": "aspect",
    "pairs": "aspect",
    "triplets": "opinion",
    "complaints": "sentence",
    "categories": "category label",
    "quads": "opinion",
}
_MOST_MAIN_SCORES = 6  # More are shown as their means.


class MainScore(NamedTuple):
    """The score by which models are compared on some data, and how many things it rests on."""

    title: str
    f1: float
    size: int
    unit: str

    @property
    def counted(self) -> str:
        return counted(self.size, self.unit)


def counted(count: int, unit: str) -> str:
    """Write a number with its unit, as in "1,120 aspects"."""
    return f"{count:,} {unit}{'s' * (count != 1)}"


def _main_match(scores: Scores) -> str | None:
    """Return the kind of match behind `scores.f1`, or None if that is macro-F1."""
    kinds = (MATCHES[kind] for kind in MAIN_MATCHES)
    return next((kind for kind in kinds if (one := getattr(scores, kind, None)) and one.gold), None)


def main_score(scores: Scores) -> MainScore:
    """Return `scores.f1` with its name, since its measure depends on what the data marks."""
    if kind := _main_match(scores):
        return MainScore(MATCH_TITLES[kind], scores.f1, getattr(scores, kind).gold, _UNITS[kind])
    return MainScore("macro-F1", scores.f1, scores.rows, "aspect")


def main_scores(metrics: Metrics) -> dict[str, dict[str, MainScore]]:
    """Return each data set's main test score, in a group for each kind of score."""
    groups: dict[str, dict[str, MainScore]] = {}
    for name, result in metrics.datasets.items():
        if result.test and (score := main_score(result.test)).size:
            groups.setdefault(score.title, {})[name] = score
    for title, group in groups.items():
        if len(scores := [*group.values()]) > _MOST_MAIN_SCORES:
            f1, size = fmean(score.f1 for score in scores), sum(score.size for score in scores)
            groups[title] = {f"mean of {len(scores)}": scores[0]._replace(f1=f1, size=size)}
    return groups


def one_answer(scores: Scores) -> tuple[int, Scores]:
    """Return the commonest class of some data, and the scores of always answering that."""
    by_class = np.sum(scores.confusion, axis=1)
    confusion = np.zeros((len(by_class), len(by_class)), dtype=np.int64)
    confusion[:, commonest := int(by_class.argmax())] = by_class
    return commonest, Scores.of(confusion)


def score_sections(metrics: Metrics) -> dict[str, Section]:
    """Return the tables of test scores that this run has, by their ids in the page."""
    sections = {
        "finding": _finding(metrics),
        "opinions": _whole_opinions(metrics),
        "judging": _judging(metrics),
        "folds": _folds(metrics),
    }
    for number, section in enumerate(tables.comparison_sections(metrics, _compared_on), start=1):
        sections["comparison" + f"-{number}" * (number > 1)] = section
    return {name: section for name, section in sections.items() if section and section.table.rows}


def dev_table(metrics: Metrics) -> TextTable:
    """Tabulate the kept epoch's dev scores, each with the name of its measure."""
    rows = []
    for name, result in metrics.datasets.items():
        if dev := result.dev:
            title, categories = (score := main_score(dev)).title, getattr(dev, "categories", None)
            if categories and categories.gold and _main_match(dev) != "categories":
                title = f"mean of {title} and category F1"
            rows.append([name, points(dev.overall_f1), title, score.counted])
    return TextTable(["data set", "dev score", "measure", "scored on"], rows)


def _finding(metrics: Metrics) -> Section | None:
    if not (scores := metrics.extraction_scores):
        return None
    note = (
        "The model reads the text alone. A term is right if it has exactly the aspect's words. A "
        "pair needs the polarity too, and a triplet also the words of an opinion. An aspect counts "
        f"as found from a confidence of {scores.threshold:g}."
    )
    return Section("Finding aspects", _match_table(metrics, MATCHES[:COMPLAINTS]), [note])


def _whole_opinions(metrics: Metrics) -> Section | None:
    section = tables.whole_opinions_section(metrics)
    return section and section._replace(table=_match_table(metrics, MATCHES[COMPLAINTS:]))


def _match_table(metrics: Metrics, kinds: tuple[str, ...]) -> TextTable:
    """Tabulate each kind of exact match, with its mean F1 if all data sets have it."""
    rows = []
    for kind in kinds:
        matches: dict[str, SpanScores] = {
            name: match
            for name, result in metrics.datasets.items()
            if (match := getattr(result.test, kind, None))
        }
        for name, match in matches.items():
            scores = map(points, (match.precision, match.recall, match.f1))
            rows.append([name, kind, *scores, counted(match.gold, _UNITS[kind])])
        if len(matches) == len(metrics.datasets) > 1:
            mean = fmean(match.f1 for match in matches.values())
            rows.append(["mean", kind, "", "", points(mean), ""])
    return TextTable(["data set", "test score", "precision", "recall", "F1", "to find"], rows)


def _judging(metrics: Metrics) -> Section:
    """Tabulate the polarities' scores, for each data set that has test aspects."""
    results = metrics.datasets
    tests = {
        name: result.test for name, result in results.items() if result.test and result.test.rows
    }
    columns: dict[str, list[float | None]] = {
        "test macro-F1": [test.macro_f1 for test in tests.values()],
        "true test macro-F1": [
            getattr(results[name].true_test, "macro_f1", None) for name in tests
        ],
        "baseline macro-F1": [one_answer(test)[1].macro_f1 for test in tests.values()],
        "paper macro-F1": [
            metrics.paper.macro_f1.get(name) if metrics.paper else None for name in tests
        ],
        "test accuracy": [test.accuracy for test in tests.values()],
    }
    columns = {title: column for title, column in columns.items() if set(column) - {None}}
    rows = [
        [name, *map(points, scores), counted(tests[name].rows, "aspect")]
        for name, *scores in zip(tests, *columns.values(), strict=True)
    ]
    if len(tests) == len(results) > 1:
        rows.append(["mean", *(points(tables.mean(column)) for column in columns.values()), ""])
    notes = [
        "The model is told each true aspect, and gives its polarity. Macro-F1 counts each class "
        "equally. The baseline always answers with the test data's commonest class.",
        *tables.paper_notes(metrics),
    ]
    if metrics.finds_aspects:
        notes.append(
            "This is easier than finding, so do not compare these scores with those above."
        )
    table = TextTable(["data set", *columns, "scored on"], rows)
    return Section("Judging named aspects", table, [" ".join(notes)])


def _folds(metrics: Metrics) -> Section:
    """Tabulate the scores of `--folds`, unless a comparison with training alone shows them."""
    rows = []
    for name, result in metrics.datasets.items():
        if (folds := result.folds) and not folds.comparison:
            score = main_score(folds.test)
            rows.append([name, points(score.f1), score.title, str(folds.folds), score.counted])
    header = ["data set", "cross-validated score", "measure", "folds", "scored on"]
    return Section("On all rows", TextTable(header, rows), [])


def _compared_on(comparison: Comparison) -> str:
    of_aspects = comparison.measure in ("macro-F1", "pair F1")
    return counted(comparison.rows, "aspect" if of_aspects else "text")
