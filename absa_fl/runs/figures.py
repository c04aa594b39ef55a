"""A data set's scores as a few named numbers, for trackers and the model card."""

from absa_fl.tasks.metrics import ExtractionScores, Scores

TITLES = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro-F1",
    "term_f1": "Term F1",
    "pair_f1": "Pair F1",
    "triplet_f1": "Triplet F1",
}


def figures(scores: Scores) -> dict[str, float]:
    """Return those of the scores in `TITLES` that the data set has, each from 0 to 1."""
    named = {"accuracy": scores.accuracy, "macro_f1": scores.macro_f1}
    if isinstance(scores, ExtractionScores):
        spans = {"term_f1": scores.terms, "pair_f1": scores.pairs, "triplet_f1": scores.triplets}
        named |= {key: one.f1 for key, one in spans.items() if one}
    return named
