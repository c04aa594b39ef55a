"""Weighs what a heading such as "Cons" asks for against what the model reads under it."""

from absa_fl.data.aspects import Span
from absa_fl.data.headings import polarity_at
from absa_fl.data.rows import Row
from absa_fl.tasks.base import Decision
from topic_model.words import split_words

_SURE = 0.9


def under_its_heading(decision: Decision, row: Row, aspect: Span, sentence: Span) -> Decision:
    """Give an aspect the polarity that its heading asks for, unless its words say the opposite.

    They do if the model is sure of that, and the `sentence` has more to say than the aspect. The
    probabilities become the mean of the model's and the heading's.
    """
    if not (asked := polarity_at(row, aspect[0])):
        return decision
    label, probabilities = decision
    rest = f"{row.text[sentence[0] : aspect[0]]} {row.text[aspect[1] : sentence[1]]}"
    if label not in (asked, "neutral") and probabilities[label] >= _SURE and split_words(rest):
        return decision
    return Decision(asked, {name: (p + (name == asked)) / 2 for name, p in probabilities.items()})
