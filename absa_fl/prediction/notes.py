"""What a result says when the model cannot be trusted with its question."""

from absa_fl.features.readability import OTHER_ENCODER

CANNOT_TELL = (
    "aspect occurs again, and this model (sentence pooling, as in the paper preset) cannot tell "
    "occurrences apart"
)
NOT_LEARNT = "aspect not in its text, and this model learnt from no such example"
UNREADABLE = "the model's tokenizer cannot read this text, so its polarity is a guess"

# What the user can do about it, which a command says once.
REMEDIES = {
    NOT_LEARNT: "--absent-aspects scores these anyway.",
    UNREADABLE: f"Train with {OTHER_ENCODER}.",
}
