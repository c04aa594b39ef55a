"""What an audit has found. docs/privacy.md explains the figures, which are shares from 0 to 1."""

from scipy.stats import hypergeom

from absa_fl.storage.json_model import JsonModel

_RISK = 0.05
TITLES = {
    "split": "split",
    "split_protected": "split, protected",
    "secure": "secure",
    "private": "private",
    "control": "control",
    "small_sums": "control, small sums",
    "without_noise": "private, noise left out",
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
        return {key: one for key, one in self if isinstance(one, Leak)}
