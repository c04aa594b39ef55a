"""An audit's result, for a person."""

from collections.abc import Mapping
from typing import Any

from absa_fl.terminal import console

TITLES = {
    "split": "split",
    "split_protected": "split, protected",
    "secure": "secure",
    "control": "control",
}

_NOTES = """\
text      The share of sentences with over half of their content words recovered.
guessing  Names the commonest words, and each node's commonest label.
words     The share of distinct content words recovered, in a sentence or singly.
control   Secure mode made unsafe on purpose, with no masks and with trained embeddings.

Finding nothing is no proof: a stronger attack, or a dishonest server, may find more."""


def show(result: Mapping[str, Any]) -> None:
    runs = {title: result[key] for key, title in TITLES.items() if key in result}
    for title, run in runs.items():
        console.say(f"\nWhat the server read: {title}")
        for one in run["examples"]:
            read = one["text_read"] or "(not recovered)"
            console.say(f"  true  {one['label']:8}  {_line(one['text'])}")
            console.say(f"  read  {one['label_read'] or '-':8}  {_line(read)}")
        if title == "secure" and run["first_words"]:
            console.say(f"  Single words from the sums: {', '.join(run['first_words'])}")

    header = ["mode", "text", "guessing", "labels", "guessing", "words"]
    keys = "text", "text_by_guessing", "labels", "labels_by_guessing", "words"
    rows = [[title, *(f"{run[key]:.1%}" for key in keys)] for title, run in runs.items()]
    if "redactable" in result["split"]:
        header.append("redactable")
        for row, run in zip(rows, runs.values(), strict=True):
            counted = "redactable" in run
            row.append(f"{run['redactable_recovered']} of {run['redactable']}" if counted else "-")
    console.say(f"\nRecovered from {result['examples']:,} training examples:\n")
    console.show_table(header, rows)
    console.say()
    if expected := result.get("split_protected", {}).get("labels_expected"):
        console.say(f"This epsilon predicts {expected:.1%} of the labels.")
    console.say(_NOTES)
    if result["control"]["text"] <= result["control"]["text_by_guessing"]:
        console.warn("The attacks failed on the control too, so secure mode's row shows nothing.")


def _line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= 160 else f"{flat[:157]}..."
