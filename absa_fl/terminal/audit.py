"""An audit's result, for a person."""

from absa_fl.audit.results import TITLES, AuditReport, Leak
from absa_fl.terminal import console

_NOTES = """\
text      The share of sentences with over half of their content words recovered.
guessing  Names the commonest words, and each node's commonest label.
words     The share of distinct content words recovered, in a sentence or singly.
control   Secure mode made unsafe on purpose, with no masks and with trained embeddings.

Finding nothing is no proof: a stronger attack, or a dishonest server, may find more."""


def show(report: AuditReport) -> None:
    leaks: dict[str, Leak] = {TITLES[key]: one for key, one in report if isinstance(one, Leak)}
    for title, leak in leaks.items():
        console.say(f"\nWhat the server read: {title}")
        for one in leak.examples:
            read = one.text_read or "(not recovered)"
            console.say(f"  true  {one.label:8}  {_line(one.text)}")
            console.say(f"  read  {one.label_read or '-':8}  {_line(read)}")
        if leak is report.secure and leak.first_words:
            console.say(f"  Single words from the sums: {', '.join(leak.first_words)}")
    header, rows = ["mode", "text", "guessing", "labels", "guessing", "words"], []
    for title, leak in leaks.items():
        shares = leak.text, leak.text_by_guessing, leak.labels, leak.labels_by_guessing, leak.words
        rows.append([title, *(f"{share:.1%}" for share in shares)])
    if report.split.redactable is not None:
        header.append("redactable")
        for row, leak in zip(rows, leaks.values(), strict=True):
            counted = leak.redactable is not None
            row.append(f"{leak.redactable_recovered} of {leak.redactable}" if counted else "-")
    console.say(f"\nRecovered from {report.examples:,} training examples:\n")
    console.show_table(header, rows)
    console.say()
    if report.split_protected and (expected := report.split_protected.labels_expected):
        console.say(f"This epsilon predicts {expected:.1%} of the labels.")
    console.say(_NOTES)
    if report.control.text <= report.control.text_by_guessing:
        console.warn("The attacks failed on the control too, so secure mode's row shows nothing.")


def _line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= 160 else f"{flat[:157]}..."
