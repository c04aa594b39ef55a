"""What an audit has found. docs/privacy.md explains the figures, which are shares from 0 to 1."""

from absa_fl.storage.json_model import JsonModel

TITLES = {
    "split": "split",
    "split_protected": "split, protected",
    "secure": "secure",
    "control": "control",
}


class ShownExample(JsonModel):
    """One training example, and what the server made of it."""

    text: str
    label: str
    text_read: str | None
    label_read: str | None


class Leak(JsonModel):
    """What the attacks recovered from one run."""

    text: float  # What any attack recovers.
    labels: float  # What the best single attack recovers.
    text_by_guessing: float
    labels_by_guessing: float
    words: float
    first_words: list[str]
    text_by_attack: dict[str, float]
    labels_by_attack: dict[str, float]
    examples: list[ShownExample]
    redactable: int | None = None  # These two are counts, for split mode with redaction.
    redactable_recovered: int | None = None
    labels_expected: float | None = None  # This is for a run with label noise.


class AuditReport(JsonModel):
    examples: int
    labels_by_guessing: float
    split: Leak
    split_protected: Leak | None = None
    secure: Leak
    control: Leak
