"""What `adapt` has found, for a person."""

import shlex

from absa_fl.adaptation.result import Adaptation, Candidate
from absa_fl.report import verdicts
from absa_fl.report.tables import points, signed
from absa_fl.terminal import console

_JOINING = {
    "better": "Joining pays: {gain} points over training alone.",
    "worse": "Joining does not pay: {gain} points against training alone.",
    "about the same": "Joining makes little difference: {gain} points against training alone.",
    "too few rows to tell": "There are too few rows to tell whether joining pays.",
}
_KEPT: dict[Candidate, str] = {
    "shared": "The shared model is kept, since these rows show no other to be better.",
    "adapted": "The fine-tuned model is kept, since it is better than the shared one.",
    "alone": "The model that was trained alone is kept, since it is better than the shared one.",
}


def show(result: Adaptation) -> None:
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
            [name, signed(one.gain), f"{100 * one.margin:.1f}", one.verdict]
            for name, one in result.comparisons.items()
        ],
        text_columns=(0, 3),
    )
    how = "those that a run holds out as test"
    if result.folds:
        how = f"all of yours, by cross-validation in {result.folds} folds"
    console.say(f"\nThe rows are {how}. {verdicts.MARGIN_NOTE}\n")

    main = result.joining or next(iter(result.comparisons.values()))
    said = [_JOINING[main.verdict].format(gain=signed(main.gain))] if result.joining else []
    if main.verdict == "too few rows to tell" and not main.rows_needed:
        said = ["These rows cannot tell whether joining pays."]
    said.append(verdicts.caveats(main))
    if main.rows_needed and not result.folds:
        said.append("If the model never saw this file, --folds 5 scores all of its rows.")
    if any(said):
        console.say(" ".join(filter(None, said)))
    for warning in result.warnings:
        console.warn(warning)
    console.say(f"{_KEPT[result.kept]} It is in {shlex.quote(result.model)}")
