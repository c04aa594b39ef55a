"""The result of `adapt`: the three models' scores and which is kept, as JSON and in the terminal.

docs/joining.md explains the keys of adapt.json.
"""

import shlex
from collections.abc import Collection, Mapping
from typing import Literal

from absa_fl.core import console
from absa_fl.core.validation import JsonModel
from absa_fl.data.document import POLARITIES
from absa_fl.runs.tables import MARGIN_NOTE, caveats, points, signed
from absa_fl.tasks.comparison import Comparison, Measure, Paired, Scored, Verdict, compare
from absa_fl.tasks.metrics import CATEGORIES, AnyScores, ExtractionScores

FORMAT_VERSION = 1

Candidate = Literal["alone", "shared", "adapted"]

_JOINING = {
    "better": "Joining pays: {gain} points over training alone.",
    "worse": "Joining does not pay: {gain} points against training alone.",
    "about the same": "Joining makes little difference: {gain} points against training alone.",
    "too few rows to tell": "There are too few rows to tell whether joining pays.",
}
_KEPT: dict[Candidate, str] = {
    "shared": "The shared model is kept, since these rows show no other to be better all round.",
    "adapted": "The fine-tuned model is kept, since it is better than the shared one.",
    "alone": "The model that was trained alone is kept, since it is better than the shared one.",
}


class Adaptation(JsonModel):
    """The content of adapt.json."""

    version: int
    measure: Measure
    examples: int  # The labelled aspects that every model was scored on, or else the texts.
    folds: int | None
    scores: dict[Candidate, float | None]  # By the measure.
    verdict: Verdict | Literal["not compared"]  # On joining, against training alone.
    kept: Candidate
    comparisons: dict[str, Comparison]  # Under names such as "shared against alone".
    details: dict[Candidate, AnyScores]
    model: str  # The kept model's folder.
    warnings: list[str]

    @property
    def joining(self) -> Comparison | None:
        return self.comparisons.get(_against(_joining_model(self.folds), "alone"))


def decide(
    scored: Mapping[Candidate, Scored],
    folds: int | None,
    model: str,
    warnings: list[str],
    lacking: Collection[Candidate] = (),
) -> Adaptation:
    """Compare the candidates, and keep the shared model unless another is better beyond chance.

    A model is `lacking` if it cannot do all that is wanted. The shared one then cannot read the
    site's categories, and gives way to a fine-tuned one that is not worse.
    """

    def versus(first: Candidate, baseline: Candidate) -> Comparison:
        paired = Paired.of(scored[baseline].only(), scored[first].only())
        # All three scores have one measure.
        return compare(paired.without([CATEGORIES] * ("shared" in lacking)), POLARITIES)

    rivals = {name: versus(name, "shared") for name in scored if name != "shared"}
    better = [
        name
        for name in rivals
        if name not in lacking
        and rivals[name].verdict == "better"
        and _finds_both_polarities(scored[name])
    ]
    joining = versus(_joining_model(folds), "alone") if "alone" in scored else None
    comparisons = {_against(_joining_model(folds), "alone"): joining} if joining else {}
    for name, comparison in rivals.items():
        if folds or name != "alone":  # Otherwise it repeats the first.
            comparisons[_against(name, "shared")] = comparison
    adapted = rivals["adapted"]
    if not better and "shared" in lacking and adapted.verdict != "worse":
        better = ["adapted"]
    alone = rivals["alone"].score if "alone" in rivals else None
    return Adaptation(
        version=FORMAT_VERSION,
        measure=adapted.measure,
        examples=adapted.rows,
        folds=folds,
        scores={"alone": alone, "shared": adapted.baseline, "adapted": adapted.score},
        verdict=joining.verdict if joining else "not compared",
        kept=max(better, key=lambda name: rivals[name].gain) if better else "shared",
        comparisons=comparisons,
        details={name: outcomes.scores() for name, outcomes in scored.items()},
        model=model,
        warnings=warnings,
    )


def show(result: Adaptation) -> None:
    """Print the scores, the comparisons and the verdict."""
    rows = f"{result.examples:,}"
    console.say()
    console.show_table(
        ["model", "rows", result.measure],
        [[name, rows, points(score)] for name, score in result.scores.items()],
    )
    console.say()
    console.show_table(
        ["comparison", "gain", "margin", "verdict"],
        [
            [name, signed(comparison.gain), f"{100 * comparison.margin:.1f}", comparison.verdict]
            for name, comparison in result.comparisons.items()
        ],
        text_columns=(0, 3),
    )
    how = "those that a run holds out as test"
    if result.folds:
        how = f"all of yours, by cross-validation in {result.folds} folds"
    console.say(f"\nThe rows are {how}. {MARGIN_NOTE}\n")

    main = result.joining or next(iter(result.comparisons.values()))
    sentences = [_JOINING[main.verdict].format(gain=signed(main.gain))] if result.joining else []
    if main.verdict == "too few rows to tell" and not main.rows_needed:
        sentences = ["These rows cannot tell whether joining pays."]
    sentences.append(caveats(main))
    if main.rows_needed and not result.folds:
        sentences.append("If the model never saw this file, --folds 5 scores all of its rows.")
    if any(sentences):
        console.say(" ".join(filter(None, sentences)))
    for warning in result.warnings:
        console.warn(warning)
    console.say(f"{_why_kept(result)} It is in {shlex.quote(result.model)}")


def _why_kept(result: Adaptation) -> str:
    verdict = result.comparisons[_against("adapted", "shared")].verdict
    if result.kept == "adapted" and verdict != "better":
        return "The fine-tuned model is kept, since it reads your categories and is not worse."
    return _KEPT[result.kept]


def _finds_both_polarities(candidate: Scored) -> bool:
    """Return whether the rows show that a model can find both a complaint and praise."""
    scores = candidate.scores()
    if isinstance(scores, ExtractionScores) and not scores.rows:  # No aspect is marked.
        return not scores.complaints or scores.complaints.right > 0
    return bool(scores.confusion[0][0] and scores.confusion[-1][-1])


def _joining_model(folds: int | None) -> Candidate:
    """Name the model that stands for joining. For an outsider, it has to learn their rows too."""
    return "adapted" if folds else "shared"


def _against(first: Candidate, baseline: Candidate) -> str:
    return f"{first} against {baseline}"
