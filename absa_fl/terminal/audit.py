"""An audit's result, for a person."""

from collections.abc import Mapping

from absa_fl.audit import tables
from absa_fl.audit.results import TITLES, AuditReport
from absa_fl.terminal import console


def show(report: AuditReport) -> None:
    for key, leak in report.leaks.items():
        console.say(f"\nWhat the server read: {TITLES[key]}")
        for one in leak.examples:
            read = one.text_read or "(not recovered)"
            console.say(f"  true  {one.label:8}  {_line(one.text)}")
            console.say(f"  read  {one.label_read or '-':8}  {_line(read)}")
        if leak is report.secure and leak.first_words:
            console.say(f"  Words that the sums point to: {', '.join(leak.first_words)}")
    console.say(f"\nRecovered from {report.examples:,} training examples:\n")
    console.show_table(*tables.leak_table(report))
    console.say()
    console.show_table(*tables.word_table(report))
    console.say()
    if report.split_protected and (expected := report.split_protected.labels_expected):
        console.say(f"This epsilon predicts {expected:.1%} of the labels.")
    _explain(tables.LEAK_TERMS)
    if report.membership:
        count = report.membership["split"].canaries
        console.say(f"Which of {count:,} canaries the finished model was trained on:\n")
        console.show_table(*tables.membership_table(report))
        console.say()
        _explain(tables.MEMBERSHIP_TERMS)
    console.say(tables.NO_PROOF)
    for doubt in tables.doubts(report):
        console.warn(doubt)


def _explain(terms: Mapping[str, str]) -> None:
    console.say("".join(f"{term:10}{meaning}\n" for term, meaning in terms.items()))


def _line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= 160 else f"{flat[:157]}..."
