"""An audit's result as text, which the terminal and the page share."""

import math

from absa_fl.audit.results import TITLES, AuditReport
from absa_fl.report.tables import TextTable

NO_PROOF = "Finding nothing is no proof: a stronger attack, or a dishonest server, may find more."
LEAK_TERMS = {
    "text": "The share of sentences with over half of their content words recovered.",
    "words": "The share of distinct content words recovered, in a sentence or singly.",
    "guessing": "Names the 50 commonest tokens, and each node's commonest label.",
    "rare": "The share that any attack names of the words that only one training text holds.",
    "held out": "The same for texts that were never trained on, and so what guessing gives.",
    "control": "Secure mode made unsafe on purpose: no masks, and trained embeddings or tiny sums.",
}
MEMBERSHIP_TERMS = {
    "canaries": "Invented texts. About half were planted in the data, by the toss of a coin.",
    "AUC": "How well the best attack on the model tells those apart: 0.5 is chance, 1 is always.",
    "at least": "With 95% confidence, the run's epsilon is no lower. It may be far higher.",
    "stated": "What a private run promises. It faces a stronger attack than secure mode does.",
}


def leak_table(report: AuditReport) -> TextTable:
    header, rows = ["mode", "text", "guessing", "labels", "guessing"], []
    for key, leak in report.leaks.items():
        shares = leak.text, leak.text_by_guessing, leak.labels, leak.labels_by_guessing
        rows.append([TITLES[key], *(f"{share:.1%}" for share in shares)])
    if report.split.redactable is not None:
        header.append("redactable")
        for row, leak in zip(rows, report.leaks.values(), strict=True):
            counted = leak.redactable is not None
            row.append(f"{leak.redactable_recovered} of {leak.redactable}" if counted else "-")
    return TextTable(header, rows)


def word_table(report: AuditReport) -> TextTable:
    rows = []
    for key, leak in report.leaks.items():
        rare = leak.rare_words
        shares = rare.named / max(rare.total, 1), rare.named_held_out / max(rare.total_held_out, 1)
        figures = leak.words, leak.words_by_guessing, *shares
        rows.append([TITLES[key], *(f"{share:.1%}" for share in figures)])
    return TextTable(["mode", "words", "guessing", "rare", "held out"], rows)


def membership_table(report: AuditReport) -> TextTable:
    rows = [
        [
            TITLES[key],
            f"{max(one.auc_by_attack.values()):.2f}",
            f"{one.right} of {one.guesses}",
            f"{math.floor(100 * one.epsilon_at_least) / 100:.2f}",
            "none" if one.stated_epsilon is None else f"{one.stated_epsilon:.2f}",
        ]
        for key, one in report.membership.items()
    ]
    return TextTable(["mode", "AUC", "right guesses", "epsilon at least", "stated"], rows)


def doubts(report: AuditReport) -> list[str]:
    """Return what makes a row of the tables alarming, or worth less than it seems."""
    said, private = [], report.membership.get("private")
    if report.control.text <= report.control.text_by_guessing:
        said.append("The attacks failed on the control too, so secure mode's row shows nothing.")
    if not report.small_sums.rare_words.beyond_guessing:
        said.append(
            "The attack on the adapters failed on small sums too, so its finding no rare word in "
            "secure mode shows nothing."
        )
    if report.secure.rare_words.beyond_guessing:
        said.append(
            "Secure mode's sums gave away words that only one text holds. Train for fewer "
            "--epochs, with a lower --rank or with more --round-steps, or use --epsilon."
        )
    if private and private.refutes_its_epsilon:
        said.append(
            "The private run gave away more than its epsilon allows. Chance does that in at most "
            "one audit of twenty. If it happens again with another --seed, rely on no guarantee."
        )
    if private and not report.membership["without_noise"].refutes_its_epsilon:
        said.append(
            "The canaries did not refute this epsilon even with the noise left out, so they cannot "
            "check it. That takes a lower --epsilon or more --canaries."
        )
    return said
