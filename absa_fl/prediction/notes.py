"""What a result says when the model cannot be trusted with its question."""

from absa_fl.data.labelled import Lines
from absa_fl.data.rows import TOO_LONG
from absa_fl.features.readability import CANNOT_READ, OTHER_ENCODER

CANNOT_TELL = (
    "aspect occurs again, and this model (sentence pooling, as in the paper preset) cannot tell "
    "occurrences apart"
)
NOT_LEARNT = "aspect not in its text, and this model learnt from no such example"

# What the user can do about a reason that ends in these words, which a command says once.
_REMEDIES = {
    NOT_LEARNT: "--absent-aspects scores these anyway.",
    CANNOT_READ: f"To read such texts, train with {OTHER_ENCODER}.",
    TOO_LONG: "Divide it into shorter ones.",
}


def remedy_for(reason: str) -> str:
    return next((remedy for end, remedy in _REMEDIES.items() if reason.endswith(end)), "")


def with_languages_together(notes: Lines) -> Lines:
    """Make one reason of those that name a language, if there are several."""
    foreign = sorted(
        (why for why in notes if why.endswith(CANNOT_READ)), key=lambda w: -len(notes[w])
    )
    if len(foreign) < 2:
        return notes
    commonest = foreign[0].removesuffix(CANNOT_READ).rstrip(", ")
    lines = sorted(line for why in foreign for line in notes[why])
    others = {why: own for why, own in notes.items() if why not in foreign}
    return others | {f"{commonest} and in other languages, {CANNOT_READ}": lines}
