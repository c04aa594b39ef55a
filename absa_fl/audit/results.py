"""The results of an audit: as JSON, in the terminal, and as a page for a privacy officer.

docs/privacy.md explains the figures, which are shares from 0 to 1.
"""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from scipy.stats import hypergeom

from absa_fl._version import __version__
from absa_fl.config.settings import Settings
from absa_fl.core import console
from absa_fl.core.text import templates_of
from absa_fl.core.validation import JsonModel
from absa_fl.runs.tables import TextTable

_RISK = 0.05  # Of calling a chance result a leak.
TITLES = {
    "split": "split",
    "split_protected": "split, protected",
    "secure": "secure",
    "private": "private",
    "control": "control",
    "small_sums": "control, small sums",
    "without_noise": "private, noise left out",
}
_NO_PROOF = "Finding nothing is no proof: a stronger attack, or a dishonest server, may find more."
_LEAK_TERMS = {
    "text": "The share of sentences with over half of their content words recovered.",
    "words": "The share of distinct content words recovered, in a sentence or singly.",
    "guessing": "Names the 50 commonest tokens, and each node's commonest label.",
    "rare": "The share that any attack names of the words that only one training text holds.",
    "held out": "The same for texts that were never trained on, and so what guessing gives.",
    "control": "Secure mode made unsafe on purpose: no masks, and trained embeddings or tiny sums.",
}
_CATEGORY_TERMS = {
    "names": "Your categories' names, synonyms and descriptions, as read from a node's messages.",
    "filed": "Which of them each text is filed under. No attack looks for either in a secure sum.",
}
_MEMBERSHIP_TERMS = {
    "canaries": "Invented texts. About half were planted in the data, by the toss of a coin.",
    "AUC": "How well the best attack on the model tells those apart: 0.5 is chance, 1 is always.",
    "at least": "With 95% confidence, the run's epsilon is no lower. It may be far higher.",
    "stated": "What a private run promises. It faces a stronger attack than secure mode does.",
}


class ShownExample(JsonModel):
    """One training example, and what the server made of it."""

    text: str
    label: str
    text_read: str | None
    label_read: str | None


class RareWords(JsonModel):
    """The words that one text alone holds, in the training texts and in the held-out ones."""

    named: int
    total: int
    named_held_out: int
    total_held_out: int

    @property
    def beyond_guessing(self) -> bool:
        """Whether the training texts' are named more often, by Fisher's exact test."""
        words, named = self.total + self.total_held_out, self.named + self.named_held_out
        return bool(hypergeom.sf(self.named - 1, words, named, self.total) < _RISK)


class ReadCategories(JsonModel):
    """The wordings of the sites' categories, and the pairs of a text and a category of it."""

    names: int
    names_read: int
    labels: int
    labels_read: int


class Leak(JsonModel):
    """What the attacks recovered from one run."""

    text: float  # What any attack recovers.
    labels: float  # What the best single attack recovers.
    text_by_guessing: float
    labels_by_guessing: float
    words: float
    words_by_guessing: float
    first_words: list[str]
    rare_words: RareWords
    text_by_attack: dict[str, float]
    labels_by_attack: dict[str, float]
    examples: list[ShownExample]
    redactable: int | None = None  # These two are counts, for split mode with redaction.
    redactable_recovered: int | None = None
    labels_expected: float | None = None  # This is for a run with label noise.
    categories: ReadCategories | None = None  # This is for data that has any.


class Membership(JsonModel):
    """How well a finished model shows which canaries it was trained on."""

    canaries: int
    planted: int
    attack: str  # The one that gave the bound,
    guesses: int  # and its guesses.
    right: int
    epsilon_at_least: float
    auc_by_attack: dict[str, float]  # 0.5 is chance, and 1 tells every canary apart.
    stated_epsilon: float | None = None  # What a private run says that it has spent.

    @property
    def refutes_its_epsilon(self) -> bool:
        return self.stated_epsilon is not None and self.epsilon_at_least > self.stated_epsilon


class AuditReport(JsonModel):
    """All that an audit has found, which `audit --json` prints."""

    examples: int
    labels_by_guessing: float
    split: Leak
    split_protected: Leak | None = None
    secure: Leak
    private: Leak | None = None
    control: Leak
    small_sums: Leak
    membership: dict[str, Membership]  # By the keys of `TITLES`.
    delta: float | None = None  # Of the private runs and of every bound.

    @property
    def leaks(self) -> dict[str, Leak]:
        return {key: leak for key, leak in self if isinstance(leak, Leak)}


def show(report: AuditReport) -> None:
    """Print a few recovered examples, the tables and any doubts."""
    for key, leak in report.leaks.items():
        console.say(f"\nWhat the server read: {TITLES[key]}")
        for example in leak.examples:
            read = example.text_read or "(not recovered)"
            console.say(f"  true  {example.label:8}  {_line(example.text)}")
            console.say(f"  read  {example.label_read or '-':8}  {_line(read)}")
        if leak is report.secure and leak.first_words:
            console.say(f"  Words that the sums point to: {', '.join(leak.first_words)}")
    console.say(f"\nRecovered from {report.examples:,} training examples:\n")
    console.show_table(*_leak_table(report))
    console.say()
    console.show_table(*_word_table(report))
    console.say()
    if report.split.categories:
        console.show_table(*_category_table(report))
        console.say()
        _explain(_CATEGORY_TERMS)
    if report.split_protected and (expected := report.split_protected.labels_expected):
        console.say(f"This epsilon predicts {expected:.1%} of the labels.")
    _explain(_LEAK_TERMS)
    if report.membership:
        count = report.membership["split"].canaries
        console.say(f"Which of {count:,} canaries the finished model was trained on:\n")
        console.show_table(*_membership_table(report))
        console.say()
        _explain(_MEMBERSHIP_TERMS)
    console.say(_NO_PROOF)
    for doubt in doubts(report):
        console.warn(doubt)


def render(report: AuditReport, settings: Settings, source: str, quote: bool) -> str:
    """Return a dated page, which has no script and loads nothing.

    It holds no path, and unless asked to `quote`, no word of the data.
    """
    encoder = settings.model.encoder
    return (
        templates_of("absa_fl.audit")
        .get_template("page.html.jinja")
        .render(
            date=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            release=__version__,
            report=report,
            settings=settings,
            encoder="from a local folder" if Path(encoder).is_absolute() else encoder,
            source=source,
            quoted={TITLES[key]: leak for key, leak in report.leaks.items()} if quote else {},
            doubts=doubts(report),
            leak_table=_leak_table(report),
            word_table=_word_table(report),
            category_table=_category_table(report),
            membership_table=_membership_table(report),
            leak_terms=_LEAK_TERMS,
            category_terms=_CATEGORY_TERMS,
            membership_terms=_MEMBERSHIP_TERMS,
            no_proof=_NO_PROOF,
        )
    )


def doubts(report: AuditReport) -> list[str]:
    """Return what makes a row of the tables alarming, or worth less than it seems."""
    warnings, private = [], report.membership.get("private")
    if report.control.text <= report.control.text_by_guessing:
        warnings.append(
            "The attacks failed on the control too, so secure mode's row shows nothing."
        )
    if not report.small_sums.rare_words.beyond_guessing:
        warnings.append(
            "The attack on the adapters failed on small sums too, so its finding no rare word in "
            "secure mode shows nothing."
        )
    if report.secure.rare_words.beyond_guessing:
        warnings.append(
            "Secure mode's sums gave away words that only one text holds. Train for fewer "
            "--epochs, with a lower --rank or with more --round-steps, or use --epsilon."
        )
    if private and private.refutes_its_epsilon:
        warnings.append(
            "The private run gave away more than its epsilon allows. Chance does that in at most "
            "one audit of twenty. If it happens again with another --seed, rely on no guarantee."
        )
    if private and not report.membership["without_noise"].refutes_its_epsilon:
        warnings.append(
            "The canaries did not refute this epsilon even with the noise left out, so they cannot "
            "check it. That takes a lower --epsilon or more --canaries."
        )
    return warnings


def _leak_table(report: AuditReport) -> TextTable:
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


def _word_table(report: AuditReport) -> TextTable:
    rows = []
    for key, leak in report.leaks.items():
        rare = leak.rare_words
        shares = rare.named / max(rare.total, 1), rare.named_held_out / max(rare.total_held_out, 1)
        figures = leak.words, leak.words_by_guessing, *shares
        rows.append([TITLES[key], *(f"{share:.1%}" for share in figures)])
    return TextTable(["mode", "words", "guessing", "rare", "held out"], rows)


def _category_table(report: AuditReport) -> TextTable:
    rows = [
        [TITLES[key], f"{read.names_read} of {read.names}", f"{read.labels_read} of {read.labels}"]
        for key, leak in report.leaks.items()
        if (read := leak.categories)
    ]
    return TextTable(["mode", "names", "filed"], rows)


def _membership_table(report: AuditReport) -> TextTable:
    rows = [
        [
            TITLES[key],
            f"{max(result.auc_by_attack.values()):.2f}",
            f"{result.right} of {result.guesses}",
            f"{math.floor(100 * result.epsilon_at_least) / 100:.2f}",
            "none" if result.stated_epsilon is None else f"{result.stated_epsilon:.2f}",
        ]
        for key, result in report.membership.items()
    ]
    return TextTable(["mode", "AUC", "right guesses", "epsilon at least", "stated"], rows)


def _explain(terms: Mapping[str, str]) -> None:
    console.say("".join(f"{term:10}{meaning}\n" for term, meaning in terms.items()))


def _line(text: str) -> str:
    flat = " ".join(text.split())
    return flat if len(flat) <= 160 else f"{flat[:157]}..."
